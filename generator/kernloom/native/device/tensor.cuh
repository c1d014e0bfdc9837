// Reading and writing tensors by their subscripts.
#pragma once
#include <kernloom/math.cuh>
#include <kernloom/ptx/memory.cuh>

namespace kernloom {

// Takes the last digit off a flat index, in the base that the divider divides by.
KL_DEVICE i64 take_digit(i64& flat, const Divider& base) {
  const i64 rest = i64((ptx::multiply_high(flat, base.multiplier) + u64(flat)) >> base.shift);
  const i64 digit = flat - rest * base.divisor;
  flat = rest;
  return digit;
}

KL_DEVICE i64 take_digit(i64& flat, u64 base) {
  const i64 digit = i64(u64(flat) % base);
  flat = i64(u64(flat) / base);
  return digit;
}

KL_DEVICE u32 quotient(u32 value, SmallDivider by) { return (u32(u64(value) * by.multiplier >> 32) + value) >> by.shift; }

// The language's division, by a size for which the launcher has made a divider.
namespace prepared {

KL_DEVICE i64 floor_divide(i64 a, const SizeDivider& by) {
  const i64 sign = a >> 63;
  i64 rest = a ^ sign;
  take_digit(rest, by.wide);
  return by.exists ? rest ^ sign : 0;
}

KL_DEVICE i64 modulo(i64 a, const SizeDivider& by) {
  return by.exists ? integer::subtract(a, integer::multiply(floor_divide(a, by), by.wide.divisor)) : 0;
}

// The same below 2^31.
KL_DEVICE i64 floor_divide(u32 a, const SizeDivider& by) { return i32(quotient(a, by.narrow) & by.exists); }
KL_DEVICE i64 modulo(u32 a, const SizeDivider& by) { return i32((a - quotient(a, by.narrow) * by.narrow.divisor) & by.exists); }

}  // namespace prepared

// A subscript that goes up by `step` from one of a thread's elements to the next.
struct Moving {
  i32 first, step, lane;

