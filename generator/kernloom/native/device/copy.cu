// Copies between any two layouts. It serves operands that TMA or a vector load cannot address as they lie.
#include <kernloom/ptx/memory.cuh>
#include <kernloom/types.cuh>

namespace kernloom {

// Axis 0 is the destination's fastest. If the source's is axis 1, the tile turns in shared memory.
template <class T> KL_DEVICE void copy_tiles(const CopyJob& job) {
  constexpr int side = CopyJob::tile, pitch = side + (sizeof(T) < 4 ? 4 / sizeof(T) : 1), rows = CopyJob::threads / side;
  const bool turns = job.from_stride[1] < job.from_stride[0];
  const int x = threadIdx.x % side, first_y = threadIdx.x / side;
  for (i64 tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
    u8* to = job.to;
    const u8* from = job.from;
    i64 rest = tile, left[2];
    KL_UNROLL for (int axis = 0; axis < 8; ++axis) {
      if (axis >= job.rank) break;
      const i64 step = axis < 2 ? side : 1, count = ceil_div(job.shape[axis], step), at = rest % count * step;
      rest /= count;
      to += at * job.to_stride[axis];
      from += at * job.from_stride[axis];
      if (axis < 2) left[axis] = job.shape[axis] - at;
    }
    KL_UNROLL for (int y = first_y; y < first_y + side; y += rows) {
      const int i = turns ? y : x, j = turns ? x : y;
      if (i < left[0] && j < left[1]) {
        const T element = load_global<T>(from + i * job.from_stride[0] + j * job.from_stride[1]);
        store_shared(shared_base() + (j * pitch + i) * sizeof(T), element);
      }
    }
    sync_block();
    KL_UNROLL for (int y = first_y; y < first_y + side; y += rows) {
      if (x < left[0] && y < left[1]) {
        store_global(to + x * job.to_stride[0] + y * job.to_stride[1], load_shared<T>(shared_base() + (y * pitch + x) * sizeof(T)));
      }
    }
    sync_block();
  }
}

// 16 bytes from any address. It reads the whole words that hold them.
KL_DEVICE Vector<u32, 4> load_misaligned(const u8* from) {
  const u32 shift = reinterpret_cast<uintptr_t>(from) % 4;
  u32 words[5];
  KL_UNROLL for (int i = 0; i < 5; ++i) words[i] = load_global<u32>(from - shift + 4 * i);
  Vector<u32, 4> bytes;
  KL_UNROLL for (int i = 0; i < 4; ++i) bytes.words[i] = ptx::pick_bytes(words[i], words[i + 1], 0x3210 + 0x1111 * shift);
  return bytes;
}

// A warp takes a piece. It stores aligned vectors, and the ends of a row byte by byte, so that it reads nothing outside it.
KL_DEVICE void copy_pieces(const CopyJob& job) {
  constexpr int warps = CopyJob::threads / 32, vectors = CopyJob::piece_bytes / 512;
  const i64 row_bytes = job.shape[0] * job.element_bytes, pieces = ceil_div<i64>(row_bytes, CopyJob::piece_bytes);
  const int lane = threadIdx.x % 32;
  for (i64 item = i64(blockIdx.x) * warps + threadIdx.x / 32; item < job.tiles; item += i64(gridDim.x) * warps) {
    u8* to = job.to;
    const u8* from = job.from;
    i64 rest = item / pieces;
    const i64 piece = item - rest * pieces;
    KL_ROLLED for (int axis = 1; axis < job.rank; ++axis) {
      const i64 later = axis == job.rank - 1 ? 0 : rest / job.shape[axis], at = rest - later * job.shape[axis];
      to += at * job.to_stride[axis], from += at * job.from_stride[axis], rest = later;
    }
    const int head = 4 + -(reinterpret_cast<uintptr_t>(to) + 4) % 16;
    const i64 end = head + (row_bytes - 4 - head) / 16 * 16, start = head + piece * CopyJob::piece_bytes + 16 * lane;
    Vector<u32, 4> held[vectors];
    KL_UNROLL for (int i = 0; i < vectors; ++i) {
      if (start + 512 * i < end) held[i] = load_misaligned(from + start + 512 * i);
    }
    if (piece == 0 && lane < head) store_global(to + lane, load_global<u8>(from + lane));
    if (piece == pieces - 1 && end + lane < row_bytes) store_global(to + end + lane, load_global<u8>(from + end + lane));
    KL_UNROLL for (int i = 0; i < vectors; ++i) {
      if (start + 512 * i < end) store_global(to + start + 512 * i, held[i]);
    }
  }
}

KL_KERNEL(CopyJob::threads) kernloom_copy(KL_GRID_CONSTANT CopyJob job) {
  wait_for_previous_kernel();
  if (job.in_pieces) return copy_pieces(job);
  switch (job.element_bytes) {
    case 1: return copy_tiles<u8>(job);
    case 2: return copy_tiles<u16>(job);
    case 4: return copy_tiles<u32>(job);
    default: return copy_tiles<u64>(job);
  }
}

}  // namespace kernloom
