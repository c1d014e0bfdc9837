// An image's windows as a matrix, and the tensor map that describes them.
#pragma once
#include <kernloom/host/windows.h>

namespace kernloom::host {

struct Sliding {
  int number;
  i64 positions, taps, step, dilation, offset;
};

// An axis that the image lacks has the number -1. Unless its channels are contiguous and aligned, it is repacked.
// If the matrix always starts at channel zero, the channels past its own are left out.
Unfolding unfolding(Call& call, const Array& array, Axis images, Axis channels, bool starts_at_zero, List<Sliding> axes);

// For boxes of 128 bytes of channels at so many positions.
CUtensorMap unfolding_map(const Unfolding& image, int axes, int element_bytes, int positions);

}  // namespace kernloom::host
