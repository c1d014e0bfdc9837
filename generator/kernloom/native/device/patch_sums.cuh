// The sums of a convolution's tile, in registers, and one step of them.
#pragma once
#include <kernloom/patches.h>
#include <kernloom/pipeline.cuh>
#include <kernloom/tiles.cuh>

namespace kernloom {

// A unit is a warpgroup on wgmma, and a warp on mma.sync. The MMA's rows are positions, unless `Config::swaps`.
template <class Config> struct ProductSums {
  using Mma = typename Config::Mma;
  static constexpr bool on_wgmma = Config::on_wgmma;
  static constexpr int slabs = (Config::swaps ? Config::unit_columns : Config::unit_run) / Mma::m;
  static constexpr int registers = (Config::swaps ? Config::unit_run : Config::unit_columns) / 2;

  typename Mma::Register sums[Config::phases][slabs][registers] = {};
  typename Config::Sum totals[Config::widens ? Config::phases * slabs * registers : 1] = {};
  int first_column, first_cell;

  KL_DEVICE explicit ProductSums(const Patches&) {
    constexpr int across = Config::columns / Config::unit_columns;
    const int unit = warp_index() / (on_wgmma ? 4 : 1);
    first_column = unit % across * Config::unit_columns, first_cell = unit / across * Config::unit_run;
  }

  // Each of `places` holds a step's first piece, and above it how far on the second lies, both in cells.
  template <int Steps> KL_DEVICE void multiply(int phase, u32 weights, u32 patch, const Vector<u32, Steps>& places) {
    weights += 16 * first_column, patch += 16 * first_cell;
    if constexpr (on_wgmma) {
      constexpr u64 dense_rows = u64(8) << 32;
      const Descriptor of_weights(dense_rows | Config::columns << 16, weights), of_patch(dense_rows, patch);
      wgmma_fence();
      KL_UNROLL for (int i = 0; i < Steps * slabs; ++i) {
        const u32 slab = i % slabs, where = places[i / slabs], own_weights = i / slabs * Config::step_bytes / 16;
        if constexpr (Config::swaps) Mma::run(sums[phase][slab], of_weights + (own_weights + 64 * slab), of_patch + where);
        else Mma::run(sums[phase][slab], of_patch + (where + 64 * slab), of_weights + own_weights);
      }
      wgmma_commit();
    } else {
      const u32 where = places[0];
      const int lane = lane_index();
      u32 b[registers / 8][4];
      KL_UNROLL for (int strip = 0; strip < registers / 8; ++strip) {
        load_matrices(b[strip], weights + 16 * (lane / 8 % 2 * Config::columns + 16 * strip + lane / 16 * 8 + lane % 8));
      }
      KL_UNROLL for (int slab = 0; slab < slabs; ++slab) {
        u32 a[4];
        load_matrices(a, patch + 16 * ((where & 0xffff) + lane / 16 * (where >> 16) + 16 * slab + lane % 16));
        KL_UNROLL for (int i = 0; i < registers / 4; ++i) Mma::run(sums[phase][slab] + 4 * i, a, b[i / 2] + i % 2 * 2);
      }
    }
  }

  // Until only so many calls of `multiply` still read shared memory.
  template <int Pending> KL_DEVICE void wait() const {
    if constexpr (on_wgmma) wgmma_wait<Pending>();
  }

  template <class Visit> KL_DEVICE void each(Visit visit) {
    KL_UNROLL for (int phase = 0; phase < Config::phases; ++phase) {
      KL_UNROLL for (int slab = 0; slab < slabs; ++slab) {
        KL_UNROLL for (int i = 0; i < registers; ++i) {
          visit(sums[phase][slab][i], totals[Config::widens ? (phase * slabs + slab) * registers + i : 0], phase, slab, i);
        }
      }
    }
  }

  KL_DEVICE void start_fill() {
    if constexpr (on_wgmma) fence_async_proxy();
    each([](auto& sum, auto&, int, int, int) KL_LAMBDA { pin(sum); });
  }

  // No fill has enough terms to overflow a sum of bytes.
  KL_DEVICE void end_fill() {
    wait<0>();
    each([](auto& sum, auto& total, int, int, int) KL_LAMBDA {
      pin(sum);
      if constexpr (Config::widens) total += sum, sum = 0;
    });
  }

  KL_DEVICE void store(u32 to) {
    const int own_row = (on_wgmma ? warp_index() % 4 * 16 : 0) + lane_index() / 4, own_column = lane_index() % 4 * 2;
    using Sum = typename Config::Sum;
    constexpr bool in_pairs = Config::swaps && (Config::sum_pitch | Config::phase_pitch) % 2 == 0 && sizeof(Sum) == 4;
    Sum pair[2];
    each([&](auto sum, auto total, int phase, int slab, int i) KL_LAMBDA {
      const int row = own_row + Mma::m * slab + i / 2 % 2 * 8, column = own_column + i / 4 * 8 + i % 2;
      const int channel = first_column + (Config::swaps ? row : column), cell = first_cell + (Config::swaps ? column : row);
      const int place = channel * Config::sum_pitch + phase * Config::phase_pitch + cell;
      pair[i % 2] = Config::widens ? total : sum;
      if constexpr (!in_pairs) store_shared(to + place * int(sizeof(Sum)), pair[i % 2]);
      else if (i % 2) store_shared(to + 4 * (place - 1), Vector<Sum, 2>::of(pair));
    });
  }
};

// Depthwise, on the ordinary cores: a step is one tap. A warp takes one chunk, and each thread a few positions of it.
template <class Config> struct ChannelSums {
  using T = typename Config::Element;
  static constexpr int per_cell = 16 / sizeof(T), chunks = Config::columns / per_cell, spots = Config::unit_run / 32;

  f32 sums[Config::phases][spots][per_cell] = {};
  u32 cells[spots];
  int chunk, first_position;
  bool has_channels;

  KL_DEVICE explicit ChannelSums(const Patches& patches) {
    chunk = warp_index() % chunks, first_position = warp_index() / chunks * Config::unit_run + lane_index();
    has_channels = chunk < patches.chunks;
    KL_UNROLL for (int s = 0; s < spots; ++s) {
      u32 position = first_position + 32 * s, cell = chunk * patches.chunk_pitch;
      KL_UNROLL for (int a = Config::rank - 1; a >= 0; --a) cell += take_digit(position, patches.axes[a].tile_side) * patches.axes[a].pitch;
      cells[s] = 16 * cell;
    }
  }

  KL_DEVICE void multiply(int phase, u32 weights, u32 patch, const Vector<u32, 1>& places) {
    if (!has_channels) return;
    Vector<f32, 4> weight[per_cell / 4];
    KL_UNROLL for (int i = 0; i < per_cell / 4; ++i) weight[i] = load_shared<Vector<f32, 4>>(weights + 4 * per_cell * chunk + 16 * i);
    KL_UNROLL for (int s = 0; s < spots; ++s) {
      const auto cell = load_shared<Vector<T, per_cell>>(patch + 16 * places[0] + cells[s]);
      KL_UNROLL for (int e = 0; e < per_cell; ++e) sums[phase][s][e] += cell[e] * weight[e / 4][e % 4];
    }
  }

  template <int Pending> KL_DEVICE void wait() const {}
  KL_DEVICE void start_fill() const {}
  KL_DEVICE void end_fill() const {}

  KL_DEVICE void store(u32 to) const {
    KL_UNROLL for (int i = 0; i < Config::phases * spots * per_cell; ++i) {
      const int e = i % per_cell, s = i / per_cell % spots, phase = i / per_cell / spots;
      const int place = (chunk * per_cell + e) * Config::sum_pitch + phase * Config::phase_pitch + first_position + 32 * s;
      store_shared(to + 4 * place, sums[phase][s][e]);
    }
  }
};

}  // namespace kernloom
