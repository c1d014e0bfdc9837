// Adds the rows of an accumulator to a tensor, with half as many atomics as its pairs would take.
#pragma once
#include <kernloom/tensor.cuh>
#include <kernloom/warp.cuh>

namespace kernloom {

// Of each 16 columns, two neighbouring lanes hold two pairs each. They trade one, and each then has four columns in a row.
struct ScatteredRow {
  f32* first;  // the lane's first four
  i64 stride;
  i32 columns_left;
  bool takes_vectors;

  // `column` is that of the lane's first pair, and `end` is 0 for a row that does not exist.
  template <int Rank, class... Index> KL_DEVICE void open(const Tensor<f32, Rank>& tensor, i32 column, i32 end, Index... row) {
    column += lane_index() % 2 * 6;
    const Place<f32> place = tensor.place_if_inside(true, row..., column);
    first = place.address, stride = tensor.stride[Rank - 1];
    columns_left = place.valid ? i32(smaller<i64>(end, tensor.shape[Rank - 1])) - column : 0;
    takes_vectors = stride == 1 && reinterpret_cast<uintptr_t>(first) % 16 == 0;
  }

  // `offset` is a multiple of 16.
  KL_DEVICE void add(int offset, const f32 (&pairs)[4]) const {
    const bool is_odd = lane_index() % 2;
    f32 values[4];
    KL_UNROLL for (int i = 0; i < 2; ++i) {
      const f32 received = shuffle_xor(ptx::select(is_odd, pairs[i], pairs[2 + i]), 1);
      values[i] = ptx::select(is_odd, received, pairs[i]);
      values[2 + i] = ptx::select(is_odd, pairs[2 + i], received);
    }
    if (takes_vectors && offset + 4 <= columns_left) return atomic_add_four(first + offset, values);
    KL_ROLLED for (int i = offset; i < smaller(offset + 4, columns_left); ++i) {
      atomic_add(first + i * stride, values[0]);
      values[0] = values[1], values[1] = values[2], values[2] = values[3];
    }
  }
};

}  // namespace kernloom
