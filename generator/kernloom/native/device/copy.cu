// Copies between any two layouts. It serves operands that TMA or a vector load cannot address as they lie.
#include <kernloom/walk.cuh>

namespace kernloom {

// Calls `visit` with the offsets and the slots of the thread's elements, `Boxes::lanes` at a time.
template <int Rank, class Visit>
KL_DEVICE void each_batch(const CopyJob& job, const Stroke<Rank>& box, const Walk& walk, const i64* strides, Visit visit) {
  KL_ROLLED for (u32 flat = threadIdx.x; flat < walk.count; flat += blockDim.x) {
    const BoxStroke<Rank> stroke(job.boxes, box, walk, flat);
    u32 start = 0, step = 0;
    KL_UNROLL for (int axis = 0; axis < Rank; ++axis) start += stroke.first[axis] * u32(strides[axis]), step += stroke.step[axis] * u32(strides[axis]);
    KL_ROLLED for (int first = 0; first <= stroke.last; first += Boxes::lanes) {
      u32 offsets[Boxes::lanes], slots[Boxes::lanes];
      KL_UNROLL for (int u = 0; u < Boxes::lanes; ++u) offsets[u] = start + smaller(first + u, stroke.last) * step, slots[u] = stroke.slot(first + u);
      visit(offsets, slots);
    }
  }
}

// Lanes past a stroke's end copy its last element again.
template <class T, int Rank> KL_DEVICE void copy_box(const CopyJob& job) {
  constexpr int slot_bytes = larger<int>(sizeof(T), 4);
  const auto box = box_of_block<Rank>(job.boxes);
  each_batch(job, box, job.read, job.from_stride, [&](const auto& offsets, const auto& slots) KL_LAMBDA {
    T held[Boxes::lanes];
    KL_UNROLL for (int u = 0; u < Boxes::lanes; ++u) held[u] = load_global<T>(reinterpret_cast<const T*>(job.from) + offsets[u]);
    KL_UNROLL for (int u = 0; u < Boxes::lanes; ++u) store_shared(shared_base() + slot_bytes * slots[u], held[u]);
  });
  sync_block();
  each_batch(job, box, job.write, job.to_stride, [&](const auto& offsets, const auto& slots) KL_LAMBDA {
    T held[Boxes::lanes];
    KL_UNROLL for (int u = 0; u < Boxes::lanes; ++u) held[u] = load_shared<T>(shared_base() + slot_bytes * slots[u]);
    KL_UNROLL for (int u = 0; u < Boxes::lanes; ++u) store_global(reinterpret_cast<T*>(job.to) + offsets[u], held[u]);
  });
}

template <class T> KL_DEVICE void copy_box(const CopyJob& job) {
  if (job.rank <= 3) copy_box<T, 3>(job);
  else copy_box<T, most_walked_indices>(job);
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
  for (i64 item = i64(blockIdx.x) * warps + threadIdx.x / 32; item < job.pieces; item += i64(gridDim.x) * warps) {
    u8* to = job.to;
    const u8* from = job.from;
    i64 rest = item / pieces;
    const i64 piece = item - rest * pieces;
    KL_ROLLED for (int axis = 1; axis < job.rank; ++axis) {
      const i64 later = axis == job.rank - 1 ? 0 : rest / job.shape[axis], at = rest - later * job.shape[axis];
      to += at * job.to_stride[axis] * job.element_bytes, from += at * job.from_stride[axis] * job.element_bytes, rest = later;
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

KL_KERNEL(CopyJob::threads, 4) kernloom_copy(KL_GRID_CONSTANT CopyJob job) {
  wait_for_previous_kernel();
  if (job.pieces) return copy_pieces(job);
  switch (job.element_bytes) {
    case 1: return copy_box<u8>(job);
    case 2: return copy_box<u16>(job);
    case 4: return copy_box<u32>(job);
    default: return copy_box<u64>(job);
  }
}

}  // namespace kernloom
