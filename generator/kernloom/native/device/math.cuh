// The language's built-ins. Those that launchers need too are in base.h.
#pragma once
#include <kernloom/random.cuh>
#include <kernloom/types.cuh>

namespace kernloom {

constexpr f32 infinity = __builtin_huge_valf(), log2_e = 1.44269504f, ln_2 = 0.693147181f;

namespace integer {

template <class T> KL_DEVICE T sign(T x) { return x > 0 ? 1 : x == 0 ? 0 : T(-1); }

template <class T> KL_DEVICE i32 popcount(T x) {
  if constexpr (sizeof(T) > 8) return popcount(u64(x)) + popcount(u64(x >> 64));
  else return ptx::popcount(Unsigned<sizeof(T)>(x));
}

}  // namespace integer

namespace real {

#define KL_LIBRARY_FUNCTION(name, library_name)                 \
  KL_DEVICE f32 name(f32 x) { return ::library_name##f(x); }    \
  KL_DEVICE f64 name(f64 x) { return ::library_name(x); }
KL_LIBRARY_FUNCTION(exp, exp)
KL_LIBRARY_FUNCTION(exp2, exp2)
KL_LIBRARY_FUNCTION(expm1, expm1)
KL_LIBRARY_FUNCTION(log, log)
KL_LIBRARY_FUNCTION(log2, log2)
KL_LIBRARY_FUNCTION(log1p, log1p)
KL_LIBRARY_FUNCTION(sqrt, sqrt)
KL_LIBRARY_FUNCTION(rsqrt, rsqrt)
KL_LIBRARY_FUNCTION(sin, sin)
KL_LIBRARY_FUNCTION(cos, cos)
KL_LIBRARY_FUNCTION(tanh, tanh)
KL_LIBRARY_FUNCTION(erf, erf)
KL_LIBRARY_FUNCTION(erfc, erfc)
KL_LIBRARY_FUNCTION(erfinv, erfinv)
KL_LIBRARY_FUNCTION(abs, fabs)
KL_LIBRARY_FUNCTION(floor, floor)
KL_LIBRARY_FUNCTION(ceil, ceil)
KL_LIBRARY_FUNCTION(round, rint)
#undef KL_LIBRARY_FUNCTION

KL_DEVICE f32 subtract(f32 a, f32 b) { return ptx::subtract_rounded(a, b); }
KL_DEVICE f64 subtract(f64 a, f64 b) { return ptx::subtract_rounded(a, b); }
KL_DEVICE f32 power(f32 a, f32 b) { return ::powf(a, b); }
KL_DEVICE f64 power(f64 a, f64 b) { return ::pow(a, b); }
KL_DEVICE f32 atan2(f32 y, f32 x) { return ::atan2f(y, x); }
KL_DEVICE f64 atan2(f64 y, f64 x) { return ::atan2(y, x); }
KL_DEVICE f32 truncated_remainder(f32 a, f32 b) { return ::fmodf(a, b); }
KL_DEVICE f64 truncated_remainder(f64 a, f64 b) { return ::fmod(a, b); }
KL_DEVICE f32 max(f32 a, f32 b) { return ptx::max_or_nan(a, b); }
KL_DEVICE f32 min(f32 a, f32 b) { return ptx::min_or_nan(a, b); }
KL_DEVICE f64 max(f64 a, f64 b) { return a > b || a != a ? a : b; }
KL_DEVICE f64 min(f64 a, f64 b) { return a < b || a != a ? a : b; }

template <class T> KL_DEVICE bool isnan(T x) { return x != x; }
template <class T> KL_DEVICE bool isinf(T x) { return abs(x) == T(infinity); }
template <class T> KL_DEVICE T sign(T x) { return x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x; }
template <class T> KL_DEVICE T clamp(T x, T low, T high) { return min(max(x, low), high); }
template <class T> KL_DEVICE T relu(T x) { return max(x, T(0)); }
// An exact division has a branch, which later loads would wait behind. The quarters keep the smallest results from becoming zero.
KL_DEVICE f32 sigmoid(f32 x) { return 0.25f * ptx::reciprocal(0.25f + 0.25f * exp(-x)); }
KL_DEVICE f64 sigmoid(f64 x) { return 1 / (1 + exp(-x)); }
template <class T> KL_DEVICE T silu(T x) { return x * sigmoid(x); }
template <class T> KL_DEVICE T gelu(T x) { return T(0.5) * x * erfc(x * T(-0.70710678118654752)); }
template <class T> KL_DEVICE T gelu_tanh(T x) { return x * sigmoid(T(1.5957691216057308) * x * (1 + T(0.044715) * x * x)); }
template <class T> KL_DEVICE T softplus(T x) { return relu(x) + log1p(exp(-abs(x))); }

template <class T> KL_DEVICE T modulo(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return b == 0 ? 0 : rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T> KL_DEVICE T floor_divide(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return b == 0 ? 0 : round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
}

// exp(x - top), where top is the largest x of a row. An infinite top would make it NaN.
KL_DEVICE f32 exp_below(f32 x, f32 top) { return ptx::exp2(subtract(x, abs(top) == infinity ? 0 : top) * log2_e); }
KL_DEVICE f64 exp_below(f64 x, f64 top) { return exp(subtract(x, abs(top) == infinity ? 0 : top)); }
template <class T> KL_DEVICE T inverse_or_zero(T x) { return x == 0 ? 0 : 1 / x; }
template <class T> KL_DEVICE T log_total(T top, T total) { return top + log(total); }

}  // namespace real

// For results stored in 16 bits or fewer. Each is within 2^-16 of the exact value, relatively.
namespace fast {

KL_DEVICE f32 reciprocal(f32 x) { return ptx::divide(1, x); }
KL_DEVICE f32 sqrt(f32 x) { return ptx::sqrt(x); }
KL_DEVICE f32 exp2(f32 x) { return ptx::exp2(x); }
KL_DEVICE f32 exp(f32 x) { return ptx::exp2(x * log2_e); }
KL_DEVICE f32 sigmoid(f32 x) { return ptx::reciprocal(1 + exp(-x)); }
KL_DEVICE f32 silu(f32 x) { return x * sigmoid(x); }
KL_DEVICE f32 gelu_tanh(f32 x) { return x * ptx::reciprocal(1 + ptx::exp2(x * (-2.3022082f - 0.10294324f * x * x))); }

// Near zero the quotient would cancel, so the series takes over.
KL_DEVICE f32 tanh(f32 x) {
  const f32 square = x * x, series = x + x * square * (-1.f / 3 + square * (2.f / 15));
  return square < 0.04f ? series : 1 - 2 * ptx::reciprocal(1 + ptx::exp2(x * (2 * log2_e)));
}

KL_DEVICE f32 expm1(f32 x) {
  const f32 series = x + x * x * (0.5f + x * (1.f / 6 + x * (1.f / 24)));
  return real::abs(x) < 0.125f ? series : exp(x) - 1;
}

// From the constant term up.
KL_DEVICE f32 polynomial(f32, f32 last) { return last; }
template <class... Rest> KL_DEVICE f32 polynomial(f32 x, f32 first, f32 second, Rest... rest) { return first + x * polynomial(x, second, rest...); }

// The polynomial is log1p(small) / small, fitted to a relative 1.3e-6.
KL_DEVICE f32 softplus(f32 x) {
  const f32 small = exp(-real::abs(x));
  return real::relu(x) + small * polynomial(small, 0.999998733f, -0.499869699f, 0.331094777f, -0.235039411f, 0.149224936f, -0.0664024246f, 0.0141411477f);
}

// The polynomial makes `tail` the normal distribution's beyond |x|, fitted to a relative 8e-7.
KL_DEVICE f32 gelu(f32 x) {
  const f32 t = ptx::reciprocal(1 + 0.36f * real::abs(x)), bell = ptx::exp2(x * x * (-0.5f * log2_e));
  const f32 tail = t * bell * polynomial(t, 0.143717431f, 0.141710728f, 0.14005711f, 0.0256246931f, 0.182296317f, -0.18075071f, 0.0473442917f);
  return x * (x < 0 ? tail : 1 - tail);
}

}  // namespace fast

}  // namespace kernloom
