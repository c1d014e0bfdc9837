// Chooses the tiles and patches of a convolution at a call, and estimates its time.
#pragma once
#include <kernloom/host/call.h>
#include <kernloom/patches.h>

namespace kernloom::host {

struct Convolution {
  i64 groups, columns, channels;  // the last two of one group
  i64 channel_stride, element_bytes;
  i64 rank;
  Slide axes[most_axes];

  bool is_empty() const;
};

// What a kernel was compiled for.
struct PatchLimits {
  int columns, run;  // of a tile: its output channels, and the cells that its MMAs run over
  int patch_cells, per_cell;
  int stage_steps, stage_bytes, step_clocks;
  int threads;         // of a block
  int blocks_at_once;  // on a multiprocessor
  int copies_cells;    // the input needs no conversion
  int stored_rows;     // of results, that one row of a tile's positions gives; 0 if they lie channels last
  int is_depthwise;    // each column has a channel of its own, and no other
  int inner_phases[most_axes];
  int windows[most_axes];  // a tile holds whole windows of so many positions
};

struct PatchEstimate {
  bool fits;
  f64 microseconds;
};

struct PatchPlan : PatchEstimate {
  Patches patches;
  i64 blocks, program_blocks;
};

// The limits must have static storage. The answer lasts until the next question.
const PatchPlan& plan_patches(const Device& device, const Convolution& convolution, const PatchLimits& limits);

// With scratch memory for its program, which an earlier portion of the call may have written.
Patches allocate_patches(Call& call, const PatchPlan& plan, const PatchLimits& limits, bool& is_written);

PassShape pass_shape(const Patches& patches, const PatchLimits& limits, List<int> windows);

}  // namespace kernloom::host
