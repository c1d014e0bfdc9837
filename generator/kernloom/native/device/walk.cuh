// The elements that a thread takes in a kernel for any layout.
#pragma once
#include <kernloom/tensor.cuh>
#include <kernloom/walks.h>

namespace kernloom {

template <int Rank> struct Stroke {
  i32 first[Rank], step[Rank];
  i32 last;  // lane that exists, or -1

  // Only a reduction's columns, and a box's vectors, `may_adjoin`.
  KL_DEVICE Stroke(const Walk& walk, u32 flat, bool may_adjoin = false) {
    i32 room = walk.end;
    KL_UNROLL for (int i = 0; i < Rank; ++i) {
      const Walk::Digit& digit = walk.digits[i];
      const u32 above = Rank == 1 ? flat : quotient(flat, digit.below);
      first[i] = Rank == 1 ? flat : above - quotient(above, digit.values) * digit.values.divisor;
      if (may_adjoin) first[i] *= digit.scale;
      step[i] = digit.step;
      if (Rank == 1 || digit.step) room -= first[i];
    }
    last = quotient(room - 1, walk.step);
    if (may_adjoin) last = smaller<i32>(last, walk.lanes - 1);
  }

  // Later lanes repeat the last one, so that their reads need no guard.
  KL_DEVICE Moving at(int index, int lane) const { return {first[index], step[index], smaller(lane, last)}; }
};

template <int Rank> KL_DEVICE Stroke<Rank> box_of_block(const Boxes& boxes) {
  Stroke<Rank> box(boxes.corners, blockIdx.x);
  KL_UNROLL for (i32& first : box.first) pin(first);  // or it is worked out again after the barrier
  return box;
}

// The same within a box, which the end of an axis may cut short.
template <int Rank> struct BoxStroke : Stroke<Rank> {
  u32 first_slot = 0, slot_step = 0;

  KL_DEVICE BoxStroke(const Boxes& boxes, const Stroke<Rank>& box, const Walk& walk, u32 flat, bool in_vectors = false)
      : Stroke<Rank>(walk, flat, in_vectors) {
    i32 room = 0;
    bool exists = true;
    KL_UNROLL for (int i = 0; i < Rank; ++i) {
      const Boxes::Side& side = boxes.sides[i];
      const i32 corner = box.first[i] * side.length, left = smaller<i32>(side.length, side.extent - corner) - this->first[i];
      exists &= left > 0;
      if (this->step[i]) room = left;
      first_slot += this->first[i] * side.pitch, slot_step += this->step[i] * side.pitch;
      this->first[i] += corner;
    }
    this->last = exists ? i32(quotient(room - 1, walk.step)) : -1;
  }

  KL_DEVICE u32 slot(int lane) const { return first_slot + smaller(lane, this->last) * slot_step; }
};

// Results that were worked out one by one, and that lie side by side.
template <class T, class From, int N> KL_DEVICE void store_together(const Place<T> (&places)[N], const From (&values)[N][1]) {
  From together[N];
  KL_UNROLL for (int i = 0; i < N; ++i) together[i] = values[i][0];
  places[0].store(together);
}

}  // namespace kernloom
