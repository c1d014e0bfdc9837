// What the passes over a convolution's tile need to find its sums, and the places of their results.
#pragma once
#include <kernloom/convolution.cuh>

namespace kernloom {

// A tensor's elements at one position, along the tile's columns. It spares a pass most of its address arithmetic.
template <class T> struct Line {
  T* first;
  i64 stride;

  KL_DEVICE Place<T> place(u32 column, bool valid) const { return {first + column * stride, 0, valid}; }
  template <int N> KL_DEVICE Vector<T, N> vector(u32 column, bool valid) const { return Tensor<T, 1>::template load<N>(place(column, valid)); }
  KL_DEVICE Computed<T> at(u32 column, bool valid) const { return vector<1>(column, valid)[0]; }
};

template <class T, class From, int N> KL_DEVICE void store_without_a_branch(const Place<T>& to, const From (&values)[N]) {
  store_global_if(to.address, Vector<T, N>::of(values), to.valid);
}

// One of a tile's results in a pass, which takes a window of `Pass::window(axis)` positions for each.
template <class Config, class Pass> struct Spot {
  static constexpr int rank = Config::rank;
  static constexpr u32 bytes = sizeof(typename Config::Sum);
  i64 at[rank];     // its subscripts
  u32 local[rank];  // where its window starts in the tile
  u32 first;        // the address of its first sum, along the axes that are separable

  // Gives whether it exists.
  KL_DEVICE bool locate(const Patches& patches, const PassShape& shape, const PatchTile<Config>& tile, u32 number, const i64 (&extents)[rank],
                        u32 shared) {
    bool exists = true;
    u32 outer_phase = tile.outer_phase, place = 0;
    KL_UNROLL for (int a = rank - 1; a >= 0; --a) {
      const u32 digit = a ? take_digit(number, shape.sides[a]) : number;
      local[a] = digit * Pass::window(a);
      at[a] = i64(u64(tile.along[a]) * shape.sides[a].divisor + digit);
      if (Config::has_phases(a) && Config::inner_phases(a) == 1) {
        at[a] = at[a] * patches.axes[a].phases + take_digit(outer_phase, patches.axes[a].outer_phases);
      }
      exists &= at[a] < extents[a];
      if (is_separable(a)) place += offset_of(patches, a, local[a]);
    }
    first = shared + place * bytes;
    keep_whole(first);
    return exists;
  }

  // The sum for this channel of the tile, so far into the window.
  KL_DEVICE typename Config::Sum sum(const Patches& patches, int channel, const int (&within)[rank]) const {
    u32 place = channel * Config::sum_pitch;
    KL_UNROLL for (int a = 0; a < rank; ++a) place += offset_of(patches, a, within[a] + (is_separable(a) ? 0 : local[a]));
    return load_shared<typename Config::Sum>(first + place * bytes);
  }

 private:
  // Whether a sum's place is that of the window's start plus that of its own position in the window.
  static KL_DEVICE constexpr bool is_separable(int a) { return Pass::window(a) == 1 || Pass::window(a) % Config::inner_phases(a) == 0; }

  static KL_DEVICE u32 offset_of(const Patches& patches, int a, u32 position) {
    u32 phase_pitch = Config::phase_pitch;
    KL_UNROLL for (int later = a + 1; later < rank; ++later) phase_pitch *= Config::inner_phases(later);
    const u32 phases = Config::inner_phases(a);
    return position / phases * (a == rank - 1 ? 1 : patches.axes[a].result_pitch) + position % phases * phase_pitch;
  }
};

}  // namespace kernloom
