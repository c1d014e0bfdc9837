// The host model of ptx/memory.cuh. Fibers never run side by side, so a plain update is atomic.
#pragma once
#include <kernloom/ptx/threads.cuh>

namespace kernloom {

template <class T> T load_global(const void* from) {
  return *static_cast<T*>(sim::global(from, sizeof(T), sim::Use::read, sizeof(T)));
}

template <class T> T load_global_ahead(const void* from) { return load_global<T>(from); }

template <int Bytes> u32 load_global_if(const void* from, bool exists) { return exists ? load_global<Unsigned<Bytes>>(from) : 0; }

inline void load_words_if(u32 (&words)[4], const void* from, bool exists) {
  __builtin_memset(words, 0, 16);
  if (exists) __builtin_memcpy(words, sim::global(from, 16, sim::Use::read, 16), 16);
}

template <class T> void store_global(void* to, const T& value) {
  *static_cast<T*>(sim::global(to, sizeof(T), sim::Use::write, sizeof(T))) = value;
}

template <class T> void store_global_if(void* to, const T& value, bool wanted) {
  if (wanted) store_global(to, value);
}

template <class T> T& checked(T* element) { return *static_cast<T*>(sim::global(element, sizeof(T), sim::Use::point, sizeof(T))); }

inline void prefetch_l2(const void*) {}
inline f32 load_from_l2(const f32* from) { return load_global<f32>(from); }

inline void post_word(u64* to, u32 tag, u32 word) { store_global(to, u64(tag) << 32 | word); }
inline u64 peek_word(const u64* from) { return load_global<u64>(from); }

// Blocks run one after another, so what is not there yet never will be.
inline u64 await_word(const u64* from, u32 tag) {
  if (peek_word(from) >> 32 < tag) sim::fail("waits for a word that no earlier block has posted");
  return peek_word(from);
}

template <class T> T atomic_add(T* to, T value) {
  const T before = load_global<T>(to);
  store_global(to, T(before + value));
  return before;
}

inline void atomic_add_two(f32* to, const f32* values) {
  sim::global(to, 8, sim::Use::write, 8);
  for (int i = 0; i < 2; ++i) to[i] += values[i];
}

inline void atomic_add_four(f32* to, const f32* values) {
  sim::global(to, 16, sim::Use::write, 16);
  for (int i = 0; i < 4; ++i) to[i] += values[i];
}

template <class Word, class Change> void atomic_change(void* element, Change change) {
  Word* word = reinterpret_cast<Word*>(uintptr_t(sim::global(element, 1, sim::Use::write, 1)) & -sizeof(Word));
  *word = change(*word);
}

inline u32 shared_base() { return sim::shared_start; }

template <class T> T* shared_pointer(u32 address) { return reinterpret_cast<T*>(sim::shared(address, sizeof(T), sim::Use::point)); }
template <class T> T load_shared(u32 address) { return *reinterpret_cast<T*>(sim::shared(address, sizeof(T), sim::Use::read)); }

template <class T> void store_shared(u32 address, const T& value) {
  *reinterpret_cast<T*>(sim::shared(address, sizeof(T), sim::Use::write)) = value;
}

inline void store_shared_words(u32 address, const u32 (&words)[4]) { __builtin_memcpy(sim::shared(address, 16, sim::Use::write), words, 16); }

template <class T> T atomic_add_shared(u32 address, T value) {
  const T before = load_shared<T>(address);
  store_shared(address, T(before + value));
  return before;
}

using sim::copy_async;
using sim::copy_commit;
inline void copy_async_or_zeros(u32 to, const void* from, bool copies) { copy_async(to, from, 16 * copies); }
inline void copy_ahead_or_zeros(u32 to, const void* from, bool copies) { copy_async_or_zeros(to, from, copies); }
template <int Pending> void copy_wait() { sim::copy_wait(Pending); }

template <bool Transposed = false> void load_matrices(u32* words, u32 row_address) {
  const int lane = threadIdx.x % 32;
  const sim::Posts& rows = sim::exchange(reinterpret_cast<u32*>(sim::shared(row_address, 16, sim::Use::read)), 4, "ldmatrix");
  for (int j = 0; j < 4; ++j) {
    const auto element = [&](int row) { return rows[8 * j + row][lane / 8] >> (lane / 4 % 2 * 16) & 0xffff; };
    words[j] = Transposed ? element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16 : rows[8 * j + lane / 4][lane % 4];
  }
}

template <bool Transposed = false> void store_matrices(u32 row_address, const u32* words) {
  const int lane = threadIdx.x % 32;
  const sim::Posts& posts = sim::exchange(words, 4, "stmatrix");
  u32* row = reinterpret_cast<u32*>(sim::shared(row_address, 16, sim::Use::write));
  const auto element = [&](int column) { return posts[4 * column + lane % 8 / 2][lane / 8] >> (lane % 2 * 16) & 0xffff; };
  for (int i = 0; i < 4; ++i) row[i] = Transposed ? element(2 * i) | element(2 * i + 1) << 16 : posts[lane % 8 * 4 + i][lane / 8];
}

}  // namespace kernloom
