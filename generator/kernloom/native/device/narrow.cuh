// From a tile of narrow data in shared memory to the registers that wgmma takes as its left operand.
#pragma once
#include <kernloom/pipeline.cuh>
#include <kernloom/tensor.cuh>

namespace kernloom {

// One of a thread's elements. The four lanes that share a line take `width` neighbours each of a run of terms.
// All fields are constants once the loops are unrolled.
struct FragmentPlace {
  int lines_down, run, width, neighbour;

  KL_DEVICE int within_run() const { return lane_index() % 4 * width + neighbour; }
  KL_DEVICE int term() const { return run + within_run(); }
};

// A thread's part of 16 lines by `Depth` terms.
template <class T, int Depth> struct Fragments {
  static constexpr int width = 4 / sizeof(T), count = Depth / (2 * width);
  u32 words[count];

  static KL_DEVICE FragmentPlace place(int word, int neighbour) { return {word % 2 * 8, word / 2 * 4 * width, width, neighbour}; }

  // Each of these takes so many terms from `first`.
  template <class Word> KL_DEVICE void fill_pairs(int first, int terms, const Word& word_at) {
    KL_UNROLL for (int i = 0; i < terms / (2 * width); ++i) {
      const int word = first / (2 * width) + i;
      words[word] = word_at(place(word, 0)).words[0];
    }
  }

  template <class Element> KL_DEVICE void fill(int first, int terms, const Element& element) {
    fill_pairs(first, terms, [&](FragmentPlace own) KL_LAMBDA {
      decltype(element(own)) values[width];
      KL_UNROLL for (; own.neighbour < width; ++own.neighbour) values[own.neighbour] = element(own);
      return Vector<T, width>::of(values);
    });
  }

  // Past the end of the sum the other operand is zero, but an expression of zeros need not be finite.
  KL_DEVICE void clear_from(int first, int terms, int end) {
    if (end >= first + terms) return;
    KL_UNROLL for (int i = 0; i < terms / (2 * width); ++i) {
      const int word = first / (2 * width) + i, kept = integer::clamp(end - place(word, 0).term(), 0, width);
      words[word] &= u32((u64(1) << kept * bits_of<T>) - 1);
    }
  }

  KL_DEVICE const u32* for_terms(int first) const { return words + first / (2 * width); }
};

// An element that starts at a fixed bit of a word.
template <class T> struct Narrow {
  u32 word;
  int position;

  KL_DEVICE u32 mask() const { return ~0u >> (32 - bits_of<T>) << position; }

  KL_DEVICE Computed<T> value() const {
    if constexpr (same_type<T, e2m1>) {  // one multiplication moves its sign and its magnitude to their places
      return bit_cast<f32>((word & mask()) * (0x10400000u >> position) & 0x81c00000u) * 0x1p126f;
    } else {
      using One = Vector<T, 1>;
      return One{{typename One::Word(word >> position)}}[0];
    }
  }

  // An integer plus its bias, which is the f32 whose fraction counts ones at that bit. It takes one instruction.
  KL_DEVICE f32 biased() const { return bit_cast<f32>(ptx::mask_and_flip(word, mask(), bit_cast<u32>(bias()))); }
  KL_DEVICE f32 bias() const { return f32((1 << (23 - position)) + (is_signed_integer<T> << (bits_of<T> - 1))); }
};

// Two values of 16 bits. The other operands of its arithmetic are values of T too.
template <class T> struct Pair {
  u32 words[1];

  static KL_DEVICE u32 twice(f32 value) { return same_type<T, bf16> ? ptx::high_half_twice(bit_cast<u32>(value)) : T::pack(value, value); }
  KL_DEVICE Pair times_plus(f32 factor, f32 addend) const { return {ptx::multiply_add_pairs<same_type<T, bf16>>(words[0], twice(factor), twice(addend))}; }
};

// The levels at bits 0 and 16. Integers go into the fraction of a negative T, and `bias` makes up for what that takes off.
template <class T, class Level> KL_DEVICE Pair<T> levels_of(u32 nibbles, f32 bias) {
  if constexpr (same_type<Level, e2m1>) {
    return Pair<T>{(nibbles & 0x000f000f) * 0x1040 & 0x81c081c0}.times_plus(0x1p126f, 0);
  } else {
    constexpr u32 flips = (same_type<T, bf16> ? 0xc300 : 0xe400) | (is_signed_integer<Level> ? 7 : 15);
    return Pair<T>{ptx::mask_and_flip(nibbles, 0x000f000f, flips * 0x10001)}.times_plus(1, bias);
  }
}

// Every `Step`-th element along an axis, from these subscripts on. Those outside the tensor are zeros.
template <int Axis, int Step, int Count, class T, int Rank, class... Index>
KL_DEVICE void read_along(Computed<T> (&values)[Count], const Tensor<T, Rank>& tensor, Index... subscripts) {
  const i64 at[] = {i64(subscripts)...};
  bool has_line = true;
  KL_UNROLL for (int axis = 0; axis < Rank; ++axis) has_line &= axis == Axis || u64(at[axis]) < u64(tensor.shape[axis]);
  const auto within_reach = [](i64 position) KL_LAMBDA { return i32(integer::clamp<i64>(position, 0, Step * Count)); };
  const i64 start = integer::clamp<i64>(at[Axis], -Step * Count, tensor.shape[Axis]);
  const i32 first = within_reach(-start), end = has_line ? within_reach(tensor.shape[Axis] - start) : 0;
  Place<T> place = tensor.place(true, subscripts...);
  const auto read = [&](bool are_all_inside) KL_LAMBDA {
    KL_UNROLL for (int i = 0; i < Count; ++i, place.address += Step * tensor.stride[Axis]) {
      place.valid = are_all_inside || (first <= Step * i && Step * i < end);
      values[i] = tensor.template load<1>(place)[0];
    }
  };
  if (first == 0 && end > Step * (Count - 1)) read(true);
  else read(false);
}

// Asks L2 for a sector every `LineStep` lines and `TermStep` terms. `Threads` neighbours share the work.
template <int Lines, int LineStep, int TermStep, int Threads, class PlaceOf> KL_DEVICE void prefetch_values(i32 first, i32 end, const PlaceOf& place_of) {
  constexpr int down = (Lines + LineStep - 1) / LineStep;
  KL_ROLLED for (u32 item = threadIdx.x % Threads; item / down < ceil_div<u32>(end - first, TermStep); item += Threads) {
    const auto place = place_of(item % down * LineStep, first + item / down * TermStep);
    if (place.valid) prefetch_l2(place.address);
  }
}

// `Feed` holds the numbers of plan/feeds/converted_tile.py.
template <class Feed, class T> struct NarrowTile {
  u32 start;
  int own_line;

  KL_DEVICE Narrow<T> at(const FragmentPlace& place) const {
    constexpr bool is_plain = Feed::lines_in_one == 1 && Feed::terms_in_one * bits_of<T> == 8;
    if constexpr (Feed::k_major && sizeof(T) > 1 && Feed::terms_in_one == 1 && Feed::lines_in_one == 1) return with_its_neighbour(place);
    else return Feed::k_major && is_plain && place.width == 2 ? picked_from_a_chunk(place) : loaded_alone(place);
  }

  // Of a place and its neighbour, at bits 0 and 16, where each level has 4 bits.
  KL_DEVICE u32 nibbles_at(FragmentPlace place) const {
    if constexpr (Feed::terms_in_one == 1) {
      return loaded_alone(place).word | loaded_alone({place.lines_down, place.run, place.width, 1}).word << 16;
    } else {
      constexpr int bytes = Feed::k_major ? 4 : sizeof(T);
      const u32 word = Feed::k_major ? chunk_at(place.lines_down, place.run / 2).words[place.run % 32 / 8] : loaded_alone(place).word;
      return ptx::pick_bytes(word, 0, 0x4440 + lane_index() % bytes) * 0x1001;
    }
  }

 private:
  // The swizzle repeats after 8 rows, so whole eights are a plain offset.
  KL_DEVICE u32 address(u32 eights, u32 row, u32 byte) const {
    return start + byte / Feed::width * Feed::panel_bytes + eights * 8 * Feed::width + swizzle<Feed::width>(row * Feed::width + byte % Feed::width);
  }

  // The lanes of a line all load the same 16 bytes.
  KL_DEVICE Vector<u32, 4> chunk_at(int lines_down, int byte) const {
    return load_shared<Vector<u32, 4>>(address(lines_down / 8, own_line, byte / 16 * 16));
  }

  // Of each 8 bytes, two are a lane's own.
  KL_DEVICE Narrow<T> picked_from_a_chunk(const FragmentPlace& place) const {
    const int byte = place.run * bits_of<T> / 8, pair = byte % 16 / 8, lane = lane_index() % 4;
    const auto chunk = chunk_at(place.lines_down, byte);
    const u32 own_bytes = is_packed<T> ? 0x40 + 0x11 * lane : 0x10 + 0x22 * lane;
    const u32 word = ptx::pick_bytes(chunk.words[2 * pair], chunk.words[2 * pair + 1], own_bytes);
    return {word, byte % 8 * 2 + place.neighbour * bits_of<T>};
  }

  KL_DEVICE Narrow<T> with_its_neighbour(const FragmentPlace& place) const {
    const int second = place.neighbour % 2;
    const auto pair = load_shared<Vector<T, 2>>(address(place.lines_down / 8, own_line, (place.term() - second) * sizeof(T)));
    return {pair.words[second * sizeof(T) / 4], second * bits_of<T> % 32};
  }

  KL_DEVICE Narrow<T> loaded_alone(const FragmentPlace& place) const {
    const u32 line = own_line + place.lines_down, stored_line = line / Feed::lines_in_one;
    // In two parts, so that the compiler sees which elements share a load.
    const u32 run = place.run / Feed::terms_in_one, within = Feed::terms_in_one >= 4 * place.width ? 0 : place.within_run() / Feed::terms_in_one;
    const u32 from = Feed::k_major ? address(0, stored_line, (run + within) * sizeof(T)) : address(run / 8, run % 8 + within, stored_line * sizeof(T));
    const u32 word = load_shared<Unsigned<sizeof(T)>>(from);
    return {is_packed<T> ? word >> (Feed::k_major ? place.neighbour : line) % 2 * 4 : word, 0};
  }
};

}  // namespace kernloom
