#include <kernloom/host/geometry.h>

namespace kernloom::host {

int power_of_two_from(i64 count, int most) {
  int power = 1;
  while (power < count && power < most) power *= 2;
  return power;
}

ReduceGeometry resident_rows(i64 rows, i64 chunks, const ReduceLimits& limits) {
  const i64 members = ceil_div<i64>(chunks, limits.unroll);
  // Small blocks drift apart, so that some load while others reduce.
  const int preferred = limits.threads ? limits.threads : smaller(limits.max_threads, limits.unroll > 1 ? 256 : 1024);
  const int cluster = limits.cluster ? limits.cluster : members <= limits.max_threads ? 1
                                                                  : power_of_two_from(ceil_div<i64>(members, preferred), limits.max_cluster);
  const bool within_warp = members <= 32 && cluster == 1;
  const i64 needed = ceil_div<i64>(members, 32 * cluster) * 32;
  // The device starts under one block a nanosecond, so very many need more than a few vectors each.
  const int for_short_rows = limits.unroll == 1 && rows >= (1 << 18) / larger<i64>(members, 1) ? 256 : 128;
  const i64 threads = limits.threads ? limits.threads : within_warp ? smaller(for_short_rows, limits.max_threads) : needed;
  const int size = within_warp ? power_of_two_from(members, 32) : int(threads);
  const i64 blocks = ceil_div<i64>(rows, larger<i64>(threads / larger(size, 1), 1)) * cluster;
  const bool fits = chunks > 0 && needed <= threads && threads <= limits.max_threads && blocks >> 31 == 0;
  return {{rows, chunks, size, 1, cluster, 1, 0, nullptr}, threads, blocks, fits};
}

ReduceGeometry streamed_rows(const Device& device, i64 rows, i64 chunks, bool down_columns, i64 run, const ReduceLimits& limits) {
  const i64 capacity = i64(device.multiprocessors) * 1024, most_members = ceil_div<i64>(chunks, limits.unroll);
  // Without vectors a block takes all of a multiprocessor's registers. Smaller ones hide each other's barriers.
  const i64 turns_wanted = limits.width == 1 && rows >= 8 * device.multiprocessors ? 8 : rows == 1 ? 1 : 2;
  i64 members = down_columns ? smaller(most_members, capacity / larger<i64>(rows, 1)) : most_members / turns_wanted;
  int spacing = !down_columns ? 1 : power_of_two_from(rows, members < 2 || rows >= 24 * device.multiprocessors ? 32 : 8);
  int max_threads = limits.max_threads;
  if (down_columns && limits.rereads && most_members >= 8) {
    // Narrow strips that are soon done stay in L2 for their second reading.
    members = most_members / 4 + 1, spacing = smaller(spacing, 8), max_threads = smaller(max_threads, 256);
  }
  if (const int side_by_side = power_of_two_from(run / limits.width, 32); run && side_by_side < smaller(spacing, 8)) {
    spacing = side_by_side, members = larger(members, smaller<i64>(most_members, 8 / spacing));
  }
  int size = power_of_two_from(members, max_threads / spacing);
  // A little more than one wave of blocks ends with the device nearly empty, and a thread needs turns to repay its merging.
  const bool overfills = down_columns ? rows * size > capacity : rows * size >= 2 * capacity;
  if (overfills && size > members && size * spacing >= 256 && !limits.rereads) size /= 2;
  if (const i64 turns = ceil_div<i64>(most_members, size); !down_columns && size > 64 && turns <= 4 && rows >= 8 * device.multiprocessors) {
    size = int(ceil_div(most_members, 32 * turns)) * 32;  // or the last turn would be nearly empty
  }
  const int threads = limits.threads ? limits.threads : size * spacing <= 32 ? smaller(256, limits.max_threads) : size * spacing;
  if (size * spacing > 32) size = threads / spacing;
  const i64 row_blocks = ceil_div<i64>(rows, threads / size);
  // A second launch pays once a block would otherwise loop many times with the device part empty.
  const i64 turns = most_members / size, room = capacity / larger<i64>(row_blocks * threads, 1);
  const int waves = limits.rereads || down_columns ? 1 : 2;  // those have many parts to merge
  const i64 parts = limits.parts ? limits.parts : room >= 2 && turns >= 8 ? smaller(room * waves, turns / 2) : 1;
  KL_WITNESS(splits_sum(parts));
  return {{rows, chunks, size, spacing, int(parts), int(parts), 0, nullptr}, threads, smaller<i64>(row_blocks, (1 << 30) / parts), true};
}

i64 shrink_to_merge(Teams& teams, i64 threads) {
  teams.blocks = 1;
  // A team of two warps or more is a block, so the blocks keep their rows.
  const int size = larger(power_of_two_from(ceil_div(teams.parts, 8), 1024), 64 / teams.spacing);
  if (size >= teams.size) return threads;
  teams.size = size;
  return size * teams.spacing;
}

QueryTiles query_tiles(i64 heads, i64 group, i64 queries, int tile_rows, i64 bytes_of_a_head, bool lengths_differ) {
  const i64 row_tiles = ceil_div<i64>(larger<i64>(queries, 0), tile_rows);
  const i64 sharing_l2 = lengths_differ ? larger<i64>((16 << 20) / larger<i64>(bytes_of_a_head, 1), 1) : 1;
  const i64 shift = lengths_differ ? (row_tiles * tile_rows - queries) / 16 * 16 : 0;
  return {u32(heads), u32(row_tiles), u32(smaller(heads, larger<i64>(group, 1) * sharing_l2)), i32(shift)};
}

QueryTiles one_tile_a_block(const Device& device, i64 heads, i64 row_tiles, bool lengths_differ) {
  // A section fills the device twice over, so that short tiles end the launch.
  const i64 section = lengths_differ ? ceil_div<i64>(4 * device.multiprocessors, row_tiles) : 1;
  return {u32(heads), u32(row_tiles), u32(smaller(heads, section)), 0};
}

QueryTiles held_tiles(const Device& device, i64 heads, i64 members, i64 row_tiles, bool lengths_differ) {
  const int waves = members > 2 ? 1 : 2;  // two even out the lengths, but the rows of many members would not stay in L2
  const i64 section = lengths_differ ? ceil_div<i64>(waves * device.multiprocessors, larger<i64>(row_tiles, 1)) : 1;
  return {u32(heads), u32(row_tiles), u32(smaller(heads, section)), 0};
}

}  // namespace kernloom::host
