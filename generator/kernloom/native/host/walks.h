// Chooses the order in which a kernel for any layout takes its elements.
#pragma once
#include <kernloom/host/geometry.h>
#include <kernloom/walks.h>

namespace kernloom::host {

// A read or a write, with how many elements it moves on for a step of each index.
struct Stream {
  int element_bytes;
  f64 strides[most_walked_indices];
  const void* start = nullptr;  // if the kernel could take vectors of it
};

// Indices, with all that uses them if that is only subscripts. Two that follow each other in each of these are walked as one.
struct Indices {
  List<i64> extents;
  List<Stream> users;
};

// Whether a walk can number so many elements.
inline bool is_walkable(i64 count) { return count >> 30 == 0; }

// Whether a large input runs on along another axis than the result does, within less than a sector, so that no one order suits both.
bool lies_across(const Array& input, const Array& result);

struct WalkedRows {
  Walk rows, columns;
  ReduceGeometry geometry;
  ReduceGeometry writing;  // if it fits, for a last launch that only writes
};

// The two streams are one read, by the rows' indices and by the columns'. A thread's `unroll` lanes lie along a column.
WalkedRows walked_rows(const Device& device, List<i64> rows, const Stream& by_rows, const Indices& columns, const Stream& by_columns,
                       const ReduceLimits& limits);

// For threads that each take up to `lanes` rows whole.
Walk whole_rows(const Indices& rows, const Stream& by_rows, int lanes);

// Where such threads should write: `result` itself, or scratch memory in their own order if they would scatter over it.
// The stream is their read, by the result's axes, and `row_axes` has a bit for each of those that is no column.
Array in_order_of_rows(Call& call, const Array& result, const Stream& by_axes, u32 row_axes);

// `walks` gets one for each stream, of which the first is the write. Gives the threads of a block.
int plan_boxes(const Indices& indices, List<Stream> streams, Boxes& boxes, List<Walk*> walks);

}  // namespace kernloom::host
