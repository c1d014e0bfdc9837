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

// For the launch that only merges the parts. Gives its threads, which are few enough to wait beside the launch before it.
i64 shrink_to_merge(Teams& teams, i64 threads);

QueryTiles query_tiles(i64 heads, i64 group, i64 queries, int tile_rows, i64 bytes_of_a_head, bool lengths_differ);
QueryTiles one_tile_a_block(const Device& device, i64 heads, i64 row_tiles, bool lengths_differ);
QueryTiles held_tiles(const Device& device, i64 heads, i64 members, i64 row_tiles, bool lengths_differ);

}  // namespace kernloom::host
