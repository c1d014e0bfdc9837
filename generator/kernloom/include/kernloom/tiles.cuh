// The order in which blocks take the tiles of a product.
#pragma once
#include <kernloom/tensor.cuh>

namespace kernloom {

struct Tile {
  i32 row, column;
  i32 row_end;  // rows from here on belong to another group, or to no one
  u32 batch;    // the flat batch index, or the group
};

// Strips of tile rows, each walked column by column and every other one backwards, so that a wave shares its operands.
template <int Rows, int Columns> KL_DEVICE void place_in_strips(Tile& tile, u32 index, u32 down, u32 across, u32 strip) {
  const u32 number = index / (strip * across), within = index - number * strip * across;
  const u32 height = smaller(strip, down - number * strip), column = within / height;
  tile.row += (number * strip + within - column * height) * Rows;
  tile.column = (number & 1 ? across - 1 - column : column) * Columns;
}

template <int Rows, int Columns> struct DenseTiles {
  i32 rows, columns;
  u32 batches, strip;

  KL_DEVICE u32 down() const { return ceil_div<u32>(rows, Rows); }
  KL_DEVICE u32 across() const { return ceil_div<u32>(columns, Columns); }
  KL_DEVICE bool has(u32 index) const { return index < down() * across() * batches; }

  KL_DEVICE Tile at(u32 index) const {
    Tile tile{0, 0, rows, batches > 1 ? index / (down() * across()) : 0};
    place_in_strips<Rows, Columns>(tile, index - tile.batch * down() * across(), down(), across(), strip);
    return tile;
  }
};

// Rows are cut into groups by `ends`; those past the last end form one more group. Indices must be asked in order.
// With `Stubs`, a group's last tiles cost half if they are at most half full, and one index may then stand for two.
template <int Rows, int Columns, bool Stubs, class End> struct GroupedTiles {
  const Tensor<End, 1>& ends;
  i32 rows, columns;
  u32 strip;
  i32 group = -1, start = 0, end = 0;
  u32 first = 0;   // the index of this group's first tile
  u32 second = 0;  // 1 at the second stub of a pair

  KL_DEVICE u32 down() const { return (end - start + (Stubs ? Rows / 2 : Rows) - 1) / Rows; }
  KL_DEVICE u32 across() const { return ceil_div<u32>(columns, Columns); }
  KL_DEVICE u32 pairs_stubs() const { return u32(rows) / Rows * across() >= 2 * gridDim.x; }
  KL_DEVICE u32 stubs() const { return Stubs && down() * Rows < u32(end - start) ? (across() + pairs_stubs()) >> pairs_stubs() : 0; }
  KL_DEVICE bool is_stub(u32 index) const { return index - first < stubs(); }

  KL_DEVICE bool has(u32 index) {
    while (index - first >= stubs() + down() * across()) {
      if (end == rows) return false;
      first += stubs() + down() * across();
      start = end;
      ++group;
      end = group < ends.shape[0] ? i32(integer::clamp<i64>(ends.at(group), start, rows)) : rows;
    }
    return true;
  }

  KL_DEVICE u32 next(u32 index, u32 step) {
    second = !second && is_stub(index) && pairs_stubs() && 2 * (index - first) + 1 < across();
    return second ? index : index + step;
  }

  KL_DEVICE Tile at(u32 index) const {
    Tile tile{start, 0, end, u32(group)};
    if (is_stub(index)) tile.row += down() * Rows, tile.column = (((index - first) << pairs_stubs()) + second) * Columns;
    else place_in_strips<Rows, Columns>(tile, index - first - stubs(), down(), across(), strip);
    return tile;
  }
};

// The blocks that split a sum post their accumulators in their own shared memory, and one adds them in rank order.
template <class T, int Slabs, int N> KL_DEVICE void post_part(u32 address, const T (&total)[Slabs][N]) {
  KL_UNROLL for (int i = 0; i < Slabs * N; i += 4) {
    const T* from = &total[i / N][i % N];
    const T four[] = {from[0], from[1], from[2], from[3]};
    store_shared(address + 128 * i, Vector<T, 4>::of(four));
  }
}

template <class T, int Slabs, int N> KL_DEVICE void sum_parts(u32 address, int parts, T (&total)[Slabs][N]) {
  KL_UNROLL for (int i = 0; i < Slabs * N; ++i) total[i / N][i % N] = 0;
  constexpr int at_once = Slabs * N <= 32 ? 4 : 1;  // a small tile would wait for each block in turn
  KL_ROLLED for (int first = 0; first < parts; first += at_once) {
    KL_UNROLL for (int rank = first; rank < first + at_once; ++rank) {
      KL_UNROLL for (int i = 0; i < Slabs * N; i += 4) {
        const auto four = load_remote<Vector<T, 4>>(address + 128 * i, smaller(rank, parts - 1));
        KL_UNROLL for (int e = 0; e < 4; ++e) total[i / N][i % N + e] += at_once == 1 || rank < parts ? four[e] : 0;
      }
    }
  }
}

KL_DEVICE i32 take_digit(u32& flat, u32 base) {
  const u32 digit = flat % base;
  flat /= base;
  return digit;
}

}  // namespace kernloom
