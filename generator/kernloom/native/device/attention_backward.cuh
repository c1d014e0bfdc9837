// What the kernels for attention's gradients share. A block holds a tile of lines, and each line sees a range of steps.
#pragma once
#include <kernloom/attention.cuh>

namespace kernloom {

// Of `Count` ranges in shared memory. The result is known to be the same in all lanes.
template <class Seen, int Count> KL_DEVICE KeyRange merged_ranges(u32 ranges) {
  Seen seen;
  KL_UNROLL for (int first = 0; first < Count; first += 32) seen.merge(load_shared<KeyRange>(ranges + 8 * (first + lane_index() % Count)));
  merge_lanes(seen);
  return shuffle<KeyRange>(seen, 0);
}

// The blocks of steps that a tile takes, each for every head that shares its lines. They go backwards, so that tiles
// of different lengths stay together under a causal mask, and share what is in L2.
template <int Steps> struct Visit {
  i32 step, member, lowest;

  KL_DEVICE Visit(KeyRange seen, i32 members) : step(seen.high > 0 && members > 0 ? (seen.high - 1) & -Steps : -Steps), member(0), lowest(seen.low & -Steps) {}
  KL_DEVICE bool exists() const { return step >= lowest; }

  KL_DEVICE void next(i32 members) {
    if (members == 1 || ++member == members) member = 0, step -= Steps;
  }
};

// A bit for each of a thread's values in one row, whose first step is `step`.
KL_DEVICE u32 values_seen(KeyRange seen, i32 step) { return values_from(seen.low - step) & ~values_from(seen.high - step); }

// Over the lanes that hold the same steps, or the same lines, or both.
template <bool OverLines, bool OverSteps> KL_DEVICE f32 total_of_lanes(f32 value) {
  KL_UNROLL for (int distance = OverSteps ? 1 : 4; distance < (OverLines ? 32 : 4); distance *= 2) value += shuffle_xor(value, distance);
  return value;
}

// A warp's 16 lines of weights, into panels of 64 steps.
template <class Tile, int Words> KL_DEVICE void store_weights(u32 tile, int line, const u32 (&weights)[Words]) {
  const int lane = lane_index();
  const u32 own = tile + swizzle<Tile::width>((line + lane % 16) * Tile::width + lane / 16 * 16);
  KL_UNROLL for (int j = 0; j < Words; j += 4) store_matrices((own ^ (j % 16 * 8)) + j / 16 * Tile::panel_bytes, weights + j);
}

}  // namespace kernloom
