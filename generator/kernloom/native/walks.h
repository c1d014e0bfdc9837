// How kernels that take any layout number their elements. host/walks.cpp follows the order of the tensors in memory.
#pragma once
#include <kernloom/base.h>

namespace kernloom {

constexpr int most_walked_indices = 8;

// Takes a flat number apart into indices. Each number stands for a few elements, its lanes, that lie along one index.
struct Walk {
  struct Digit {
    SmallDivider below, values;  // the index starts at flat / below % values
    u32 scale, step;             // times the scale. The step is from one lane to the next, and 0 for all but one index
  } digits[most_walked_indices];
  SmallDivider step;
  u32 end;  // of the index that the lanes lie along
  u32 lanes, count;
  u32 vector_pitch;  // in a box, if each lane is a vector: the slots from one of its elements to the next
};

// Cuts the index space into boxes. A block reads one in its inputs' order, and writes it in its output's.
struct Boxes {
  static constexpr int lanes = 16, threads = 256, slots = 5120;  // a box of lanes * threads elements, and padding
  static constexpr int vector = 8, vector_lanes = 4;
  Walk corners;
  struct Side {
    u32 length, extent, pitch;  // the pitch is in slots of shared memory
  } sides[most_walked_indices];
};

// The runtime's own kernel, which copies between any two layouts. It works in boxes, or, where axis 0 is long and
// contiguous on both sides, in pieces of its rows.
struct CopyJob {
  static constexpr int threads = 256, piece_bytes = 2048;
  u8* to;
  const u8* from;
  i64 shape[8], to_stride[8], from_stride[8];  // strides in elements
  int rank, element_bytes;
  i64 pieces;  // or 0
  Boxes boxes;
  Walk write, read;
};

}  // namespace kernloom
