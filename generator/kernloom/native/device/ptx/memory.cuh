// Global and shared memory. A shared address is 32 bits, as the instructions take it.
#pragma once
#include <kernloom/ptx/threads.cuh>

namespace kernloom {

template <int Bytes> using Access = Choose<Bytes == 16, uint4, Choose<Bytes == 8, uint2, Unsigned<Bytes>>>;

// Moves 1, 2, 4, 8 or 16 aligned bytes with one instruction.
template <class T> KL_DEVICE T load_global(const void* from) {
  const Access<sizeof(T)> bits = *static_cast<const Access<sizeof(T)>*>(from);
  return bit_cast<T>(bits);
}

// The same, where the rest of its 256 bytes will soon be wanted from L2.
template <class T> KL_DEVICE T load_global_ahead(const void* from) {
  if constexpr (sizeof(T) != 4) {
    return load_global<T>(from);
  } else {
    u32 word;
    asm volatile("ld.global.L2::256B.b32 %0, [%1];" : "=r"(word) : "l"(from));
    return bit_cast<T>(word);
  }
}

// An element of 1, 2 or 4 bytes, or zero. A predicate, not a branch, so that many can be in flight.
template <int Bytes> KL_DEVICE u32 load_global_if(const void* from, bool exists) {
  u32 bits = 0;
#define KL_LOAD(type) \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global." type " %0, [%1]; }" : "+r"(bits) : "l"(from), "r"(u32(exists)))
  if constexpr (Bytes == 1) KL_LOAD("u8");
  if constexpr (Bytes == 2) KL_LOAD("u16");
  if constexpr (Bytes == 4) KL_LOAD("u32");
#undef KL_LOAD
  return bits;
}

// The same for 16 aligned bytes.
KL_DEVICE void load_words_if(u32 (&words)[4], const void* from, bool exists) {
  words[0] = words[1] = words[2] = words[3] = 0;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3]) : "l"(from), "r"(u32(exists)));
}

// Spelled out, because the compiler sometimes splits a wide store into words.
template <class T> KL_DEVICE void store_global(void* to, const T& value) {
  const auto bits = bit_cast<Access<sizeof(T)>>(value);
  if constexpr (sizeof(T) == 16) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w) : "memory");
  } else if constexpr (sizeof(T) == 8) {
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(bits.x), "r"(bits.y) : "memory");
  } else {
    *static_cast<Access<sizeof(T)>*>(to) = bits;
  }
}

// The same with a predicate, for many short stores in a row.
template <class T> KL_DEVICE void store_global_if(void* to, const T& value, bool wanted) {
  if constexpr (sizeof(T) == 2) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.b16 [%0], %1; }" ::"l"(to), "h"(bit_cast<u16>(value)), "r"(u32(wanted)) : "memory");
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.b32 [%0], %1; }" ::"l"(to), "r"(bit_cast<u32>(value)), "r"(u32(wanted)) : "memory");
  } else {
    if (wanted) store_global(to, value);
  }
}

// The simulator checks that the element belongs to a tensor.
template <class T> KL_DEVICE T& checked(T* element) { return *element; }

KL_DEVICE void prefetch_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Other threads may be adding to it.
KL_DEVICE f32 load_from_l2(const f32* from) {
  f32 value;
  asm volatile("ld.relaxed.gpu.global.f32 %0, [%1];" : "=f"(value) : "l"(from) : "memory");
  return value;
}

// A word for another block of the same launch. Its tag travels in the same access, so no fence is needed.
KL_DEVICE void post_word(u64* to, u32 tag, u32 word) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(u64(tag) << 32 | word) : "memory");
}

// The word with its tag above it, as it is now.
KL_DEVICE u64 peek_word(const u64* from) {
  u64 posted;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(posted) : "l"(from) : "memory");
  return posted;
}

// The same, once the tag is at least `tag`. The block that posts it must have started.
KL_DEVICE u64 await_word(const u64* from, u32 tag) {
  u64 posted;
  do posted = peek_word(from);
  while (u32(posted >> 32) < tag);
  return posted;
}

