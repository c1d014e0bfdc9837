// How the launches of scans, sorts, recurrences and ranges from data share out their work.
#pragma once
#include <kernloom/base.h>

namespace kernloom {

// A team takes its row a tile at a time. Its members are `spacing` threads apart, and lie in one warp or span the block.
struct ScanTeams {
  i64 rows, chunks, tiles;  // a chunk is the steps that one vector covers
  int size, spacing;
  int ahead;   // the tile so much later is fetched into L2, unless this is 0
  int nodes;   // in a row's tree of tiles
  u64* board;  // if each tile has a block of its own: a ticket counter, and then the totals that the tiles post
};

struct SortShape {
  i64 rows, length, kept;  // only the first `kept` positions are wanted
  i64 parts;               // the blocks that share a row
  int size, phase;         // the threads that share a row in one block; and how many launches came before
  int slots, room;         // of a selection: the power of two that holds what is kept, and the items that may wait
  void* items[2];          // that one launch leaves for the next
  u64* board;              // of a radix sort, which starts as zeros
};

constexpr int items_held = 8;  // by each thread of a bitonic network
constexpr int selected_bytes = 128, selection_bins = 256;  // each thread of a selection reads so many bytes of items at once
constexpr int radix_digits = 256, radix_tile_bytes = 32 << 10;

// A unit is one vector of the result. A group is `spacing` neighbouring units, each with `size` members, within a warp.
struct RangeTeams {
  i64 units;
  int size, spacing;
  int groups;  // in a block
  int strips;  // into which the units that share a range are cut, each for a sweep of its own over all ranges
  i64 long_range;
};

constexpr int most_range_groups = 1024;

// The steps that one launch takes, of a recurrence whose state is in memory.
struct Steps {
  i64 first, end;
  i64 elements;  // of one row's state
  int parts;     // the blocks that share a row, if the launch takes a single step
  void* states;
};

}  // namespace kernloom
