// The launches of scans, sorts, recurrences and ranges from data.
#pragma once
#include <kernloom/host/geometry.h>
#include <kernloom/sequences.h>

namespace kernloom::host {

// Whether blocks share a row.
enum class Chaining { never, if_rows_are_few, always };

struct ScanGeometry {
  ScanTeams teams;
  i64 threads, blocks;
  bool is_chained;
};

// With `down_columns`, neighbouring threads take neighbouring rows, of which `across` lie side by side.
ScanGeometry scan_geometry(const Device& device, i64 rows, i64 chunks, int unroll, bool down_columns, i64 across, Chaining chaining);

// `words` are those that a team posts for a tile.
u64* scan_board(Call& call, const ScanGeometry& geometry, int words);

// What a sort kernel was compiled for, and the sizes of this call.
struct SortRequest {
  i64 rows, length, kept;
  int item_bytes, digits, max_threads;
};

struct SortGeometry {
  SortShape shape;
  i64 threads, shared_bytes;
  int phases;
  i64 first_blocks, later_blocks;
};

// These take the scratch memory that they need.
SortGeometry bitonic_geometry(Call& call, const SortRequest& request);
SortGeometry selection_geometry(Call& call, const SortRequest& request);
SortGeometry radix_geometry(Call& call, const SortRequest& request);

struct RangeRequest {
  i64 units, neighbours;  // so many units in a row have the same range
  i64 usual, terms;       // guesses at those of one range, and of all
  i64 table_rows;         // of a tensor from which the terms gather vectors, or 0
  int threads;
};

RangeTeams range_teams(const Device& device, const RangeRequest& request);

}  // namespace kernloom::host
