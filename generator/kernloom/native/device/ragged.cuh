// Stores vectors into rows of any length and alignment.
#pragma once
#include <kernloom/tensor.cuh>
#include <kernloom/warp.cuh>

namespace kernloom {

// The aligned vector that holds the first of `own`. Its first `lead` bytes are the last of the previous lane's.
template <class V> KL_DEVICE V joined_to_previous(const V& own, int lead) {
  constexpr int count = Words<V>::count;
  Words<V> words(own);
  u32 both[2 * count];
  KL_UNROLL for (int i = 0; i < count; ++i) both[i] = shuffle_word(words.word[i], (lane_index() + 31) % 32), both[count + i] = words.word[i];
  KL_UNROLL for (int step = count / 2; step > 0; step /= 2) {
    KL_UNROLL for (int i = 2 * count - 1; i >= step; --i) both[i] = lead & 4 * step ? both[i - step] : both[i];
  }
  KL_UNROLL for (int i = 0; i < count; ++i) words.word[i] = ptx::pick_bytes(both[count + i - 1], both[count + i], 0x7654 - 0x1111 * (lead % 4));
  return words.value();
}

// The first `room` values, up to N. The whole warp takes part, and lanes whose places adjoin store aligned vectors.
template <class T, class From, int N> KL_DEVICE void store_ragged(const Place<T>& to, i64 room, const From (&values)[N]) {
  const auto own = Vector<T, N>::of(values);
  const int count = to.valid ? int(smaller<i64>(room, N)) : 0, lead = reinterpret_cast<uintptr_t>(to.address) / sizeof(T) % N;
  const T* previous_end = shuffle(count == N ? to.address + N : nullptr, (lane_index() + 31) % 32);
  const bool is_whole = count >= N - lead && (lead == 0 || (lane_index() > 0 && previous_end == to.address));
  const bool next_takes_rest = lanes_where(is_whole && lead > 0) >> lane_index() & 2;
  const auto aligned = joined_to_previous(own, lead * sizeof(T));
  if (is_whole) store_global(to.address - lead, aligned);
  const u32 in_own_vector = (1u << (N - lead)) - 1;
  const u32 left = ((1u << count) - 1) & ~(is_whole ? in_own_vector : 0) & (next_takes_rest ? in_own_vector : ~0u);
  if (!left) return;
  KL_UNROLL for (int i = 0; i < N; ++i) {
    const auto element = Unsigned<sizeof(T)>(own.words[i / own.per_word] >> (i % own.per_word * own.bits));
    store_global_if(to.address + i, element, left >> i & 1);
  }
}

}  // namespace kernloom