// Returns what was there before. T is an integer or a float of 32 or 64 bits.
template <class T> KL_DEVICE T atomic_add(T* to, T value) {
  using Native = Choose<sizeof(T) == 8 && !is_real<T>, unsigned long long, T>;
  return T(atomicAdd(reinterpret_cast<Native*>(to), Native(value)));
}

KL_DEVICE void atomic_add_two(f32* to, const f32* values) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(to), "f"(values[0]), "f"(values[1]) : "memory");
#else
  KL_UNROLL for (int i = 0; i < 2; ++i) atomicAdd(to + i, values[i]);
#endif
}

KL_DEVICE void atomic_add_four(f32* to, const f32* values) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
               ::"l"(to), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]) : "memory");
#else
  KL_UNROLL for (int i = 0; i < 4; ++i) atomicAdd(to + i, values[i]);
#endif
}

// Replaces, as one step, the aligned word that holds `element` by change(word).
template <class Word, class Change> KL_DEVICE void atomic_change(void* element, Change change) {
  using Native = Choose<sizeof(Word) == 8, unsigned long long, u32>;
  Native* word = reinterpret_cast<Native*>(reinterpret_cast<uintptr_t>(element) & -sizeof(Word));
  for (Native expected = *word, found; (found = atomicCAS(word, expected, change(Word(expected)))) != expected;) {
    expected = found;
  }
}

// The block's shared memory. It starts on a multiple of 1024 bytes.
KL_DEVICE u32 shared_base() {
  extern __shared__ __align__(1024) u8 arena[];
  return u32(__cvta_generic_to_shared(arena));
}

template <class T> KL_DEVICE T* shared_pointer(u32 address) { return static_cast<T*>(__cvta_shared_to_generic(address)); }

template <class T> KL_DEVICE T load_shared(u32 address) {
  const Access<sizeof(T)> bits = *shared_pointer<Access<sizeof(T)>>(address);
  return bit_cast<T>(bits);
}

template <class T> KL_DEVICE void store_shared(u32 address, const T& value) {
  *shared_pointer<Access<sizeof(T)>>(address) = bit_cast<Access<sizeof(T)>>(value);
}

// The same for 16 bytes. nvcc 13.0 may never finish a kernel in which several loops end in such a store through a pointer.
KL_DEVICE void store_shared_words(u32 address, const u32 (&words)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
}

template <class T> KL_DEVICE T atomic_add_shared(u32 address, T value) { return atomic_add(shared_pointer<T>(address), value); }

// The same address in another block of the cluster.
KL_DEVICE u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// cp.async: copies `bytes` of 16 and fills the rest with zeros.
KL_DEVICE void copy_async(u32 to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

// All 16 bytes or none, which takes a third of the instructions.
KL_DEVICE void copy_async_or_zeros(u32 to, const void* from, bool copies) {
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }"
               ::"r"(to), "l"(from), "r"(u32(copies)) : "memory");
}

// The same, where the rest of its 256 bytes will soon be wanted from L2.
KL_DEVICE void copy_ahead_or_zeros(u32 to, const void* from, bool copies) {
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global.L2::256B [%0], [%1], 16, p; }"
               ::"r"(to), "l"(from), "r"(u32(copies)) : "memory");
}

KL_DEVICE void copy_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending> KL_DEVICE void copy_wait() { asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory"); }

// Four 8 x 8 matrices of 16-bit elements. Lanes 8j to 8j + 7 give the row addresses of matrix j.
template <bool Transposed = false> KL_DEVICE void load_matrices(u32* words, u32 row_address) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(row_address) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(row_address) : "memory");
  }
}

template <bool Transposed = false> KL_DEVICE void store_matrices(u32 row_address, const u32* words) {
  if constexpr (Transposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(row_address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(row_address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
  }
}

}  // namespace kernloom
