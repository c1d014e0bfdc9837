#include <kernloom/host/key_parts.h>

namespace kernloom::host {
namespace {

constexpr i64 most_dealt_requests = 1024;  // every block reads the length of each

i64 capacity_for(const Call& call, const KeyRequest& keys) { return i64(call.device().multiprocessors) * keys.blocks_per_multiprocessor; }

i64 tiles_of(const SharedRows& rows) { return i64(rows.requests) * rows.order.heads * rows.order.row_tiles; }

u32 equal_parts(const Call& call, const SharedRows& rows, const KeyRequest& keys) {
  if (keys.fixed_parts) return keys.fixed_parts;
  // Two blocks on each multiprocessor keep the memory busy. Any more must be long enough to repay their merging.
  const i64 tiles = tiles_of(rows), busy = 2 * call.device().multiprocessors / tiles;
  const i64 useful = larger(keys.key_blocks / 8, smaller(keys.key_blocks / 4, busy));
  return u32(integer::clamp<i64>(smaller(capacity_for(call, keys) / tiles, useful), 1, most_key_parts));
}

KeyLaunches with_merging(Call& call, SharedRows& rows, const KeyRequest& keys, i64 blocks) {
  const i64 own_rows = i64(rows.order.heads) * rows.saved_rows;
  rows.partials = static_cast<f32*>(call.scratch_bytes(count_of({rows.slot_count, own_rows, 4 * (keys.channels + 2)})));
  if (rows.dealt_parts) rows.slots = static_cast<RequestSlots*>(call.scratch_bytes(rows.requests * sizeof(RequestSlots)));
  // Where most requests are left whole, starting a block for each row would be most of the launch's time.
  rows.merging_blocks = u32(rows.parts > 1 ? own_rows : smaller(own_rows, ceil_div<i64>(8 * call.device().multiprocessors, rows.requests)));
  // A long request has more parts than the average. Further warps for it are not worth the registers of wide heads.
  const int least_warps = rows.dealt_parts && keys.channels <= 256 ? 4 : 1;
  const int warps = integer::clamp(ceil_div<int>(rows.parts, parts_merged_at_once(keys.channels)), least_warps, 16);
  return {blocks, i64(rows.requests) * rows.merging_blocks, warps, 0};
}

KeyLaunches in_equal_parts(Call& call, SharedRows& rows, const KeyRequest& keys) {
  rows.slot_count = rows.requests * rows.parts;
  return rows.parts > 1 ? with_merging(call, rows, keys, tiles_of(rows) * rows.parts) : KeyLaunches{tiles_of(rows), 0, 0, 0};
}

}  // namespace

KeyLaunches split_keys(Call& call, SharedRows& rows, const KeyRequest& keys) {
  rows.parts = equal_parts(call, rows, keys), rows.saved_rows = rows.count;
  KL_WITNESS(splits_sum(rows.parts));
  const i64 tiles = tiles_of(rows), own_tiles = tiles / rows.requests, capacity = capacity_for(call, keys), waves = ceil_div(tiles, capacity);
  // Many waves even out by themselves, and a short request cannot keep the others waiting long.
  if (rows.requests == 1 || rows.requests > most_dealt_requests || waves > 4 || keys.key_blocks < 32 * waves) return in_equal_parts(call, rows, keys);
  rows.dealt_parts = u32(smaller(i64(rows.requests) * rows.parts, ceil_div(3 * capacity, 2 * own_tiles)));
  rows.slot_count = rows.dealt_parts + rows.requests;  // rounding adds at most one part for each
  KeyLaunches launches = with_merging(call, rows, keys, rows.slot_count * own_tiles);
  // The empty blocks would let the others crowd into some of the multiprocessors, unless each has room for only its share.
  if (const i64 share = ceil_div<i64>(tiles * rows.parts, call.device().multiprocessors); share <= keys.blocks_per_multiprocessor) {
    launches.least_shared_bytes = architectures[call.device().architecture].shared_bytes / (share + 1) + 1024;
  }
  return launches;
}

KeyLaunches split_ragged_keys(Call& call, SharedRows& rows, const KeyRequest& keys, i64 requests) {
  rows.parts = equal_parts(call, rows, keys), rows.saved_rows = rows.count;
  // Dealing costs a few µs, which only keys that would keep one block busy for long can repay.
  const bool deals = 0 < requests && requests <= most_dealt_requests && keys.key_blocks >= 128 && rows.parts == 1;
  KL_WITNESS(splits_sum(rows.parts));
  if (!deals) return in_equal_parts(call, rows, keys);
  const i64 tiles = tiles_of(rows), tiles_of_a_token = ceil_div<i64>(rows.group, keys.tile_rows), own_tiles = rows.order.heads * tiles_of_a_token;
  rows.requests = u32(requests), rows.saved_rows = u32(tiles_of_a_token * keys.tile_rows);
  rows.dealt_parts = u32(ceil_div(3 * capacity_for(call, keys), 2 * own_tiles));
  rows.slot_count = rows.dealt_parts * 4 / 3 + 1;  // at worst, one and a half parts are rounded to two
  return with_merging(call, rows, keys, tiles + rows.slot_count * own_tiles);
}

}  // namespace kernloom::host
