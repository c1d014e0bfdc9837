// Exchanging values of any type within a warp.
#pragma once
#include <kernloom/ptx/memory.cuh>

namespace kernloom {

template <class T> struct Words {
  static constexpr int count = (sizeof(T) + 3) / 4;
  u32 word[count] = {};

  Words() = default;
  KL_DEVICE explicit Words(const T& value) { __builtin_memcpy(word, &value, sizeof(T)); }
  KL_DEVICE T value() const {
    T result;
    __builtin_memcpy(static_cast<void*>(&result), word, sizeof(T));
    return result;
  }
};

template <class T> KL_DEVICE T shuffle(const T& value, int lane) {
  Words<T> words(value);
  KL_UNROLL for (u32& word : words.word) word = shuffle_word(word, lane);
  return words.value();
}

template <class T> KL_DEVICE T shuffle_xor(const T& value, int mask) {
  Words<T> words(value);
  KL_UNROLL for (u32& word : words.word) word = shuffle_xor_word(word, mask);
  return words.value();
}

KL_DEVICE int lane_index() { return threadIdx.x % 32; }

// The sum over this lane and those before it.
template <class T> KL_DEVICE T sum_up_to_lane(T sum) {
  KL_UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    const T earlier = shuffle(sum, lane_index() - distance);
    sum += lane_index() >= distance ? earlier : 0;
  }
  return sum;
}

// The shuffle tells the compiler that the result is uniform, which keeps what follows from it in uniform registers.
KL_DEVICE int warp_index() { return int(shuffle_word(threadIdx.x / 32, 0)); }

// Numbers the blocks as they start, so that one may wait for those with lower numbers. `slot` is 8 bytes of shared memory.
KL_DEVICE i64 take_ticket(u64* counter, u32 slot) {
  if (threadIdx.x == 0) store_shared(slot, atomic_add(counter, u64(1)));
  sync_block();
  const i64 ticket = load_shared<i64>(slot);
  sync_block();
  return ticket;
}

template <class T, int N> KL_DEVICE void pin(T (&values)[N], int count = N) {
  KL_UNROLL for (int i = 0; i < count; ++i) pin(values[i]);
}

}  // namespace kernloom
