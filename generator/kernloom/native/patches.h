// How a convolution is cut into tiles, patches and steps. The host works it out, and the kernels follow it.
//
// A block computes a box of positions for some output channels. It brings the input under that box, its patch, into
// shared memory as cells, each 16 bytes of one position's channels. Any eight cells in a row are an operand of the tensor
// cores, so a tap of the window is only another start address. The MMAs run over the patch's whole rows, and what they
// compute over its rim is dropped.
#pragma once
#include <kernloom/base.h>

namespace kernloom {

constexpr int most_axes = 5;
constexpr int copied_share = 8;   // the most cells of a row that one thread copies
constexpr i64 farthest_fold = 1 << 30;  // in elements, between the taps and channels that share cells

// Result i reads the input at (step * i + dilation * tap + offset) / phases + shift, wherever that division is exact.
struct Slide {
  i64 positions, taps, step, dilation, offset, phases, shift;
  i64 input_extent, input_stride;
};

// Its `dilation` is not negative, its `offset` is less than `phases`, and with several phases its `step` is 1.
struct PatchAxis : Slide {
  i32 last_tap;   // if not 0, the taps are counted down from this one
  i32 tile;       // positions of each phase in a tile
  i32 fill_taps;  // that one filling of the patch serves
  i32 tap_gap;    // from a tap to the next of its phase
  i32 jump;       // positions from a tap to the next of its plane
  i32 pitch, plane_pitch;  // in cells
  i32 result_pitch;        // among the sums, where the ordinary cores leave no room for the rim
  SmallDivider tile_side;
  SmallDivider tiles, tap_blocks;
  SmallDivider outer_phases;  // that go to different blocks
  SmallDivider side;          // of the patch
  SmallDivider planes;        // a strided axis has a plane for each remainder that its taps meet
};

struct Patches {
  PatchAxis axes[most_axes];
  i64 channel_stride;
  // The weights, in the order that the steps take them, with the place in the patch that each step reads.
  u8* program;
  u32* step_counts;  // by outer phase, fill and inner phase
  SmallDivider column_tiles, outer_phases, channel_blocks;
  SmallDivider cells;     // of a chunk, which is the whole patch for 16 bytes of channels
  SmallDivider channels;  // of a group
  i32 channel_count;      // the same, which may be 0
  u32 fills, fill_stages;
  i32 chunks, fill_chunks, chunk_pitch;
  i32 folded_taps;    // if not 0, the last axis' taps lie beside the channels, which would not fill a cell
  i32 takes_vectors;  // the strides allow a cell to be copied whole
  i32 takes_runs;     // or 16 bytes of one channel to be loaded at once, along the last axis
  u32 rows;           // of a chunk, each along the last axis
  SmallDivider row_parts;  // so many threads, or fours of them, take turns along a row
};

// The results of a tile, in the windows of one pass over its sums.
struct PassShape {
  SmallDivider sides[most_axes];
  u32 count;
};

}  // namespace kernloom
