// The host model of ptx/async.cuh.
#pragma once
#include <kernloom/ptx/memory.cuh>

namespace kernloom {

using sim::arrive_after_copies;
using sim::barrier_init;
using sim::barrier_wait;
using sim::bulk_load;
using sim::send_word;
using sim::tma_commit;
using sim::wgmma_commit;
using sim::wgmma_fence;

inline void barrier_init_fence() {}
inline void fence_async_proxy() {}
inline void prefetch_map(const CUtensorMap&) {}
inline void barrier_expect(u32 barrier, int bytes) { sim::barrier_arrive(barrier, -1, bytes); }

inline void send_words(u32 address, u32 barrier, u32 rank, const u32 (&words)[4]) {
  for (int i = 0; i < 4; ++i) send_word(address + 4 * i, barrier, rank, words[i]);
}

inline void barrier_arrive(u32 barrier, bool condition = true) {
  if (condition) sim::barrier_arrive(barrier, -1, 0);
}

inline void barrier_arrive_remote(u32 barrier, u32 rank, bool condition = true) {
  if (condition) sim::barrier_arrive(barrier, rank, 0);
}

template <int Rank> void tma_load(u32 to, const CUtensorMap& map, const i32 (&at)[Rank], u32 barrier, u64 = keep_in_l2) {
  sim::tma_load(to, map, at, Rank, barrier, 1 << cluster_rank());
}

template <int Rank>
void tma_multicast(u32 to, const CUtensorMap& map, const i32 (&at)[Rank], u32 barrier, u16 blocks, u64 = keep_in_l2) {
  sim::tma_load(to, map, at, Rank, barrier, blocks);
}

template <int Rank> void tma_load_windows(u32 to, const CUtensorMap& map, const i32 (&at)[Rank], const u16 (&offsets)[Rank - 2], u32 barrier) {
  sim::tma_load(to, map, at, Rank, barrier, 1 << cluster_rank(), offsets);
}

template <int Rank> void tma_prefetch(const CUtensorMap&, const i32 (&)[Rank]) {}
template <int Rank> void tma_store(const CUtensorMap& map, const i32 (&at)[Rank], u32 from) { sim::tma_store(map, at, Rank, from, false); }
template <int Rank> void tma_add(const CUtensorMap& map, const i32 (&at)[Rank], u32 from) { sim::tma_store(map, at, Rank, from, true); }
template <int Pending> void tma_wait() { sim::tma_wait(Pending); }
template <int Pending> void wgmma_wait() { sim::wgmma_wait(Pending); }

}  // namespace kernloom
