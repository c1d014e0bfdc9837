// What the attention kernels share. A thread holds two rows of each accumulator: value i belongs to row i / 2 % 2.
#pragma once
#include <kernloom/reduce.cuh>
#include <kernloom/tiles.cuh>
#include <kernloom/window.cuh>

namespace kernloom {

// The keys that a query sees, or that some or all of several queries see.
struct KeyRange {
  i32 low, high;

  static KL_DEVICE KeyRange within(i64 low, i64 high, i64 keys) {
    return {i32(integer::clamp<i64>(low, 0, keys)), i32(integer::clamp<i64>(high, 0, keys))};
  }
  KL_DEVICE bool covers(i32 first, i32 count) const { return low <= first && first + count <= high; }
};

struct SeenByAny : KeyRange {
  KL_DEVICE SeenByAny() : KeyRange{0x7fffffff, 0} {}
  KL_DEVICE void merge(const KeyRange& other) {
    if (other.low < other.high) low = smaller(low, other.low), high = larger(high, other.high);
  }
  KL_DEVICE i32 first() const { return high ? low : 0; }
  KL_DEVICE i32 blocks(i32 size) const { return ceil_div(high - first(), size); }
};

struct SeenByAll : KeyRange {
  KL_DEVICE SeenByAll() : KeyRange{0, 0x7fffffff} {}
  KL_DEVICE void merge(const KeyRange& other) { low = larger(low, other.low), high = smaller(high, other.high); }
};

// The key of accumulator value i, counted from the thread's first.
KL_DEVICE constexpr int key_offset(int i) { return i / 4 * 8 + i % 2; }

// Of this thread's part of a row.
template <int N> KL_DEVICE f32 own_maximum(const f32 (&scores)[N], int row) {
  f32 even = scores[2 * row], odd = scores[2 * row + 1];
  KL_UNROLL for (int i = 4 + 2 * row; i < N; i += 4) even = ::fmaxf(even, scores[i]), odd = ::fmaxf(odd, scores[i + 1]);
  return ::fmaxf(even, odd);
}

KL_DEVICE f32 row_maximum(f32 own) {
  own = ::fmaxf(own, shuffle_xor(own, 1));
  return ::fmaxf(own, shuffle_xor(own, 2));
}

// Raises a top that `high` has outgrown by 2^8. Gives the factor by which earlier weights shrink.
KL_DEVICE f32 raise_top(f32& top, f32 high) {
  const f32 old = top;
  top = high > old + 8 ? high : old;
  return top == old ? 1 : ptx::exp2(old - top);
}

// A finished row. Its weights were 2^(score - top), and `part` is this thread's share of their sum.
struct RowResult {
  f32 inverse, lse;

  KL_DEVICE RowResult(f32 top, f32 part) {
    part += shuffle_xor(part, 1);
    part += shuffle_xor(part, 2);
    inverse = part == 0 ? 0 : ptx::reciprocal(part);
    lse = (top + ptx::log2(part)) * ln_2;
  }
};

// The same for a row whose keys were split. Each part left its normalised channels, and then its logsumexp.
struct MergedParts {
  f32 weighted = 0, lse;

  KL_DEVICE MergedParts(const f32* parts, int count, int channels) {
    f32 top = -infinity, total = 0;
    for (int part = 0; part < count; ++part) top = real::max(top, load_global<f32>(parts + part * (channels + 2) + channels));
    for (int part = 0; part < count; ++part, parts += channels + 2) {
      const f32 weight = real::exp_below(load_global<f32>(parts + channels), top);
      total += weight;
      weighted += weight * load_global<f32>(parts + threadIdx.x);
    }
    weighted *= real::inverse_or_zero(total);
    lse = real::log_total(top, total);
  }
};

// What the planning warp tells the others about a tile. One of no blocks ends the work.
struct TilePlan {
  i32 row, blocks, first_key;
  u32 batch;
};

struct HeldTile : TilePlan {
  i32 row_end;  // where sequences are packed
};

// Moves the edge between two tiles up to a multiple of `Rows` within its sequence, unless that sequence is short.
template <int Rows, class End> KL_DEVICE i32 tile_edge(const Tensor<End, 1>& ends, i32 row, i32 rows) {
  if (row >= rows) return rows;
  const i64 sequence = ends.segment(row);
  const i32 start = i32(integer::clamp<i64>(ends.at_or_zero(sequence - 1), 0, row));
  const i32 end = sequence < ends.shape[0] ? i32(integer::clamp<i64>(ends.at(sequence), row, rows)) : rows;
  return end - start < 2 * Rows ? row : smaller(start + ceil_div(row - start, Rows) * Rows, end);
}

struct alignas(16) PaddedOuter : Outer {};

// Heads are taken in sections. Within one, the last rows, which usually see most keys, come first.
template <int Rows> KL_DEVICE void locate_tile(const QueryTiles& order, u32 index, TilePlan& tile) {
  const u32 first = index / (order.section * order.row_tiles) * order.section, rest = index - first * order.row_tiles;
  const u32 width = smaller(order.section, order.heads - first);
  tile.batch = first + rest % width;
  tile.row = i32(order.row_tiles - 1 - rest / width) * Rows - order.shift;
}

}  // namespace kernloom
