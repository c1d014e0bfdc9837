// Fills a convolution's patch from its input. patches.h has the scheme, and `Config` the numbers of plan/convolution/.
#pragma once
#include <kernloom/patches.h>
#include <kernloom/tiles.cuh>
#include <kernloom/warp.cuh>

namespace kernloom {

// The input of one group. Of its channels, those from `first` up to `end` exist, and the others read as zeros.
template <class Source> struct Image {
  const Source* corner;
  i32 first, end;

  // The group's channel 0 lies at `start` of an axis of this extent.
  KL_DEVICE Image(Place<Source> place, i64 start, i64 extent, const Patches& patches) : corner(place.address) {
    const i64 count = patches.channel_count, near = integer::clamp(start, -count, extent);
    first = i32(larger<i64>(-near, 0));
    end = place.valid ? i32(smaller(extent - near, count)) : 0;
  }

  KL_DEVICE bool has(i32 channel) const { return channel >= first && channel < end; }
};

// What one filling of the patch holds.
template <class Config> struct Fill {
  i32 first_chunk, chunks;
  i32 first_tap[Config::rank] = {};

  KL_DEVICE Fill(const Patches& patches, u32 number) {
    first_chunk = take_digit(number, patches.channel_blocks) * patches.fill_chunks;
    chunks = smaller(patches.chunks - first_chunk, patches.fill_chunks);
    if (number == 0) return;  // as it is wherever a patch serves all taps
    KL_UNROLL for (int axis = Config::rank - 1; axis >= 0; --axis) {
      first_tap[axis] = take_digit(number, patches.axes[axis].tap_blocks) * patches.axes[axis].fill_taps;
    }
  }
};

// How far on from the result's own position a tap reads, before the `shift`. It wraps, as the language's integers do.
KL_DEVICE u64 reach_of(const PatchAxis& axis, i32 tap, bool has_phases) {
  if (!has_phases || axis.phases == 1) return u64(axis.dilation) * tap;
  return ceil_div(u32(axis.dilation) * tap + u32(axis.offset), u32(axis.phases));
}

template <class Config, class Source> struct PatchFiller {
  using T = typename Config::Element;
  static constexpr int rank = Config::rank, per_cell = 16 / sizeof(T), threads = Config::threads;
  static constexpr int batch = 32 / per_cell;  // cells that a thread has in flight
  using Loaded = u32[per_cell];  // the bits of each element

  const Patches& patches;
  const Image<Source>& image;
  const Fill<Config>& fill;
  u32 patch;
  u64 origin[rank];  // of the patch, in the input

  struct Pixel {
    const Source* address;
    bool inside;  // along every axis but the last
    u64 last;
  };

  KL_DEVICE PatchFiller(const Patches& patches, const Image<Source>& image, const Fill<Config>& fill, const u32 (&tile)[rank], u32 patch)
      : patches(patches), image(image), fill(fill), patch(patch) {
    KL_UNROLL for (int a = 0; a < rank; ++a) {
      const PatchAxis& axis = patches.axes[a];
      const u64 first = u64(tile[a]) * axis.tile * (Config::is_strided(a) ? axis.step : 1);
      origin[a] = first + reach_of(axis, fill.first_tap[a], Config::has_phases(a)) + axis.shift;
    }
  }

  KL_DEVICE Pixel locate(u32 cell) const {
    u64 at[rank], offset = 0;
    KL_UNROLL for (int a = rank - 1; a >= 0; --a) {
      at[a] = origin[a] + u64(u32(take_digit(cell, patches.axes[a].side))) * (Config::is_strided(a) ? patches.axes[a].step : 1);
    }
    bool inside = true;
    KL_UNROLL for (int a = rank - 1; a >= 0; --a) {
      const PatchAxis& axis = patches.axes[a];
      if (Config::is_strided(a)) at[a] += u64(u32(take_digit(cell, axis.planes))) * axis.dilation;
      if (a < rank - 1) inside &= at[a] < u64(axis.input_extent);
      offset += at[a] * axis.input_stride;
    }
    return {image.corner + offset, inside, at[rank - 1]};
  }

  KL_DEVICE bool is_inside(const Pixel& pixel) const { return pixel.inside & (pixel.last < u64(patches.axes[rank - 1].input_extent)); }

  KL_DEVICE u32 address_of(i32 chunk, u32 cell) const { return patch + 16 * (chunk * patches.chunk_pitch + cell); }

  static KL_DEVICE void store(u32 to, const Loaded& elements) {
    Vector<T, per_cell> cell{};
    if constexpr (same_type<Source, T>) {
      constexpr int per_word = 4 / sizeof(T);
      KL_UNROLL for (int e = 0; e < per_cell; ++e) cell.words[e / per_word] += elements[e] << e % per_word * bits_of<T>;
    } else {
      Computed<Source> values[per_cell];
      KL_UNROLL for (int e = 0; e < per_cell; ++e) values[e] = Vector<Source, 1>{{Unsigned<sizeof(Source)>(elements[e])}}[0];
      cell = Vector<T, per_cell>::of(values);
    }
    store_shared_words(to, cell.words);
  }

  // Locates the first cell of one of the `row_parts` shares of a row. Its others lie that many cells apart.
  struct Share {
    Pixel pixel;
    u32 cell, row_end;
    u64 step;  // along the last axis

    KL_DEVICE Share(const PatchFiller& filler, u32 number) {
      const Patches& patches = filler.patches;
      const PatchAxis& last = patches.axes[rank - 1];
      const u32 part = take_digit(number, patches.row_parts);
      cell = number * last.side.divisor + part, row_end = (number + 1) * last.side.divisor;
      pixel = filler.locate(cell);
      step = u64(patches.row_parts.divisor) * (Config::is_strided(rank - 1) ? last.step : 1);
    }

    KL_DEVICE void advance(const Patches& patches) {
      cell += patches.row_parts.divisor, pixel.last += step;
      pixel.address += step * patches.axes[rank - 1].input_stride;
    }
  };

  KL_DEVICE u32 shares() const { return patches.rows * patches.row_parts.divisor; }

  // Channels last: four lanes copy neighbouring cells of a position.
  KL_DEVICE void copy() const {
    KL_ROLLED for (u32 number = threadIdx.x / 4; number < shares(); number += threads / 4) {
      const Share first(*this, number);
      KL_ROLLED for (i32 chunk = threadIdx.x % 4; chunk < fill.chunks; chunk += 4) {
        const i32 channel = (fill.first_chunk + chunk) * per_cell;
        Share share = first;
        share.pixel.address += channel, share.pixel.inside &= channel < image.end;
        KL_UNROLL for (int i = 0; i < copied_share; ++i, share.advance(patches)) {
          if (share.cell < share.row_end) copy_async_or_zeros(address_of(chunk, share.cell), share.pixel.address, is_inside(share.pixel));
        }
      }
    }
  }

  // The cells of a run of eight positions, which starts at `position` of the patch's row.
  template <class Words> KL_DEVICE void store_run(i32 chunk, u32 row, i32 position, Words words_of) const {
    const u32 side = patches.axes[rank - 1].side.divisor, to = address_of(chunk, row * side + position);
    KL_UNROLL for (int p = 0; p < 8; ++p) {
      u32 cell[4];
      KL_UNROLL for (int w = 0; w < 4; ++w) cell[w] = words_of(p, w);
      if (u32(position + p) < side) store_shared_words(to + 16 * p, cell);
    }
  }

  // Channels first, in aligned rows: a thread loads a run of eight channels, and turns it into eight cells.
  // Runs in the padding come last, so that they add no round of waiting for memory.
  KL_DEVICE void gather_runs() const {
    const PatchAxis& last = patches.axes[rank - 1];
    const u32 side = last.side.divisor, lead = u32(origin[rank - 1]) % 8, runs = (lead + side + 7) / 8, lines = patches.rows * fill.chunks;
    const i64 start = integer::clamp<i64>(origin[rank - 1] - lead, -8 * i64(runs), last.input_extent);
    const u32 before = u32(larger<i64>(-start, 0)) / 8, inside = u32(smaller<i64>(last.input_extent - start, 8 * runs)) / 8 - before;
    u32 number = threadIdx.x;
    KL_ROLLED for (; number < lines * inside; number += threads) {
      u32 row = number;
      const i32 chunk = take_digit(row, fill.chunks), position = 8 * (before + take_digit(row, inside)) - lead;
      const i32 channel = (fill.first_chunk + chunk) * per_cell;
      const Pixel pixel = locate(row * side);
      const i32 left = pixel.inside ? image.end - channel : 0;
      const Source* from = pixel.address + position + channel * patches.channel_stride;
      u32 loaded[8][4];
      KL_UNROLL for (int e = 0; e < 8; ++e, from += patches.channel_stride) load_words_if(loaded[e], from, e < left);
      store_run(chunk, row, position, [&](int p, int w) KL_LAMBDA {
        return ptx::pick_bytes(loaded[2 * w][p / 2], loaded[2 * w + 1][p / 2], p % 2 ? 0x7632 : 0x5410);
      });
    }
    KL_ROLLED for (; number < lines * runs; number += threads) {
      u32 row = number - lines * inside;
      const i32 chunk = take_digit(row, fill.chunks);
      const u32 run = take_digit(row, runs - inside);
      store_run(chunk, row, 8 * (run < before ? run : run + inside) - lead, [](int, int) KL_LAMBDA { return 0u; });
    }
  }

  // Any strides: neighbouring lanes take neighbouring positions, and each loads `Deep` cells of its own.
  template <int Deep> KL_DEVICE void gather() const {
    constexpr int wide = larger(batch / Deep * 3 / 4, 1);  // each position takes registers of its own
    const u32 count = fill.chunks / Deep * patches.cells.divisor;
    KL_ROLLED for (u32 first = threadIdx.x; first < count; first += wide * threads) {
      Loaded loaded[wide][Deep];
      u32 to[wide];
      KL_UNROLL for (int w = 0; w < wide; ++w) {
        u32 cell = first + w * threads;
        const bool is_wanted = cell < count;
        const i32 chunk = take_quotient(cell, patches.cells) * Deep, channel = (fill.first_chunk + chunk) * per_cell;
        const Pixel pixel = locate(cell);
        const i32 left = is_wanted && is_inside(pixel) ? image.end - channel : 0, before = image.first - channel;
        const Source* from = pixel.address + channel * patches.channel_stride;
        KL_UNROLL for (int e = 0; e < Deep * per_cell; ++e, from += patches.channel_stride) {
          const bool exists = (e < left) & (!Config::may_start_outside | (e >= before));
          loaded[w][e / per_cell][e % per_cell] = load_global_if<sizeof(Source)>(from, exists);
        }
        to[w] = address_of(chunk, cell);
      }
      KL_UNROLL for (int w = 0; w < wide; ++w) {
        KL_UNROLL for (int d = 0; d < Deep; ++d) {
          if (first + w * threads < count) store(to[w] + 16 * d * patches.chunk_pitch, loaded[w][d]);
        }
      }
    }
  }

  // Few channels: a cell holds them for several taps of the last axis.
  KL_DEVICE void gather_folded() const {
    constexpr int wide = larger(batch / 2, 1);
    const PatchAxis& last = patches.axes[rank - 1];
    KL_ROLLED for (i32 chunk = 0; chunk < fill.chunks; ++chunk) {
      // Each lane works out one element of the cell: how far on it lies along the last axis, and in memory.
      u32 channel = (fill.first_chunk + chunk) * per_cell + lane_index() % per_cell;
      const i32 tap = take_quotient(channel, patches.channels);
      const u32 own_further = tap < patches.folded_taps && image.has(channel) ? tap * u32(last.dilation) : ~0u;
      const u32 own_offset = own_further * u32(last.input_stride) + channel * u32(patches.channel_stride);
      u32 further[per_cell], offsets[per_cell];
      KL_UNROLL for (int e = 0; e < per_cell; ++e) further[e] = shuffle(own_further, e), offsets[e] = shuffle(own_offset, e);
      KL_ROLLED for (u32 number = threadIdx.x; number < shares(); number += threads) {
        Share share(*this, number);
        KL_ROLLED while (share.cell < share.row_end) {
          const u32 first = share.cell;
          Loaded loaded[wide];
          KL_UNROLL for (int w = 0; w < wide; ++w, share.advance(patches)) {
            const i64 near = integer::clamp<i64>(share.pixel.last, -farthest_fold, last.input_extent);
            const u32 low = u32(larger<i64>(-near, 0)), high = u32(smaller<i64>(last.input_extent - near, farthest_fold));
            const u32 count = share.pixel.inside && share.cell < share.row_end ? high - low : 0;
            KL_UNROLL for (int e = 0; e < per_cell; ++e) {
              keep_whole(offsets[e]);
              loaded[w][e] = load_global_if<sizeof(Source)>(share.pixel.address + offsets[e], further[e] - low < count);
            }
          }
          KL_UNROLL for (int w = 0; w < wide; ++w) {
            const u32 cell = first + w * patches.row_parts.divisor;
            if (cell < share.row_end) store(address_of(chunk, cell), loaded[w]);
          }
        }
      }
    }
  }

  // The copies among them join this thread's open group.
  KL_DEVICE void run() const {
    const bool is_aligned = image.first == 0 && reinterpret_cast<uintptr_t>(image.corner) % 16 == 0;
    if (same_type<Source, T> && patches.takes_vectors && is_aligned && image.end % per_cell == 0) copy();
    else if (same_type<Source, T> && sizeof(T) == 2 && patches.takes_runs && is_aligned) gather_runs();
    else if (patches.folded_taps) gather_folded();
    else if (fill.chunks % batch == 0) gather<batch>();
    else gather<1>();
  }
};

}  // namespace kernloom
