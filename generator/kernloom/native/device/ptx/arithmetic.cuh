// Conversions and approximations that are one instruction.
#pragma once
#include <kernloom/minifloat.h>
#include <kernloom/ptx/threads.cuh>

namespace kernloom::ptx {

// Each of these packs two values, with the first in the low half.
KL_DEVICE u32 pack_bf16(f32 low, f32 high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

KL_DEVICE u32 pack_f16(f32 low, f32 high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

KL_DEVICE f32 widen_f16(u16 bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

KL_DEVICE u32 pack_e4m3(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 890
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return E4m3Format::encode(low) | E4m3Format::encode(high) << 8;
#endif
}

KL_DEVICE u32 pack_e5m2(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 890
  u16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return E5m2Format::encode(low) | E5m2Format::encode(high) << 8;
#endif
}

KL_DEVICE f32 widen_e4m3(u8 bits) {
#if __CUDA_ARCH__ >= 890
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(u16(bits)));
  return widen_f16(u16(halves));
#else
  return E4m3Format::decode(bits);
#endif
}

KL_DEVICE u32 e4m3_pair_as_f16(u16 pair) {
#if __CUDA_ARCH__ >= 890
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return halves;
#else
  return pack_f16(widen_e4m3(u8(pair)), widen_e4m3(u8(pair >> 8)));
#endif
}

// Rounds an f32 for an MMA, which ignores the low 13 bits.
KL_DEVICE u32 tf32_operand(u32 bits) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(bit_cast<f32>(bits)));
  return bits;
#else
  return bit_cast<f32>(bits) != bit_cast<f32>(bits) ? ~0u : bits + 0xfff + (bits >> 13 & 1);
#endif
}

#define KL_UNARY(name, instruction)                 \
  KL_DEVICE f32 name(f32 x) {                       \
    asm(instruction " %0, %0;" : "+f"(x));          \
    return x;                                       \
  }
#define KL_BINARY(name, instruction)                \
  KL_DEVICE f32 name(f32 a, f32 b) {                \
    asm(instruction " %0, %0, %1;" : "+f"(a) : "f"(b)); \
    return a;                                       \
  }
KL_UNARY(exp2, "ex2.approx.ftz.f32")
KL_UNARY(log2, "lg2.approx.f32")
KL_UNARY(reciprocal, "rcp.approx.ftz.f32")
KL_UNARY(sqrt, "sqrt.approx.f32")
KL_UNARY(tanh, "tanh.approx.f32")
KL_BINARY(divide, "div.full.f32")
KL_BINARY(max_or_nan, "max.NaN.f32")
KL_BINARY(min_or_nan, "min.NaN.f32")
#undef KL_UNARY
#undef KL_BINARY

// Never fused with a multiplication before it, so that equal values cancel however large they are.
KL_DEVICE f32 subtract_rounded(f32 a, f32 b) { return __fsub_rn(a, b); }
KL_DEVICE f64 subtract_rounded(f64 a, f64 b) { return __dsub_rn(a, b); }

// The compiler cannot make a branch of it.
KL_DEVICE f32 select(bool condition, f32 a, f32 b) {
  asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; selp.f32 %0, %0, %1, p; }" : "+f"(a) : "f"(b), "r"(u32(condition)));
  return a;
}

// Each hexadecimal digit of `picks`, from the lowest, names one of the 8 bytes.
KL_DEVICE u32 pick_bytes(u32 low, u32 high, u32 picks) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(picks));
  return low;
}

// (word & mask) ^ flips. With two constants, the compiler would take two instructions.
KL_DEVICE u32 mask_and_flip(u32 word, u32 mask, u32 flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flips));
  return word;
}

// As an operand of arithmetic on pairs, it takes no instruction.
KL_DEVICE u32 high_half_twice(u32 word) {
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high}; }" : "+r"(word));
  return word;
}

// a * b + c, on pairs of bf16 or else f16, rounded once.
template <bool Bf16> KL_DEVICE u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  if constexpr (Bf16) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  else asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// Such integers are in the same order as f64s. Where those are fast, they take one instruction, on an idle pipe.
KL_DEVICE bool is_less_below_2_62(u64 a, u64 b) {
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
  return bit_cast<f64>(a) < bit_cast<f64>(b);
#else
  return a < b;
#endif
}

KL_DEVICE int lowest_bit(u32 bits) { return __ffs(bits) - 1; }
KL_DEVICE int popcount(u32 bits) { return __popc(bits); }
KL_DEVICE int popcount(u64 bits) { return __popcll(bits); }
KL_DEVICE u64 multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }

}  // namespace kernloom::ptx
