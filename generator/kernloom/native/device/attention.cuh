// What the attention kernels share. A thread holds two rows of each accumulator: value i belongs to row i / 2 % 2.
#pragma once
#include <kernloom/key_parts.cuh>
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

// A bit for each of 32 values in a row, set if its `key_offset` is at least `offset`.
KL_DEVICE u32 values_from(i32 offset) {
  const u32 ahead = larger(offset, 0);
  return integer::shift_left<u32>(~0u, ahead / 8 * 2 + smaller(ahead % 8, 2u));
}

// Masks one of the thread's rows, whose first key is `key`. Bits are tested several at a time, and bounds one by one.
template <bool HasLow, int N> KL_DEVICE void hide_unseen(f32 (&scores)[N], int row, KeyRange seen, i32 key) {
  KL_UNROLL for (int first = 0; first < N / 2; first += 32, key += 128) {
    const u32 bits = ~values_from(seen.high - key) & (HasLow ? values_from(seen.low - key) : ~0u);
    KL_UNROLL for (int value = first; value < smaller(first + 32, N / 2); ++value) {
      if (!(bits & 1u << value % 32)) scores[value / 2 * 4 + 2 * row + value % 2] = -infinity;
    }
  }
}

// A warp's 16 rows of a tile that has an element for each score, in the order of an accumulator.
template <class Feed, class T, int Pairs> KL_DEVICE void load_scored(Vector<T, 2> (&pairs)[Pairs], u32 stage, int row) {
  const int lane = lane_index();
  const auto address = [&](int own_row, int byte) KL_LAMBDA {
    return stage + Feed::start + byte / Feed::width * Feed::panel_bytes + swizzle<Feed::width>((row + own_row) * Feed::width + byte % Feed::width);
  };
  if constexpr (sizeof(T) == 2) {
    KL_UNROLL for (int j = 0; j < Pairs; j += 4) {
      u32 words[4];
      load_matrices(words, (address(lane % 16, lane / 16 * 16) ^ (8 * j % Feed::width)) + 8 * j / Feed::width * Feed::panel_bytes);
      KL_UNROLL for (int i = 0; i < 4; ++i) pairs[j + i] = bit_cast<Vector<T, 2>>(words[i]);
    }
  } else {
    KL_UNROLL for (int j = 0; j < Pairs; ++j) pairs[j] = load_shared<Vector<T, 2>>(address(j % 2 * 8 + lane / 4, (j / 2 * 8 + lane % 4 * 2) * sizeof(T)));
  }
}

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

// The factor that all scores share. Scores take its sign first, which is exact, and meet the rest inside the exponential.
struct Scale {
  f32 factor, signed_slope;  // the slope is for powers of two

  // The smallest float stands for zero, which would turn a masked score into NaN.
  KL_DEVICE explicit Scale(f32 given) : factor(given == 0 ? 0x1p-149f : given), signed_slope(factor * log2_e) {}
  KL_DEVICE f32 slope() const { return real::abs(signed_slope); }
  KL_DEVICE f32 with_sign(f32 score) const { return signed_slope < 0 ? -score : score; }
};

KL_DEVICE f32 weight_below(f32 score, f32 top, const Scale& scale) {
  return ptx::exp2(real::subtract(score, real::abs(top) == infinity ? 0 : top) * scale.slope());
}

// The same in one multiply-add, against a base of slope * top.
KL_DEVICE f32 weight_of(f32 score, f32 slope, f32 base) { return ptx::exp2(::fmaf(score, slope, -base)); }

// The rounding of a base goes into every weight, so a large one, as under a mask of -1e9, cannot be used.
KL_DEVICE bool is_far(f32 base) { return !(real::abs(base) < 0x1p16f); }

KL_DEVICE f32 base_of(f32 top, const Scale& scale) { return top == -infinity ? 0 : top * scale.slope(); }

// Where a base is too large, the top is taken off the scores themselves.
template <int N> KL_DEVICE void take_off_far_tops(f32 (&scores)[N], f32 (&base)[2], const f32 (&top)[2]) {
  f32 taken_off[2] = {};
  KL_UNROLL for (int r = 0; r < 2; ++r) {
    if (is_far(base[r])) taken_off[r] = top[r] == infinity ? 0 : top[r], base[r] = 0;
  }
  KL_UNROLL for (int i = 0; i < N; ++i) scores[i] = real::subtract(scores[i], taken_off[i / 2 % 2]);
}

// For blocks that take no maximum. A base that cannot serve makes the weights overflow, so that the block is redone.
KL_DEVICE void guess_bases(f32 (&base)[2], const f32 (&top)[2], const Scale& scale) {
  KL_UNROLL for (int r = 0; r < 2; ++r) base[r] = is_far(top[r] * scale.slope()) ? -infinity : top[r] * scale.slope();
}

constexpr f32 slack_of_top = 8;  // a weight may reach 2^8 before its top has to rise

// Gives the factor by which earlier weights shrink.
KL_DEVICE f32 raise_top(f32& top, f32 high, const Scale& scale) {
  const f32 gap = (top - high) * scale.slope();
  const bool rises = gap < -slack_of_top;
  top = rises ? high : top;
  return rises ? ptx::exp2(gap) : 1;
}

// A finished row, from its top and this thread's share of the sum of its weights. Those were exp(scaled score - peak).
struct RowResult {
  f32 peak, total, inverse, lse;

