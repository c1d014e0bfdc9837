// Attention whose keys are split among blocks: which part a block takes, and how the parts of a row are joined.
#pragma once
#include <kernloom/reduce.cuh>
#include <kernloom/tensor.cuh>

namespace kernloom {

// One part of a request's keys. Its results wait in a slot of the scratch memory, beside those of its other parts.
struct KeyPart : RequestSlots {
  u32 request, part;

  KL_DEVICE bool exists() const { return part < parts; }
};

KL_DEVICE KeyPart equal_part(const SharedRows& rows, u32 slot) {
  const u32 request = slot / rows.parts;
  return {{request * rows.parts, rows.parts}, request, slot - request * rows.parts};
}

// Where requests lie end to end, the rows of one.
struct RequestRows {
  u32 start, end;

  KL_DEVICE RequestRows(u32 start, u32 end) : start(start), end(end) {}
  template <class End> KL_DEVICE RequestRows(const Tensor<End, 1>& ends, const SharedRows& rows, i64 request)
      : start(end_of(ends, rows, request - 1)), end(end_of(ends, rows, request)) {}

  template <class End> static KL_DEVICE u32 end_of(const Tensor<End, 1>& ends, const SharedRows& rows, i64 request) {
    return u32(integer::clamp<i64>(ends.at_or_zero(request), 0, rows.count / rows.group)) * rows.group;
  }

  KL_DEVICE u32 count() const { return larger(end, start) - start; }
};

struct RequestLoad {
  u32 blocks;  // of keys that may be split
  f32 work;    // of all its tiles, in such blocks
};

// Gives each request parts in proportion to its keys. Every warp works this out for itself, which costs less than a launch would.
template <class LoadOf> struct Dealer {
  static constexpr u32 least_blocks = 2;  // of a part
  const SharedRows& rows;
  const LoadOf& load_of;
  f32 parts_for_a_block = 0;
  bool splits_any = false;

  KL_DEVICE Dealer(const SharedRows& rows, const LoadOf& load_of) : rows(rows), load_of(load_of) {
    if (!rows.slots) return;
    Sum<f32> total;
    u32 longest = 0;
    KL_UNROLL_BY_FOUR for (u32 request = lane_index(); request < rows.requests; request += 32) {
      const RequestLoad load = load_of(request);
      total.value += load.work, longest = larger(longest, load.blocks);
    }
    merge_lanes(total);
    parts_for_a_block = f32(rows.dealt_parts) * ptx::reciprocal(larger(total.value, 1.0f));
    splits_any = any_lane(parts_for(longest) > 1);
  }

  KL_DEVICE u32 parts_for(u32 blocks) const {
    return smaller(u32(f32(blocks) * parts_for_a_block + 0.5f), smaller<u32>(blocks / least_blocks, most_key_parts));
  }

  // A request that is left whole counts as `of_whole` parts.
  KL_DEVICE u32 parts_of(u32 request, u32 of_whole) const {
    if (request >= rows.requests) return 0;
    const u32 parts = splits_any ? parts_for(load_of(request).blocks) : 0;
    return parts > 1 ? parts : of_whole;
  }

  // The last slots stay empty. The first block also notes each request's slots for the launch that joins them.
  KL_DEVICE KeyPart part_in(u32 slot, u32 of_whole) const {
    if (!splits_any && blockIdx.x > 0) return {{slot, slot < rows.requests ? of_whole : 0}, slot, 0};
    KeyPart found{};
    KL_ROLLED for (u32 first = 0, taken = 0; first < rows.requests && (taken <= slot || blockIdx.x == 0); first += 32) {
      const u32 request = first + lane_index(), parts = parts_of(request, of_whole), end = taken + sum_up_to_lane(parts);
      const RequestSlots own{end - parts, parts};
      if (blockIdx.x == 0 && threadIdx.x < 32 && request < rows.requests) store_global(rows.slots + request, own);
      if (const u32 holders = lanes_where(own.first_slot <= slot && slot < end)) {
        found = shuffle(KeyPart{own, request, slot - own.first_slot}, ptx::lowest_bit(holders));
      }
      taken = shuffle(end, 31);
    }
    return found;
  }
};

// A row whose keys were split. Each part left its normalised channels, its peak and its total. A logsumexp would not do,
// since a large peak rounds the total away. The launch is all latency, so a warp loads several parts at once, and many
// parts are shared among warps. A lane's channels are 32 apart.
template <int Channels> struct MergedParts {
  static constexpr int own = (Channels + 31) / 32, at_once = parts_merged_at_once(Channels);
  f32 weighted[own] = {}, top = -infinity, total = 0;

  struct Part {
    f32 values[own], peak, total, scale;  // the scale makes its values a sum
  };

  static KL_DEVICE int warps_for(int count) { return smaller<int>(ceil_div(count, at_once), blockDim.x / 32); }

  // Those past the end repeat the last. A branch would keep the loads from being under way together.
  template <class Load> KL_DEVICE void add(int first, int end, int step, const Load& load) {
    KL_ROLLED for (; first < end; first += step) {
      Part parts[at_once];
      f32 high = top;
      KL_UNROLL for (int i = 0; i < at_once; ++i) parts[i] = load(smaller(first + i, end - 1)), high = real::max(high, parts[i].peak);
      const f32 shrink = real::exp_below(top, high);
      top = high, total *= shrink;
      KL_UNROLL for (f32& each : weighted) each *= shrink;
      KL_UNROLL for (int i = 0; i < at_once; ++i) {
        const f32 weight = first + i < end ? real::exp_below(parts[i].peak, top) : 0;
        total += weight * parts[i].total;
        KL_UNROLL for (int c = 0; c < own; ++c) weighted[c] += weight * parts[i].scale * parts[i].values[c];
      }
    }
  }

  // Only the first warp gets the whole.
  KL_DEVICE MergedParts(const f32* saved, i64 pitch, int count, int warps) {
    const int warp = warp_index();
    add(warp * at_once, count, warps * at_once, [&](int number) KL_LAMBDA {
      const f32* const from = saved + number * pitch;
      const auto peak_and_total = load_global<Vector<f32, 2>>(from + Channels);
      Part part{{}, peak_and_total[0], peak_and_total[1], peak_and_total[1]};
      KL_UNROLL for (int c = 0; c < own; ++c) part.values[c] = load_global<f32>(from + smaller(lane_index() + 32 * c, Channels - 1));
      return part;
    });
    if (warps == 1) return;
    const auto word = [](int of_warp, int i) KL_LAMBDA { return shared_base() + (of_warp - 1) * merging_bytes(Channels) + 128 * i + 4 * lane_index(); };
    if (warp > 0) {
      KL_UNROLL for (int c = 0; c < own; ++c) store_shared(word(warp, c), weighted[c]);
      store_shared(word(warp, own), top), store_shared(word(warp, own + 1), total);
    }
    sync_named(1, 32 * warps);
    add(1, warp == 0 ? warps : 0, at_once, [&](int other) KL_LAMBDA {
      Part part{{}, load_shared<f32>(word(other, own)), load_shared<f32>(word(other, own + 1)), 1};
      KL_UNROLL for (int c = 0; c < own; ++c) part.values[c] = load_shared<f32>(word(other, c));
      return part;
    });
    sync_named(1, 32 * warps);
  }
};

}  // namespace kernloom