  KL_DEVICE i64 value() const { return first + lane * step; }
  KL_DEVICE Moving operator+(i32 distance) const { return {first + distance, step, lane}; }
};

KL_DEVICE Moving moving(i64 subscript) { return {i32(subscript), 0, 0}; }
KL_DEVICE Moving moving(Moving subscript) { return subscript; }
KL_DEVICE i64 whole(i64 subscript) { return subscript; }
KL_DEVICE i64 whole(Moving subscript) { return subscript.value(); }

// Where an element, or a vector, is to be written. Nothing is written to a place that is not valid.
template <class T> struct Place {
  T* address;
  int shift;  // of a packed element within its byte
  bool valid;

  template <class From, int N> KL_DEVICE void store(const From (&values)[N]) const {
    if (!valid) return;
    if constexpr (is_packed<T> && N == 1) change([&](Computed<T>) { return values[0]; });
    else store_global(address, Vector<T, N>::of(values));
  }

  // Adds atomically, rounding each sum to T.
  template <class From, int N> KL_DEVICE void add(const From (&values)[N]) const {
    if (!valid) return;
    if constexpr (same_type<T, f32> && same_type<From, f32> && N == 4) {
      atomic_add_four(address, values);
    } else {
      KL_UNROLL for (int i = 0; i < N; ++i) {
        const Place element{address + (is_packed<T> ? i / 2 : i), shift + (is_packed<T> ? i % 2 * 4 : 0), true};
        if constexpr (same_type<T, From> && sizeof(T) >= 4) atomic_add(element.address, values[i]);
        else if constexpr (is_real<From>) element.change([&](Computed<T> old) { return From(old) + values[i]; });
        else element.change([&](Computed<T> old) { return integer::add(From(old), values[i]); });
      }
    }
  }

  // The same, for a place that is unlikely to be in L2: atomics that miss it are a fifth slower than loads that do.
  KL_DEVICE void fetch_and_then_add(const f32 (&values)[4]) const {
    if (!valid) return;
    const f32 old = load_from_l2(address);
    // Using the old value makes the atomic wait for it, and changes nothing: a NaN stays one whatever is added.
    add({old != old ? old : values[0], values[1], values[2], values[3]});
  }

  // Other threads may own the rest of the word.
  template <class Change> KL_DEVICE void change(Change new_value) const {
    using Word = Unsigned<sizeof(T) == 8 ? 8 : 4>;
    using One = Vector<T, 1>;
    const int at = int(reinterpret_cast<uintptr_t>(address) % sizeof(Word)) * 8 + shift;
    const Word mask = ~Word(0) >> (8 * sizeof(Word) - bits_of<T>) << at;
    atomic_change<Word>(address, [&](Word word) {
      const decltype(new_value(Computed<T>())) value[] = {new_value(One{{typename One::Word(word >> at)}}[0])};
      return (word & ~mask) | Word(One::of(value).words[0]) << at;
    });
  }
};

// Stores two elements, with one access if they happen to be an aligned pair.
template <class T, class From> KL_DEVICE void store_two(Place<T> first, Place<T> second, const From (&values)[2]) {
  if (first.valid == second.valid && second.address == first.address + 1 && reinterpret_cast<uintptr_t>(first.address) % (2 * sizeof(T)) == 0) {
    return first.store(values);
  }
  const From low[] = {values[0]}, high[] = {values[1]};
  first.store(low);
  second.store(high);
}

// The same for an addition.
KL_DEVICE void add_two(Place<f32> first, Place<f32> second, const f32 (&values)[2]) {
  if (first.valid && second.valid && second.address == first.address + 1 && reinterpret_cast<uintptr_t>(first.address) % 8 == 0) {
    return atomic_add_two(first.address, values);
  }
  if (first.valid) atomic_add(first.address, values[0]);
  if (second.valid) atomic_add(second.address, values[1]);
}

template <class T, int Rank> struct Tensor {
  T* data;
  i64 shape[Rank ? Rank : 1];
  i64 stride[Rank ? Rank : 1];

  template <class... Index> KL_DEVICE bool contains(Index... subscripts) const {
    static_assert(sizeof...(Index) == Rank, "a tensor takes one subscript for each axis");
    [[maybe_unused]] int axis = 0;
    bool inside = true;
    ((inside &= u64(i64(subscripts)) < u64(shape[axis++])), ...);
    return inside;
  }

  // A vector of N > 1 lies along the last axis, whose stride must then be 1.
  template <int N = 1, class... Index> KL_DEVICE Place<T> place(bool valid, Index... subscripts) const {
    static_assert(sizeof...(Index) == Rank, "a tensor takes one subscript for each axis");
    const i64 at[] = {0, i64(subscripts)...};
    u64 offset = 0;  // unsigned, since the subscripts of a place that is not valid may overflow
    KL_UNROLL for (int axis = 0; axis < Rank - 1; ++axis) offset += u64(at[axis + 1]) * stride[axis];
    offset += u64(at[Rank] >> is_packed<T>) * (N > 1 ? 1 : stride[Rank ? Rank - 1 : 0]);
    return {data + offset, is_packed<T> && N == 1 ? int(at[Rank] & 1) * 4 : 0, valid};
  }

  template <int N = 1, class... Index> KL_DEVICE Place<T> place_if_inside(bool valid, Index... subscripts) const {
    return place<N>(valid & contains(subscripts...), subscripts...);
  }

  // For a tensor that spans under 2^31 elements, and subscripts that fit an i32. With `Dense`, its last stride is 1.
  template <bool Dense, bool Guards, class... Index> KL_DEVICE Place<T> near(bool valid, Index... subscripts) const {
    const Moving at[] = {moving(subscripts)...};
    u32 offset = 0, step = 0, lane = 0;
    KL_UNROLL for (int axis = 0; axis < Rank; ++axis) {
      if (Guards) valid &= u32(at[axis].value()) < u32(shape[axis]);
      if (Dense && axis == Rank - 1) continue;
      offset += u32(at[axis].first) * u32(stride[axis]), step += u32(at[axis].step) * u32(stride[axis]), lane |= at[axis].lane;
    }
    const i64 last[] = {whole(subscripts)...};
    return {data + (offset + lane * step) + (Dense ? last[Rank - 1] : 0), 0, valid};
  }

  template <bool Dense, bool Guards, class... Index> KL_DEVICE Computed<T> at_near(Index... subscripts) const {
    return load<1>(near<Dense, Guards>(true, subscripts...))[0];
  }

  template <int N, class... Index> KL_DEVICE Vector<T, N> vector(Index... subscripts) const {
    return load<N>(place<N>(true, subscripts...));
  }

  template <int N, class... Index> KL_DEVICE Vector<T, N> vector_or_zero(Index... subscripts) const {
    return load<N>(place_if_inside<N>(true, subscripts...));
  }

  template <class... Index> KL_DEVICE Computed<T> at(Index... subscripts) const { return vector<1>(subscripts...)[0]; }

  template <class... Index> KL_DEVICE Computed<T> at_or_zero(Index... subscripts) const {
    return vector_or_zero<1>(subscripts...)[0];
  }

  // The element itself, for hand-written bodies.
  template <class... Index> KL_DEVICE T& operator()(Index... subscripts) const {
    static_assert(!is_packed<T>, "a packed element has no address: use at() and place()");
    return checked(place(true, subscripts...).address);
  }

  // Whether `count` elements can move at once, from any multiple of `count` on the last axis.
  KL_DEVICE bool takes_vectors(int count) const {
    u64 offsets = reinterpret_cast<uintptr_t>(data);
    KL_UNROLL for (int axis = 0; axis < Rank - 1; ++axis) offsets |= stride[axis] * sizeof(T);
    return stride[Rank - 1] == 1 && offsets % (count * bits_of<T> / 8) == 0;
  }

  KL_DEVICE bool outgrows_l2() const {
    i64 bytes = sizeof(T);
    KL_UNROLL for (int axis = 0; axis < Rank; ++axis) bytes *= shape[axis];
    return bytes > 32 << 20;
  }

  // How many entries of this ascending tensor are at most `position`.
  KL_DEVICE i64 segment(i64 position) const {
    i64 low = 0, high = shape[0];
    while (low < high) {
      const i64 middle = (low + high) >> 1;
      if (i64(at(middle)) <= position) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  template <int N> static KL_DEVICE Vector<T, N> load(const Place<T>& from) {
    Vector<T, N> loaded{};
    if (from.valid) loaded = load_global<Vector<T, N>>(from.address);
    if constexpr (is_packed<T> && N == 1) loaded.words[0] >>= from.shift;
    return loaded;
  }
};

}  // namespace kernloom
