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
  bool fetches = warp_index() == Config::threads / 32 - 1;  // the last warp has the least of a patch to load

  KL_DEVICE explicit ProgramRing(u32 shared) : shared(shared) {
    if constexpr (in_bulk) {
      if (fetches && elect()) {
        for (int slot = 0; slot < Config::stages; ++slot) barrier_init(barrier(slot), 1);
        barrier_init_fence();
      }
      sync_warp();
    }
  }

  KL_DEVICE u32 address(u32 stage) const { return shared + KL_OFFSET(Shared, stages) + (earlier + stage) % Config::stages * Config::stage_bytes; }
  KL_DEVICE u32 barrier(u32 stage) const { return shared + KL_OFFSET(Shared, barriers) + (earlier + stage) % Config::stages * 8; }

  // The first stages are fetched before it is known how many of the `most` the fill has.
  KL_DEVICE void start(const u8* from, u32 most) {
    program = from, earlier += count, count = smaller<u32>(most, ahead);
    KL_UNROLL for (int stage = 0; stage < ahead; ++stage) fetch(stage);
  }

  KL_DEVICE void expect_steps(u32 steps) { count = larger(count, ceil_div<u32>(steps, Config::stage_steps)); }

  // Waits for the stages that were fetched in vain.
  KL_DEVICE void finish(u32 steps) const {
    KL_ROLLED for (u32 stage = ceil_div<u32>(steps, Config::stage_steps); stage < count; ++stage) enter(stage);
  }

  KL_DEVICE void fetch(u32 stage) const {
    const u8* from = program + stage * Config::stage_bytes;
    if constexpr (in_bulk) {
      if (fetches && stage < count && elect()) {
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
    const u32* const counts = patches.step_counts + (u64(tile.outer_phase) * patches.fills + number) * Config::phases;
    const u32 own_count = load_global_if<4>(counts + lane_index(), lane_index() < Config::phases);
    ring.start(patches.program + (program * patches.fills + number) * patches.fill_stages * Config::stage_bytes, patches.fill_stages);
    const Fill<Config> fill(patches, number);
    PatchFiller<Config, Source>(patches, image, fill, tile.along, patch).run();
    copy_commit();
    u32 ends[Config::phases], steps = 0;
    KL_UNROLL for (int phase = 0; phase < Config::phases; ++phase) ends[phase] = steps += shuffle(own_count, phase);
    ring.expect_steps(steps);
    copy_wait<0>();
    sums.start_fill();
    u32 step = 0;
    KL_UNROLL for (int phase = 0; phase < Config::phases; ++phase) {
      KL_ROLLED while (step < ends[phase]) {
        const u32 stage = step / Config::stage_steps, within = step % Config::stage_steps, start = ring.address(stage);
        if (within == 0) {
          sums.template wait<Config::stage_steps / Config::steps_at_once>();
          ring.enter(stage);
        }
        const u32 weights = start + within * Config::step_bytes, places = start + Config::weight_bytes + 4 * within;
        if (Config::steps_at_once > 1 && within % Config::steps_at_once == 0 && step + Config::steps_at_once <= ends[phase]) {
          sums.multiply(phase, weights, patch, load_shared<Vector<u32, Config::steps_at_once>>(places));
          step += Config::steps_at_once;
        } else {
          sums.multiply(phase, weights, patch, load_shared<Vector<u32, 1>>(places));
          ++step;
        }
      }
    }
    sums.end_fill();
    ring.finish(steps);
    sync_block();
  }
  if (patches.fills == 0) sync_block();  // the zeros lie where the sums will
  sums.store(shared);
  sync_block();
}

}  // namespace kernloom
