// How many blocks a launch gets and how its threads share the work.
#pragma once
#include <kernloom/host/call.h>

namespace kernloom::host {

// `params` is the generated struct of the kernel's parameters.
template <class Params> void launch(Call& call, Function& function, const Launch& geometry, const Params& params) {
  params.spread([&](const auto&... fields) { call.launch(function, geometry, fields...); });
}

// The least that is at least `count`, or else at least `most`.
int power_of_two_from(i64 count, int most);

// For a grid-stride loop.
inline i64 blocks_for(i64 items, i64 per_block) { return smaller<i64>(ceil_div(items, per_block), 1 << 30); }

// What a reduce kernel was compiled for. Settings of zero are free.
struct ReduceLimits {
  int unroll, width, max_threads, threads, max_cluster, cluster, parts;
  bool rereads, merges_slowly;
};

struct ReduceGeometry {
  Teams teams;
  i64 threads, blocks;
  bool fits;
};

// Each thread keeps `unroll` chunks of its row in registers.
ReduceGeometry resident_rows(i64 rows, i64 chunks, const ReduceLimits& limits);

// Threads loop over their row. With `down_columns`, neighbouring threads take neighbouring rows, of which `run`
// are neighbours in memory, or else 0.
ReduceGeometry streamed_rows(const Device& device, i64 rows, i64 chunks, bool down_columns, i64 run, const ReduceLimits& limits);

QueryTiles query_tiles(i64 heads, i64 group, i64 queries, int tile_rows, i64 bytes_of_a_head, bool lengths_differ);
QueryTiles one_tile_a_block(const Device& device, i64 heads, i64 row_tiles, bool lengths_differ);
QueryTiles held_tiles(const Device& device, i64 heads, i64 members, i64 row_tiles, bool lengths_differ);

// What a kernel that splits attention's keys was compiled for, and the sizes of this call.
struct KeyRequest {
  i64 key_blocks;
  int fixed_parts, blocks_per_multiprocessor, channels;
  bool lengths_differ;  // from request to request, by data
};

struct KeyLaunches {
  i64 blocks, merge_blocks;  // the second is 0 if nothing is split
  int merge_warps;
  i64 least_shared_bytes;
};

// Splits the keys, so that few row tiles still fill the device, and takes the scratch memory for that.
KeyLaunches split_keys(Call& call, SharedRows& rows, const KeyRequest& request);

}  // namespace kernloom::host
