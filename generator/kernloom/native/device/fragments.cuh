// Operands of mma.sync, read from shared memory with ldmatrix.
#pragma once
#include <kernloom/pipeline.cuh>
#include <kernloom/types.cuh>

namespace kernloom {

// 16 lines of M or N by 32 bytes of K, from a tile of swizzled panels. For B, that is two operands of 8 columns.
template <class T, int Width, int PanelBytes, bool KMajor, bool IsA>
KL_DEVICE void load_fragment(u32 (&words)[4], u32 tile, int line, int step) {
  const int lane = lane_index();
  const auto address = [&](int row, int byte) KL_LAMBDA { return tile + byte / Width * PanelBytes + swizzle<Width>(row * Width + byte % Width); };
  if constexpr (KMajor || sizeof(T) == 2) {
    const int near = lane / 8 % 2, far = lane / 16, line_half = IsA ? near : far, k_half = IsA ? far : near;
    const int row = (KMajor ? line : 16 * step) + 8 * (KMajor ? line_half : k_half) + lane % 8;
    load_matrices<!KMajor>(words, address(row, KMajor ? 32 * step + 16 * k_half : 2 * line + 16 * line_half));
  } else {
    // ldmatrix transposes no words. Odd lanes read their later term first, and so use the other banks.
    const int odd = lane % 2;
    KL_UNROLL for (int half = 0; half < 2; ++half) {
      const int row = 8 * step + lane % 4, byte = 4 * (line + 8 * half + lane / 4);
      const u32 first = load_shared<u32>(address(row + 4 * odd, byte)), second = load_shared<u32>(address(row + 4 - 4 * odd, byte));
      words[IsA ? half : 2 * half] = odd ? second : first;
      words[IsA ? half + 2 : 2 * half + 1] = odd ? first : second;
    }
  }
  if constexpr (same_type<T, tf32>) {
    KL_UNROLL for (u32& word : words) word = ptx::tf32_operand(word);
  }
}

// Eight lanes copy a row of `Bytes`, or zeros, and fill it up to `Padded`. Both addresses are the lane's own.
template <int Bytes, int Padded> KL_DEVICE void copy_row(u32 to, const u8* from, bool exists) {
  KL_UNROLL for (int start = 0; start < Padded; start += 128) {
    const int byte = start + threadIdx.x % 8 * 16;
    if (start + 128 <= Padded || byte < Padded) copy_ahead_or_zeros(to + start, from + start, exists && (start + 128 <= Bytes || byte < Bytes));
  }
}

// Evenly spaced rows. A block keeps this in shared memory, since attention has no registers to spare.
struct alignas(16) StridedRows {
  const u8* zeroth;
  i32 end;

  template <int Rows, int Bytes, int Padded, int Pitch, int Warps> KL_DEVICE void copy(u32 to, i64 stride, i32 first) const {
    const u32 own = threadIdx.x / 8, byte = threadIdx.x % 8 * 16;
    const u8* from = zeroth + (first + own) * stride + byte;
    KL_UNROLL for (int r = 0; r < Rows; r += 4 * Warps, from += 4 * Warps * stride) {
      copy_row<Bytes, Padded>(to + (own + r) * Pitch + byte, from, r < end - i32(first + own));
    }
  }
};

// Fills a tile where `row_of(r)` gives a row's address, or null for zeros. One lane works out each address.
template <int Rows, int Bytes, int Padded, int Pitch, int Warps, class RowOf> KL_DEVICE void gather_rows(u32 to, RowOf row_of) {
  constexpr int per_warp = Rows / Warps, at_once = per_warp % 32 == 0 ? 32 : per_warp % 16 == 0 ? 16 : per_warp % 8 == 0 ? 8 : 4;
  const int lane = lane_index();
  KL_UNROLL for (int done = 0; done < per_warp; done += at_once) {
    const int first = threadIdx.x / 32 * per_warp + done;
    const void* own = row_of(first + lane % at_once);
    KL_UNROLL for (int r = 0; r < at_once; r += 4) {
      const u8* row = static_cast<const u8*>(shuffle(own, r + lane / 8));
      copy_row<Bytes, Padded>(to + (first + r + lane / 8) * Pitch + lane % 8 * 16, row + lane % 8 * 16, row);
    }
  }
}

// One warp's share of the rows, into a tile with a swizzle of 128 bytes.
template <class Tile, int Share, int Bytes, class RowOf> KL_DEVICE void gather_tile_rows(u32 tile, int warp, RowOf row_of) {
  const int lane = lane_index(), own_byte = lane % 8 * 16;
  const void* own = row_of(warp * Share + lane % Share);
  KL_UNROLL for (int r = 0; r < Share; r += 4) {
    const u8* row = static_cast<const u8*>(shuffle(own, r + lane / 8));
    const u32 to = tile + swizzle<128>((warp * Share + r + lane / 8) * 128 + own_byte);
    KL_UNROLL for (int start = 0; start < Bytes; start += 128) {
      copy_async_or_zeros(to + start / 128 * Tile::panel_bytes, row + start + own_byte, row && start + own_byte < Bytes);
    }
  }
}

KL_DEVICE u32 every_other_byte(u32 word, int first) { return ptx::pick_bytes(word, 0, 0x3120) >> 16 * first; }

// The two low bytes, as a pair of 16-bit floats.
template <class Wide, class Narrow> KL_DEVICE u32 widened(u32 bytes) {
  if constexpr (same_type<Narrow, e4m3>) {
    const u32 halves = ptx::e4m3_pair_as_f16(u16(bytes));
    return same_type<Wide, f16> ? halves : Wide::pack(ptx::widen_f16(u16(halves)), ptx::widen_f16(u16(halves >> 16)));
  } else if constexpr (same_type<Wide, f16>) {
    const u32 apart = ptx::pick_bytes(bytes, 0, 0x4140);
    if constexpr (same_type<Narrow, e5m2>) return apart << 8;
    // An integer goes into the fraction of 1024, which is then taken off.
    constexpr bool is_signed = is_signed_integer<Narrow>;
    return ptx::multiply_add_pairs<false>(apart ^ (is_signed ? 0x64806480 : 0x64006400), 0x3c003c00, is_signed ? 0xe480e480 : 0xe400e400);
  } else {
    return Wide::pack(f32(bit_cast<Narrow>(u8(bytes))), f32(bit_cast<Narrow>(u8(bytes >> 8))));
  }
}

}  // namespace kernloom
