// The host model of ptx/threads.cuh.
#pragma once
#include <kernloom/sim/machine.h>

#define KL_KERNEL(...) static void
#define KL_DEVICE inline
#define KL_LAMBDA
#define KL_GRID_CONSTANT const
#define KL_UNROLL
#define KL_UNROLL_BY_FOUR
#define KL_ROLLED

namespace kernloom {

inline void keep_whole(u32&) {}
inline const sim::Index3 &threadIdx = sim::thread_index, &blockIdx = sim::block_index;
inline const sim::Index3 &blockDim = sim::block_size, &gridDim = sim::grid_size;

inline void sync_block() { sim::block_barrier(0, 0, true); }
inline void sync_warp() { sim::exchange(nullptr, 0, "sync_warp"); }
inline u32 shuffle_word(u32 word, int lane) { return sim::exchange(&word, 1, "a shuffle")[lane & 31][0]; }
inline u32 shuffle_xor_word(u32 word, int mask) { return shuffle_word(word, threadIdx.x ^ mask); }

inline bool any_lane(bool condition) {
  u32 word = condition;
  for (const auto& post : sim::exchange(&word, 1, "a vote")) word |= post[0];
  return word;
}

inline u32 lanes_where(bool condition) {
  u32 word = condition, lanes = 0;
  const sim::Posts& posts = sim::exchange(&word, 1, "a ballot");
  for (int lane = 0; lane < 32; ++lane) lanes |= posts[lane][0] << lane;
  return lanes;
}

inline u32 least_of_lanes(u32 word) {
  const sim::Posts& posts = sim::exchange(&word, 1, "a warp's minimum");
  for (int lane = 0; lane < 32; ++lane) word = smaller(word, posts[lane][0]);
  return word;
}

inline bool elect() { return threadIdx.x % 32 == 0; }
inline void sync_named(int id, int threads) { sim::block_barrier(id, threads, true); }
inline void arrive_named(int id, int threads) { sim::block_barrier(id, threads, false); }

using sim::cluster_arrive;
using sim::cluster_rank;
using sim::cluster_wait;
inline void cluster_arrive_relaxed() { cluster_arrive(); }

inline void wait_for_previous_kernel() {}
inline void let_next_kernel_start() {}
template <int Count> void shrink_registers() { sim::set_registers(Count, false); }
template <int Count> void grow_registers() { sim::set_registers(Count, true); }
inline void pin(f32&) {}
inline void pin(i32&) {}
inline void pin(u32&) {}

}  // namespace kernloom
