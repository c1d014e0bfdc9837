// The host model of ptx/arithmetic.cuh. What the GPU approximates is computed in full here.
#pragma once
#include <kernloom/minifloat.h>
#include <kernloom/ptx/threads.cuh>
#include <math.h>

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

// By Newton's method. Near 1 it solves for erfc, whose logarithm is close to a parabola.
inline double erfinv(double y) {
  const double size = fabs(y);
  if (!(size < 1)) return size == 1 ? y * HUGE_VAL : NAN;
  double x = size < 0.5 ? size : sqrt(-log(1 - size));
  for (int step = 0; step < 6; ++step) {
    const double slope = M_2_SQRTPI * exp(-x * x);
    x += size < 0.5 ? (size - erf(x)) / slope : log(erfc(x) / (1 - size)) * erfc(x) / slope;
  }
  return copysign(x, y);
}
inline float erfinvf(float y) { return float(erfinv(y)); }

namespace kernloom::ptx {

inline u32 pack_bf16(f32 low, f32 high) { return Bf16Format::encode(low) | Bf16Format::encode(high) << 16; }
inline u32 pack_f16(f32 low, f32 high) { return F16Format::encode(low) | F16Format::encode(high) << 16; }
inline u32 pack_e4m3(f32 low, f32 high) { return E4m3Format::encode(low) | E4m3Format::encode(high) << 8; }
inline u32 pack_e5m2(f32 low, f32 high) { return E5m2Format::encode(low) | E5m2Format::encode(high) << 8; }
inline u32 tf32_operand(u32 bits) { return Tf32Format::encode(bit_cast<f32>(bits)) << 13; }
inline f32 widen_f16(u16 bits) { return F16Format::decode(bits); }
inline f32 widen_e4m3(u8 bits) { return E4m3Format::decode(bits); }
inline u32 e4m3_pair_as_f16(u16 pair) { return pack_f16(widen_e4m3(u8(pair)), widen_e4m3(u8(pair >> 8))); }

inline f32 exp2(f32 x) { return exp2f(x); }
inline f32 log2(f32 x) { return log2f(x); }
inline f32 reciprocal(f32 x) { return 1 / x; }
inline f32 sqrt(f32 x) { return sqrtf(x); }
inline f32 tanh(f32 x) { return tanhf(x); }
inline f32 divide(f32 a, f32 b) { return a / b; }
inline f32 max_or_nan(f32 a, f32 b) { return a > b || a != a ? a : b; }
inline f32 min_or_nan(f32 a, f32 b) { return a < b || a != a ? a : b; }
inline f32 subtract_rounded(f32 a, f32 b) { return a - b; }
inline f64 subtract_rounded(f64 a, f64 b) { return a - b; }
inline f32 select(bool condition, f32 a, f32 b) { return condition ? a : b; }
inline u32 mask_and_flip(u32 word, u32 mask, u32 flips) { return (word & mask) ^ flips; }

inline u32 pick_bytes(u32 low, u32 high, u32 picks) {
  u32 picked = 0;
  for (int i = 0; i < 4; ++i) picked |= u32((u64(high) << 32 | low) >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
  return picked;
}

inline u32 high_half_twice(u32 word) { return (word >> 16) * 0x10001; }

template <bool Bf16> u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  using Format = Choose<Bf16, Bf16Format, F16Format>;
  const auto half = [&](int at) { return Format::encode(fmaf(Format::decode(u16(a >> at)), Format::decode(u16(b >> at)), Format::decode(u16(c >> at)))); };
  return half(0) | half(16) << 16;
}

inline bool is_less_below_2_62(u64 a, u64 b) { return bit_cast<f64>(a) < bit_cast<f64>(b); }
inline int lowest_bit(u32 bits) { return __builtin_ctz(bits); }
inline int popcount(u64 bits) { return __builtin_popcountll(bits); }
inline u64 multiply_high(u64 a, u64 b) { return u64(u128(a) * b >> 64); }

}  // namespace kernloom::ptx
