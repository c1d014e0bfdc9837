// Rings of shared-memory stages, swizzles and wgmma descriptors.
#pragma once
#include <kernloom/ptx/async.cuh>
#include <kernloom/warp.cuh>

namespace kernloom {

// A position in a ring of stages. Each stage has a `full` barrier, and `Stages` barriers further on, an `empty` one.
template <int Stages> struct Ring {
  u32 barriers, stage = 0, phase = 0;

  KL_DEVICE u32 full() const { return barriers + 8 * stage; }
  KL_DEVICE u32 empty() const { return full() + 8 * Stages; }
  KL_DEVICE void wait_full() const { barrier_wait(full(), phase); }
  KL_DEVICE void wait_empty() const { barrier_wait(empty(), phase ^ 1); }

  KL_DEVICE void next() {
    if (++stage == Stages) stage = 0, phase ^= 1;
  }

  KL_DEVICE void skip(u32 steps) {
    steps += stage;
    stage = steps % Stages;
    phase ^= steps / Stages & 1;
  }

  KL_DEVICE void init(int fillers, int readers) const {
    for (int i = 0; i < Stages; ++i) {
      barrier_init(barriers + 8 * i, fillers);
      barrier_init(barriers + 8 * (Stages + i), readers);
    }
  }
};

// Where a byte of a tile really lies. Width is the swizzle's, in bytes; 16 is none.
template <int Width> KL_DEVICE constexpr u32 swizzle(u32 offset) { return offset ^ (offset >> 7 & (Width / 16 - 1)) << 4; }

// `layout` is a descriptor whose start address is zero. To move a descriptor, add bytes / 16.
KL_DEVICE u64 descriptor(u64 layout, u32 address) {
  return (layout >> 32 << 32) | (u32(layout) + ((address & 0x3ffff) >> 4));
}

// Passes a compile-time flag to a lambda.
template <bool On> struct Flag {
  static constexpr bool on = On;
};

}  // namespace kernloom
