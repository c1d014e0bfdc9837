// The main loop of a convolution, which leaves a tile of sums in shared memory.
// A block does one thing at a time. Several share a multiprocessor, so that one multiplies while others load or store.
#pragma once
#include <kernloom/patch_program.cuh>
#include <kernloom/patch_sums.cuh>

namespace kernloom {

// What a block computes. Neighbouring blocks share their patch.
template <class Config> struct PatchTile {
  u32 column_tile, outer_phase, group;
  u32 along[Config::rank];

  KL_DEVICE explicit PatchTile(const Patches& patches) {
    group = blockIdx.x;
    column_tile = take_digit(group, patches.column_tiles);
    outer_phase = take_digit(group, patches.outer_phases);
    KL_UNROLL for (int a = Config::rank - 1; a >= 0; --a) along[a] = take_digit(group, patches.axes[a].tiles);
  }
};

// The ring that a fill's program passes through. A stage is refilled two stages after its use, when its MMAs have ended.
template <class Config> struct ProgramRing {
  using Shared = typename Config::Shared;
  static constexpr int ahead = Config::stages - 2;
  static constexpr bool in_bulk = Config::on_wgmma;

  u32 shared;
  const u8* program = nullptr;
  u32 earlier = 0, count = 0;  // stages of the earlier fills, and of this one

  KL_DEVICE explicit ProgramRing(u32 shared) : shared(shared) {
    if constexpr (in_bulk) {
      if (warp_index() == 0 && elect()) {
        for (int slot = 0; slot < Config::stages; ++slot) barrier_init(barrier(slot), 1);
        barrier_init_fence();
      }
      sync_warp();
    }
  }

  KL_DEVICE u32 address(u32 stage) const { return shared + KL_OFFSET(Shared, stages) + (earlier + stage) % Config::stages * Config::stage_bytes; }
  KL_DEVICE u32 barrier(u32 stage) const { return shared + KL_OFFSET(Shared, barriers) + (earlier + stage) % Config::stages * 8; }

  KL_DEVICE void start(const u8* from, u32 steps) {
    program = from, earlier += count, count = ceil_div<u32>(steps, Config::stage_steps);
    KL_UNROLL for (int stage = 0; stage < ahead; ++stage) fetch(stage);
  }

  KL_DEVICE void fetch(u32 stage) const {
    const u8* from = program + stage * Config::stage_bytes;
    if constexpr (in_bulk) {
      if (stage < count && warp_index() == 0 && elect()) {
        barrier_expect(barrier(stage), Config::stage_bytes);
        bulk_load(address(stage), from, Config::stage_bytes, barrier(stage));
      }
    } else {
      KL_UNROLL for (int first = 0; first < Config::stage_bytes; first += 16 * Config::threads) {
        const int byte = first + 16 * threadIdx.x;
        if (stage < count && byte < Config::stage_bytes) copy_async(address(stage) + byte, from + byte, 16);
      }
      copy_commit();
    }
  }

  // For the whole block, once the stage two before this one is done with.
  KL_DEVICE void enter(u32 stage) const {
    if constexpr (!in_bulk) copy_wait<ahead - 1>();
    sync_block();
    fetch(stage + ahead);
    if constexpr (in_bulk) barrier_wait(barrier(stage), (earlier + stage) / Config::stages % 2);
  }
};

// Afterwards the sums lie at `shared`, in place of the stages and the patch.
template <class Config, class Source>
KL_DEVICE void convolve(const Patches& patches, const PatchTile<Config>& tile, const Image<Source>& image, u32 shared) {
  using Shared = typename Config::Shared;
  static_assert(KL_OFFSET(Shared, zeros) == KL_OFFSET(Shared, patch) + 16 * Config::patch_cells);
  const u32 patch = shared + KL_OFFSET(Shared, patch);
  const u64 program = (u64(tile.group) * patches.outer_phases.divisor + tile.outer_phase) * patches.column_tiles.divisor + tile.column_tile;
  Choose<Config::is_depthwise, ChannelSums<Config>, ProductSums<Config>> sums(patches);
  ProgramRing<Config> ring(shared);
  KL_ROLLED for (int cell = threadIdx.x; cell < int(sizeof(Shared::zeros)) / 16; cell += Config::threads) {
    store_shared_words(shared + KL_OFFSET(Shared, zeros) + 16 * cell, {0, 0, 0, 0});
  }

  KL_ROLLED for (u32 number = 0; number < patches.fills; ++number) {
    u32 ends[Config::phases], steps = 0;
    KL_UNROLL for (int phase = 0; phase < Config::phases; ++phase) {
      ends[phase] = steps += load_global<u32>(patches.step_counts + (u64(tile.outer_phase) * patches.fills + number) * Config::phases + phase);
    }
    ring.start(patches.program + (program * patches.fills + number) * patches.fill_stages * Config::stage_bytes, steps);
    const Fill<Config> fill(patches, number);
    PatchFiller<Config, Source>(patches, image, fill, tile.along, patch).run();
    copy_commit();
    copy_wait<0>();
    sums.start_fill();
    u32 step = 0;
    KL_UNROLL for (int phase = 0; phase < Config::phases; ++phase) {
      KL_ROLLED for (const u32 end = shuffle(ends[phase], 0); step < end; ++step) {
        const u32 stage = step / Config::stage_steps, within = step % Config::stage_steps, start = ring.address(stage);
        if (within == 0) {
          sums.template wait<smaller(Config::stage_steps, 4)>();
          ring.enter(stage);
        }
        sums.multiply(phase, start + within * Config::step_bytes, patch, load_shared<u32>(start + Config::weight_bytes + 4 * within));
      }
    }
    sums.end_fill();
    sync_block();
  }
  if (patches.fills == 0) sync_block();  // the zeros lie where the sums will
  sums.store(shared);
  sync_block();
}

}  // namespace kernloom
