// What the host models of the PTX wrappers ask of the simulator.
#pragma once
#include <kernloom/base.h>

namespace kernloom::sim {

struct Index3 {
  unsigned x, y, z;
};
extern Index3 thread_index, block_index, block_size, grid_size;

// Stops the launch; the call then fails with this message and the thread's position.
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

constexpr u32 shared_start = 1024;  // not zero, so that an offset mistaken for an address is caught
enum class Use { read, write, point };

void* global(const void* address, u64 bytes, Use use, u64 alignment);
u8* shared(u32 address, u32 bytes, Use use);
u32 cluster_rank();

// Every live lane of the warp posts up to 8 words, and gets what all 32 posted.
using Posts = u32[32][8];
const Posts& exchange(const u32* words, int count, const char* operation);
void block_barrier(int id, int threads, bool waits);
void cluster_arrive();
void cluster_wait();
void set_registers(int count, bool grows);

void barrier_init(u32 barrier, int arrivals);
void barrier_arrive(u32 barrier, int rank, int expected_bytes);
void barrier_wait(u32 barrier, u32 parity);
void send_word(u32 address, u32 barrier, int rank, u32 word);

void copy_async(u32 to, const void* from, int bytes);
void arrive_after_copies(u32 barrier);
void copy_commit();
void copy_wait(int pending);
void bulk_load(u32 to, const void* from, int bytes, u32 barrier);
void tma_load(u32 to, const CUtensorMap& map, const i32* at, int rank, u32 barrier, u32 blocks, const u16* offsets = nullptr);
void tma_store(const CUtensorMap& map, const i32* at, int rank, u32 from, bool adds);
void tma_commit();
void tma_wait(int pending);

enum class Element { f16, bf16, tf32, e4m3, e5m2, i8, u8, f32, i32 };
struct Instruction {
  int n, k;
  Element a, b, accumulator;
};

// A comes from `a_words` if that is not null, and else from its descriptor.
void wgmma(const Instruction& instruction, void* d, const u32* a_words, u64 a, u64 b, bool accumulate, bool a_mn_major,
           bool b_mn_major);
void wgmma_fence();
void wgmma_commit();
void wgmma_wait(int pending);
void mma(const Instruction& instruction, void* d, const u32* a, const u32* b);

// Calls a kernel with its arguments as the driver would pass them: an array of pointers.
template <class... Parameters> void call_with(void (*kernel)(Parameters...), void** arguments) {
  struct Ordered {  // braces evaluate from left to right
    Ordered(void (*function)(Parameters...), const Parameters&... values) { function(values...); }
  };
  Ordered{kernel, *static_cast<Parameters*>(*arguments++)...};
}

template <auto Kernel> void entry(void** arguments) { call_with(Kernel, arguments); }

}  // namespace kernloom::sim
