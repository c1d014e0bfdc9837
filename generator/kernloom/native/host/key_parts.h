// Splits attention's keys among blocks, so that few row tiles still fill the device and long requests keep none waiting.
#pragma once
#include <kernloom/host/call.h>

namespace kernloom::host {

// What the kernel was compiled for, and the length of this call's keys.
struct KeyRequest {
  i64 key_blocks;
  int tile_rows, fixed_parts, blocks_per_multiprocessor, channels;
};

struct KeyLaunches {
  i64 blocks, merge_blocks;  // the second is 0 if nothing is split
  int merge_warps;
  i64 least_shared_bytes;
};

// Each fills in the rest of `rows`, and takes the scratch memory for the parts. Several requests are taken to differ in length.
KeyLaunches split_keys(Call& call, SharedRows& rows, const KeyRequest& keys);
KeyLaunches split_ragged_keys(Call& call, SharedRows& rows, const KeyRequest& keys, i64 requests);

}  // namespace kernloom::host
