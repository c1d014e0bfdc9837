// Adds the rows of an accumulator to a tensor, with half as many atomics as its pairs would take.
#pragma once
#include <kernloom/tensor.cuh>
#include <kernloom/warp.cuh>

namespace kernloom {

// Two neighbouring lanes each hold a pair, and another 8 columns on. Afterwards each holds four columns in a row.
struct TradedPairs {
  f32 values[4];
  int shift;  // from the column of the lane's second pair to that of these

  KL_DEVICE explicit TradedPairs(const f32 (&pairs)[4]) : shift(lane_index() % 2 ? -2 : -8) {
    const bool is_odd = lane_index() % 2;
    KL_UNROLL for (int i = 0; i < 2; ++i) {
      const f32 received = shuffle_xor(is_odd ? pairs[i] : pairs[2 + i], 1);
      values[i] = is_odd ? received : pairs[i];
      values[2 + i] = is_odd ? pairs[2 + i] : received;
    }
  }

  // Only the first `count` exist.
  template <int Rank, class... Index> KL_DEVICE void add_to(const Tensor<f32, Rank>& tensor, i32 count, i64 column, Index... row) const {
    const Place<f32> first = tensor.template place_if_inside<4>(count >= 4 && column + 3 < tensor.shape[Rank - 1], row..., column);
    if (first.valid && tensor.stride[Rank - 1] == 1 && reinterpret_cast<uintptr_t>(first.address) % 16 == 0) return first.add(values);
    KL_ROLLED for (int i = 0; i < smaller(count, 4); ++i) {
      const f32 value[] = {i == 0 ? values[0] : i == 1 ? values[1] : i == 2 ? values[2] : values[3]};
      tensor.place_if_inside(true, row..., column + i).add(value);
    }
  }
};

}  // namespace kernloom
