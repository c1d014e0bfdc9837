// Kernels, threads, warps and clusters.
#pragma once
#include <kernloom/base.h>

#define KL_KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define KL_DEVICE __device__ __forceinline__
#define KL_LAMBDA __attribute__((always_inline))
#define KL_GRID_CONSTANT const __grid_constant__
// Brace an `if constexpr` whose body is such a loop: nvcc 13.0 otherwise drops the next unrolled loop with it.
#define KL_UNROLL _Pragma("unroll")
#define KL_UNROLL_BY_FOUR _Pragma("unroll 4")
#define KL_ROLLED _Pragma("unroll 1")

namespace kernloom {

KL_DEVICE void sync_block() { __syncthreads(); }
KL_DEVICE void sync_warp() { __syncwarp(); }
KL_DEVICE u32 shuffle_word(u32 word, int lane) { return __shfl_sync(~0u, word, lane); }
KL_DEVICE u32 shuffle_xor_word(u32 word, int mask) { return __shfl_xor_sync(~0u, word, mask); }
KL_DEVICE bool any_lane(bool condition) { return __any_sync(~0u, condition); }
KL_DEVICE u32 lanes_where(bool condition) { return __ballot_sync(~0u, condition); }
KL_DEVICE u32 least_of_lanes(u32 word) { return __reduce_min_sync(~0u, word); }

// True in one lane of the warp, the same one each time.
KL_DEVICE bool elect() {
#if __CUDA_ARCH__ >= 900
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
#else
  return threadIdx.x % 32 == 0;
#endif
}

KL_DEVICE void sync_named(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
KL_DEVICE void arrive_named(int id, int threads) { asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory"); }

KL_DEVICE u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// The relaxed arrival orders no memory, and so costs no fence.
KL_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
KL_DEVICE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
KL_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// A kernel may start under the tail of the one before it, and must wait before it touches global memory.
KL_DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Not for a grid that must spread evenly: early blocks crowd onto whichever multiprocessors have room.
KL_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A whole warpgroup changes its register budget.
template <int Count> KL_DEVICE void shrink_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count)); }
template <int Count> KL_DEVICE void grow_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count)); }

// Keeps the compiler from taking a sum apart, which would bring its terms into a loop.
KL_DEVICE void keep_whole(u32& value) { asm("" : "+r"(value)); }

// Keeps the compiler from moving uses of a register across this point.
KL_DEVICE void pin(f32& value) { asm volatile("" : "+f"(value)::"memory"); }
KL_DEVICE void pin(i32& value) { asm volatile("" : "+r"(value)::"memory"); }
KL_DEVICE void pin(u32& value) { asm volatile("" : "+r"(value)::"memory"); }

}  // namespace kernloom
