// How many blocks a launch gets, and what a tiling of a product is expected to cost.
#pragma once
#include <kernloom/host/call.h>

namespace kernloom::host {
inline namespace KERNLOOM_LIBRARY {

// For a grid-stride loop.
inline i64 blocks_for(i64 items, i64 per_block) { return smaller<i64>(ceil_div(items, per_block), 1 << 30); }

// What a reduce kernel was compiled for. Settings of zero are free.
struct ReduceLimits {
  int unroll, max_threads, threads, max_cluster, cluster, parts;
};

struct ReduceGeometry {
  Teams teams;
  i64 threads, blocks;
  bool fits;
};

// Each thread keeps `unroll` chunks of its row in registers.
ReduceGeometry resident_rows(i64 rows, i64 chunks, const ReduceLimits& limits);

// Threads loop over their row. With `down_columns`, neighbouring threads take neighbouring rows.
ReduceGeometry streamed_rows(const Device& device, i64 rows, i64 chunks, bool down_columns, const ReduceLimits& limits);

struct Product {
  i64 batches, rows, columns, depth;
  i64 groups;      // that the rows are cut into
  bool off_lines;  // rows of the operands do not start on 128 bytes

  bool is_empty() const { return batches == 0 || rows == 0 || columns == 0; }
  bool fits_32_bits() const;
};

struct Tiling {
  int rows, columns, depth;
  int stacked, operand_bytes, result_bytes;
  int cluster_rows, cluster_columns;
  int least_splits, most_splits;
  bool defers, pingpong, promotes, transposes;
  int epilogue_operations;
};

struct Estimate {
  f64 microseconds;
  i64 blocks;
  int splits;
  u64 a_policy, b_policy;  // for L2
};

Estimate estimate(const Device& device, const Product& product, const Tiling& tiling);

QueryTiles query_tiles(i64 heads, i64 group, i64 queries, int tile_rows, i64 bytes_of_a_head, bool lengths_differ);

// The parts to split the keys in, so that few row tiles still fill the device.
int key_splits(const Device& device, i64 tiles, i64 key_blocks, int blocks_per_multiprocessor);

}  // namespace KERNLOOM_LIBRARY
}  // namespace kernloom::host
