// Hopper's asynchronous units: mbarriers, TMA, and the ordering of wgmma.
#pragma once
#include <kernloom/ptx/memory.cuh>

namespace kernloom {

KL_DEVICE void barrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

KL_DEVICE void barrier_init_fence() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// A predicate, not a branch, so that the code around it stays one basic block.
KL_DEVICE void barrier_arrive(u32 barrier, bool condition = true) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
               ::"r"(barrier), "r"(u32(condition)) : "memory");
}

KL_DEVICE void barrier_arrive_remote(u32 barrier, u32 rank, bool condition = true) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }"
               ::"r"(in_block(barrier, rank)), "r"(u32(condition)) : "memory");
}

// Arrives once the thread's cp.async copies so far have landed.
KL_DEVICE void arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and holds the phase open until `bytes` more have landed.
KL_DEVICE void barrier_expect(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Waits for the end of the phase of this parity. On a fresh barrier, parity 1 passes at once.
KL_DEVICE void barrier_wait(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra.uni again; }"
               ::"r"(barrier), "r"(parity) : "memory");
}

// Writes a word into another block, and credits four bytes to its barrier.
KL_DEVICE void send_word(u32 address, u32 barrier, u32 rank, u32 word) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
               ::"r"(in_block(address, rank)), "r"(word), "r"(in_block(barrier, rank)) : "memory");
}

// The same for 16 aligned bytes.
KL_DEVICE void send_words(u32 address, u32 barrier, u32 rank, const u32 (&words)[4]) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];"
               ::"r"(in_block(address, rank)), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]),
               "r"(in_block(barrier, rank)) : "memory");
}

// Makes this thread's writes to shared memory visible to TMA and wgmma.
KL_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

KL_DEVICE void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Coordinates are innermost first. Operands %0 to %4 are always the five of them, and each rank prints its own.
#define KL_TMA(before, after, ...)                                                                                \
  const i32 c[5] = {at[0], at[1 % Rank], at[2 % Rank], at[3 % Rank], at[4 % Rank]};                               \
  if constexpr (Rank == 1) KL_TMA_RANK(before, "1d", after, "%0", __VA_ARGS__);                                   \
  if constexpr (Rank == 2) KL_TMA_RANK(before, "2d", after, "%0, %1", __VA_ARGS__);                               \
  if constexpr (Rank == 3) KL_TMA_RANK(before, "3d", after, "%0, %1, %2", __VA_ARGS__);                           \
  if constexpr (Rank == 4) KL_TMA_RANK(before, "4d", after, "%0, %1, %2, %3", __VA_ARGS__);                       \
  if constexpr (Rank == 5) KL_TMA_RANK(before, "5d", after, "%0, %1, %2, %3, %4", __VA_ARGS__)
#define KL_TMA_RANK(before, rank, after, coordinates, tail, ...)                                                  \
  asm volatile(before rank after "[%5, {" coordinates "}]" tail ::"r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]),     \
               "r"(c[4]), "l"(&map), __VA_ARGS__ : "memory")

template <int Rank>
KL_DEVICE void tma_load(u32 to, const CUtensorMap& map, const i32 (&at)[Rank], u32 barrier, u64 policy = keep_in_l2) {
  KL_TMA("cp.async.bulk.tensor.", ".shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%6], ",
         ", [%7], %8;", "r"(to), "r"(barrier), "l"(policy));
}

// Writes the same address, and credits the same barrier, in each block of the mask.
template <int Rank>
KL_DEVICE void tma_multicast(u32 to, const CUtensorMap& map, const i32 (&at)[Rank], u32 barrier, u16 blocks,
                             u64 policy = keep_in_l2) {
  KL_TMA("cp.async.bulk.tensor.",
         ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint [%6], ",
         ", [%7], %8, %9;", "r"(to), "r"(barrier), "h"(blocks), "l"(policy));
}

// In im2col mode. `at` is the first channel and the first position, and `offsets` move every position to one tap.
template <int Rank>
KL_DEVICE void tma_load_windows(u32 to, const CUtensorMap& map, const i32 (&at)[Rank], const u16 (&offsets)[Rank - 2], u32 barrier) {
#define KL_IM2COL(rank, coordinates, taps)                                                                                         \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {" coordinates \
               "}], [%2], {" taps "};" ::"r"(to), "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3 % Rank]),   \
               "r"(at[4 % Rank]), "h"(offsets[0]), "h"(offsets[1 % (Rank - 2)]), "h"(offsets[2 % (Rank - 2)]) : "memory")
  if constexpr (Rank == 3) KL_IM2COL("3d", "%3, %4, %5", "%8");
  if constexpr (Rank == 4) KL_IM2COL("4d", "%3, %4, %5, %6", "%8, %9");
  if constexpr (Rank == 5) KL_IM2COL("5d", "%3, %4, %5, %6, %7", "%8, %9, %10");
#undef KL_IM2COL
}

// A plain run of bytes. Both addresses and the length are multiples of 16.
KL_DEVICE void bulk_load(u32 to, const void* from, int bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

// Into L2 only.
template <int Rank> KL_DEVICE void tma_prefetch(const CUtensorMap& map, const i32 (&at)[Rank]) {
  KL_TMA("cp.async.bulk.prefetch.tensor.", ".L2.global.L2::cache_hint ", ", %6;", "l"(keep_in_l2));
}

template <int Rank> KL_DEVICE void tma_store(const CUtensorMap& map, const i32 (&at)[Rank], u32 from) {
  KL_TMA("cp.async.bulk.tensor.", ".global.shared::cta.bulk_group ", ", [%6];", "r"(from));
}

// Adds to the tensor, which holds f32.
template <int Rank> KL_DEVICE void tma_add(const CUtensorMap& map, const i32 (&at)[Rank], u32 from) {
  KL_TMA("cp.reduce.async.bulk.tensor.", ".global.shared::cta.add.bulk_group ", ", [%6];", "r"(from));
}

#undef KL_TMA
#undef KL_TMA_RANK

KL_DEVICE void tma_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but `Pending` of this thread's groups of stores have read their shared memory.
template <int Pending> KL_DEVICE void tma_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

KL_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KL_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending> KL_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

}  // namespace kernloom
