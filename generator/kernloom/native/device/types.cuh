// Element types, conversions between them, and the one vector type.
#pragma once
#include <kernloom/ptx/arithmetic.cuh>

namespace kernloom {

// The narrow floats convert to f32 by themselves, and from it when asked.
#define KL_NARROW_FLOAT(Name, Bits, packed, widened)                     \
  struct Name {                                                          \
    Bits bits;                                                           \
    Name() = default;                                                    \
    KL_DEVICE explicit Name(f32 value) : bits(Bits(pack(value, 0))) {}   \
    KL_DEVICE operator f32() const { return widened; }                   \
    static KL_DEVICE u32 pack(f32 low, f32 high) { return packed; }      \
  };
KL_NARROW_FLOAT(bf16, u16, ptx::pack_bf16(low, high), bit_cast<f32>(u32(bits) << 16))
KL_NARROW_FLOAT(f16, u16, ptx::pack_f16(low, high), ptx::widen_f16(bits))
KL_NARROW_FLOAT(e4m3, u8, ptx::pack_e4m3(low, high), ptx::widen_e4m3(bits))
KL_NARROW_FLOAT(e5m2, u8, ptx::pack_e5m2(low, high), ptx::widen_f16(u16(bits << 8)))
KL_NARROW_FLOAT(e2m1, u8, E2m1Format::encode(low) | E2m1Format::encode(high) << 4, E2m1Format::decode(bits))
KL_NARROW_FLOAT(e8m0, u8, E8m0Format::encode(low) | E8m0Format::encode(high) << 8, E8m0Format::decode(bits))
#undef KL_NARROW_FLOAT

struct tf32 {
  f32 value;
  tf32() = default;
  KL_DEVICE explicit tf32(f32 exact) {
    const u32 bits = bit_cast<u32>(exact);
    value = exact != exact ? exact : bit_cast<f32>((bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu);
  }
  KL_DEVICE operator f32() const { return value; }
};

template <bool Signed> struct Nibble {
  u8 bits;
  Nibble() = default;
  KL_DEVICE explicit Nibble(i32 value) : bits(value & 15) {}
  KL_DEVICE operator i32() const { return Signed ? (bits ^ 8) - 8 : bits; }
};
using i4 = Nibble<true>;
using u4 = Nibble<false>;

template <class T> constexpr bool is_packed = same_type<T, i4> || same_type<T, u4> || same_type<T, e2m1>;
template <class T> constexpr int bits_of = is_packed<T> ? 4 : 8 * sizeof(T);
template <class T>
constexpr bool is_narrow_float =
    same_type<T, bf16> || same_type<T, f16> || same_type<T, e4m3> || same_type<T, e5m2> || same_type<T, e2m1> || same_type<T, e8m0>;

// The type that a value has once it is read.
template <class T>
using Computed = Choose<is_narrow_float<T> || same_type<T, tf32>, f32, Choose<sizeof(T) < 4 && !same_type<T, bool>, i32, T>>;

template <class T> constexpr bool is_signed_integer = same_type<T, i4> || same_type<T, i8> || same_type<T, i16> ||
                                                      same_type<T, i32> || same_type<T, i64> || same_type<T, i128>;

template <class T> KL_DEVICE constexpr Computed<T> highest() {
  if constexpr (is_real<T>) return T(__builtin_huge_val());
  else return Computed<T>(~u128(0) >> (128 - bits_of<T> + is_signed_integer<T>));
}

template <class T> KL_DEVICE constexpr Computed<T> lowest() {
  if constexpr (is_real<T>) return -highest<T>();
  else if constexpr (is_signed_integer<T>) return -highest<T>() - 1;
  else return 0;
}

// An f32 that rounds to any narrower float as the original does: an inexact f64 keeps its last bit set.
template <class From> KL_DEVICE f32 before_narrowing(From value) {
  const f32 nearest = f32(value);
  if constexpr (same_type<From, f64>) {
    if (f64(nearest) != value && value == value) {
      return bit_cast<f32>((bit_cast<u32>(nearest) - (::fabs(f64(nearest)) > ::fabs(value))) | 1);
    }
  }
  return nearest;
}

// The language's conversion: floats round to nearest even, floats to integers truncate and saturate, integers wrap.
template <class To, class From> KL_DEVICE To convert(From value) {
  if constexpr (same_type<To, bool>) {
    return value != From(0);
  } else if constexpr (is_narrow_float<To> || same_type<To, tf32>) {
    return To(before_narrowing(value));
  } else if constexpr (is_real<From> && !is_real<To>) {
    constexpr Computed<To> low = lowest<To>(), high = highest<To>();
    return To(value != value ? 0 : value <= From(low) ? low : value >= From(high) ? high : Computed<To>(value));
  } else {
    return To(Computed<To>(value));
  }
}

// A cast in `compute`: converts, and widens the result again.
template <class To, class From> KL_DEVICE Computed<To> cast(From value) { return Computed<To>(convert<To>(value)); }

// `value` is a From that was widened. Converting it back would lose the bits of a bf16's NaN, and e5m2's infinities.
template <class To, class From> KL_DEVICE Computed<To> bitcast(Computed<From> value) {
  if constexpr (same_type<From, bf16>) return Computed<To>(bit_cast<To>(u16(bit_cast<u32>(value) >> 16)));
  else if constexpr (same_type<From, e5m2>) return Computed<To>(bit_cast<To>(u8(f16(value).bits >> 8)));
  else return Computed<To>(bit_cast<To>(From(value)));
}

// N elements that move as one aligned access of up to 16 bytes.
template <class T, int N> struct alignas((N * bits_of<T> + 7) / 8) Vector {
  static constexpr int bits = bits_of<T>, bytes = (N * bits + 7) / 8;
  static_assert(bytes <= 16 && (N & (N - 1)) == 0, "a vector is a power of two of elements, in at most 16 bytes");
  using Word = Unsigned<bits >= 32 ? sizeof(T) : bytes >= 4 ? 4 : bytes>;
  static constexpr int per_word = 8 * sizeof(Word) / bits;
  Word words[bytes / sizeof(Word)];

  KL_DEVICE Computed<T> operator[](int i) const {
    const auto element = Unsigned<sizeof(T)>(words[i / per_word] >> (i % per_word * bits));
    if constexpr (same_type<T, bool>) return element != 0;
    else return Computed<T>(bit_cast<T>(Unsigned<sizeof(T)>(is_packed<T> ? element & 15 : element)));
  }

  template <class From> static KL_DEVICE Vector of(const From (&values)[N]) {
    Vector vector{};
    if constexpr (is_narrow_float<T> && N > 1) {
      KL_UNROLL for (int i = 0; i < N; i += 2) {
        const u32 pair = T::pack(before_narrowing(values[i]), before_narrowing(values[i + 1]));
        vector.words[i / per_word] |= Word(pair << (i % per_word * bits));
      }
    } else {
      KL_UNROLL for (int i = 0; i < N; ++i) {
        vector.words[i / per_word] |= Word(Word(bit_cast<Unsigned<sizeof(T)>>(convert<T>(values[i]))) << (i % per_word * bits));
      }
    }
    return vector;
  }
};

// Element i of vectors that lie side by side.
template <class T, int N, class... Later> KL_DEVICE Computed<T> pick(int i, const Vector<T, N>& first, const Later&... later) {
  if constexpr (sizeof...(later) == 0) return first[i % N];
  else return i < N ? first[i % N] : pick(i - N, later...);
}

}  // namespace kernloom