  KL_DEVICE RowResult(f32 top, f32 part, const Scale& scale) : peak(top * real::abs(scale.factor)) {
    part += shuffle_xor(part, 1);
    total = part + shuffle_xor(part, 2);
    inverse = total == 0 ? 0 : ptx::reciprocal(total);
    lse = peak + ptx::log2(total) * ln_2;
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

struct RequestTile {
  i32 request;
  u32 row, row_end;
};

// Where requests lie end to end, each has tiles of its own. Request b's take the slots from its first row / Rows + b
// on, which needs no running sum, and leaves some empty. Slots are taken from both ends in turn, so that prefills,
// which wait for the tensor cores, run beside decodes, which wait for memory.
template <int Rows, class End> KL_DEVICE RequestTile tile_of_a_request(const Tensor<End, 1>& ends, const SharedRows& rows, u32 turn) {
  const u32 slot = turn % 2 ? rows.order.row_tiles - 1 - turn / 2 : turn / 2, requests = ends.shape[0];
  const auto end_of = [&](u32 request) KL_LAMBDA { return RequestRows::end_of(ends, rows, request); };
  u32 request = 0;
  KL_UNROLL_BY_FOUR for (u32 earlier = lane_index(); earlier < requests; earlier += 32) request += end_of(earlier) / Rows + earlier < slot;
  KL_UNROLL for (int distance = 1; distance < 32; distance *= 2) request += shuffle_xor(request, distance);
  const u32 start = request ? end_of(request - 1) : 0, end = request < requests ? end_of(request) : rows.count;
  const u32 first_slot = start / Rows + request;
  return {i32(request), slot < first_slot ? end : start + (slot - first_slot) * Rows, end};
}

// A weight of zero does not hide a NaN. So one warp makes zeros of a landed tile's values from row `seen` on, up to
// where they are zeros already.
template <class Feed, int Rows, int Granule> KL_DEVICE void clear_unseen_values(u32 stage, i32 seen) {
  const int end = smaller(ceil_div(seen, Granule) * Granule, Rows) * Feed::width;
  KL_ROLLED for (int byte = seen * Feed::width + 16 * lane_index(); byte < end; byte += 512) {
    KL_UNROLL for (int panel = 0; panel < Feed::columns * Feed::element_bytes / Feed::width; ++panel) {
      store_shared_words(stage + Feed::start + panel * Feed::panel_bytes + byte, {0, 0, 0, 0});
    }
  }
  fence_async_proxy();
  sync_warp();
}

// What the warpgroup that works out the weights of wide heads hands to the other, each thread to its like.
template <int Words> struct HandedWeights {
  Ring<1> ring;
  u32 buffer;

  KL_DEVICE u32 at(int piece) const { return buffer + 16 * (128 * piece + threadIdx.x % 128); }

  KL_DEVICE void send(const u32 (&weights)[Words], const f32 (&top)[2], const f32 (&total)[2]) {
    ring.wait_empty();
    store_shared(at(0), Vector<f32, 4>::of({top[0], top[1], total[0], total[1]}));
    KL_UNROLL for (int i = 0; i < Words; i += 4) store_shared(at(1 + i / 4), Vector<u32, 4>{{weights[i], weights[i + 1], weights[i + 2], weights[i + 3]}});
    sync_warp();
    barrier_arrive(ring.full(), elect());
    ring.next();
  }

  // `result` follows the new top.
  template <int N> KL_DEVICE void receive(u32 (&weights)[Words], f32 (&top)[2], f32 (&total)[2], f32 (&result)[N], const Scale& scale) {
    ring.wait_full();
    const auto state = load_shared<Vector<f32, 4>>(at(0));
    KL_UNROLL for (int i = 0; i < Words; i += 4) {
      const auto piece = load_shared<Vector<u32, 4>>(at(1 + i / 4));
      KL_UNROLL for (int j = 0; j < 4; ++j) weights[i + j] = piece[j];
    }
    sync_warp();
    barrier_arrive(ring.empty(), elect());
    ring.next();
    total[0] = state[2], total[1] = state[3];
    if (!any_lane(state[0] != top[0] || state[1] != top[1])) return;
    const f32 shrink[] = {raise_top(top[0], state[0], scale), raise_top(top[1], state[1], scale)};
    KL_UNROLL for (int i = 0; i < N; ++i) result[i] *= shrink[i / 2 % 2];
  }
};

// From eight registers that hold the even channels of 16 and then the odd ones, to pairs of neighbours.
template <int N> KL_DEVICE void to_pairs_of_channels(f32 (&result)[N]) {
  KL_UNROLL for (int i = 0; i < N / 4; ++i) {
    f32 &even = result[i / 2 * 8 + i % 2 * 2 + 1], &odd = result[i / 2 * 8 + i % 2 * 2 + 4];
    const f32 later = even;
    even = odd, odd = later;
  }
}

struct alignas(16) PaddedOuter : Outer {};

// How a tile's plan starts in shared memory. The end of each query's keys follows, and then their starts if they vary.
struct PlanHeader {
  TilePlan tile;
  PaddedOuter q, k, v;      // the matrix of each operand
  KeyRange seen_by_all[3];  // the queries of each warpgroup
  i32 row_end;              // where sequences are packed
  i32 key_end;              // where keys lie in pages
};
constexpr int plan_header_bytes = 96;
static_assert(sizeof(PlanHeader) == plan_header_bytes, "plan/attention/wgmma.py leaves this much room");

// Heads are taken in sections. Within one, the last rows, which usually see most keys, come first.
template <int Rows> KL_DEVICE void locate_tile(const QueryTiles& order, u32 index, TilePlan& tile) {
  const u32 first = index / (order.section * order.row_tiles) * order.section, rest = index - first * order.row_tiles;
  const u32 width = smaller(order.section, order.heads - first);
  tile.batch = first + rest % width;
  tile.row = i32(order.row_tiles - 1 - rest / width) * Rows - order.shift;
}

}  // namespace kernloom
