// The order in which blocks take the tiles of a product.
#pragma once
#include <kernloom/tensor.cuh>

namespace kernloom {

struct Tile {
  i32 row, column;
  i32 row_end;  // rows from here on belong to another group, or to no one
  u32 batch;    // the flat batch index, or the group
};

// The terms of one tile, where a sum has limits.
struct Terms {
  i32 start, stop;
  i32 steps, spare;  // stages, of which there is always one, and the room that is left in them

  template <int Depth> static KL_DEVICE Terms between(i64 start, i64 stop, i64 extent) {
    const i32 first = i32(integer::clamp<i64>(start, 0, extent)), count = i32(integer::clamp<i64>(stop, first, extent)) - first;
    const i32 steps = larger(ceil_div(count, Depth), 1);
    return {first, first + count, steps, steps * Depth - count};
  }
};

KL_DEVICE u32 take_quotient(u32& index, u32 divisor) {
  const u32 quotient = index / divisor;
  index -= quotient * divisor;
  return quotient;
}

KL_DEVICE u32 take_quotient(u32& index, SmallDivider by) {
  const u32 taken = quotient(index, by);
  index -= taken * by.divisor;
  return taken;
}

// Tile rows are walked in strips, each column by column and every other one backwards, so that a wave shares its operands.
KL_DEVICE u32 walked_column(u32 strip, u32 column, u32 across) { return strip & 1 ? across - 1 - column : column; }

template <int Rows, int Columns> struct DenseTiles : TileOrder {
  KL_DEVICE bool has(u32 index) const { return index < count; }
  KL_DEVICE u32 next(u32 index, u32 step) const { return index + step; }

  KL_DEVICE Tile at(u32 index) const {
    const u32 batch = take_quotient(index, per_batch), strip = take_quotient(index, per_strip);
    const u32 column = strip < whole_strips ? take_quotient(index, height) : take_quotient(index, last_height);
    return {i32(strip * height.divisor + index) * Rows, i32(walked_column(strip, column, across)) * Columns, rows, batch};
  }
};

// Rows are cut into groups by `ends`; those past the last end form one more group. Indices must be asked in order.
// With `Stubs` and `deals_stubs`, a group's last tiles cost less if they are at most half full. They are then counted apart from the others
// and dealt from the last block down, so that no block gets more than its share. In a long run they are dealt in pairs.
// With `Passes`, all groups are walked for `pass_columns` of the columns, and then for the next.
template <int Rows, int Columns, bool Stubs, class End, int Cluster, bool Passes = false> struct GroupedTiles {
  const Tensor<End, 1>& ends;
  i32 rows, columns;
  u32 height;  // of a strip
  bool deals_stubs = false;
  i32 pass_columns = 0, first_column = 0;
  i32 group = -1, start = 0, end = 0;
  u32 first = 0;  // the index of this group's first whole tile
  u32 stub = (gridDim.x - 1 - blockIdx.x) / Cluster << pairs_stubs();  // this block's next, counted from this group's first
  u32 second = 0;  // 1 at the second stub of a pair

  KL_DEVICE u32 down() const { return (end - start + (Stubs && deals_stubs ? Rows / 2 : Rows) - 1) / Rows; }
  KL_DEVICE u32 across() const { return ceil_div<u32>(Passes ? smaller(columns - first_column, pass_columns) : columns, Columns); }
  KL_DEVICE u32 pairs_stubs() const { return u32(rows) / Rows * ceil_div<u32>(columns, Columns) >= 2 * gridDim.x; }
  KL_DEVICE u32 stubs() const { return Stubs && down() * Rows < u32(end - start) ? across() : 0; }
  KL_DEVICE bool at_stub() const { return stub < stubs(); }

  KL_DEVICE bool has(u32 index) {
    while (!at_stub() && index - first >= down() * across()) {
      if (end == rows && (!Passes || columns - first_column <= pass_columns)) return false;
      first += down() * across(), stub -= stubs();
      if (Passes && end == rows) first_column += pass_columns, group = -1, end = 0;
      start = end;
      ++group;
      end = group < ends.shape[0] ? i32(integer::clamp<i64>(ends.at(group), start, rows)) : rows;
    }
    return true;
  }

  KL_DEVICE u32 next(u32 index, u32 step) {
    if (!at_stub()) return index + step;
    second ^= pairs_stubs();
    stub += second ? 1 : (step << pairs_stubs()) - pairs_stubs();
    return index;
  }

  KL_DEVICE Tile at(u32 index) const {
    if (at_stub()) return {start + i32(down()) * Rows, first_column + i32(stub) * Columns, end, u32(group)};
    index -= first;
    const u32 strip = take_quotient(index, height * across());
    const u32 column = take_quotient(index, smaller(height, down() - strip * height));
    return {start + i32(strip * height + index) * Rows, first_column + i32(walked_column(strip, column, across())) * Columns, end, u32(group)};
  }
};

// The same for a transposed product. The columns of the tile that was asked for last stop at `end`.
template <int Rows, int Columns, class End> struct GroupedColumns : GroupedTiles<Columns, Rows, false, End, 1> {
  KL_DEVICE Tile at(u32 index) const {
    const Tile tile = GroupedTiles<Columns, Rows, false, End, 1>::at(index);
    return {tile.column, tile.row, this->columns, tile.batch};
  }
};

KL_DEVICE i32 take_digit(u32& flat, u32 base) {
  const u32 digit = flat % base;
  flat /= base;
  return digit;
}

KL_DEVICE i32 take_digit(u32& flat, SmallDivider base) {
  u32 digit = flat;
  flat = take_quotient(digit, base);
  return digit;
}

}  // namespace kernloom
