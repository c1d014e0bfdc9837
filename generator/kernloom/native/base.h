// What host and device code both use: integer types, integer arithmetic, and the layout of kernel arguments.
#pragma once
#include <stdint.h>

#ifdef __CUDACC__
#define KL_INLINE __host__ __device__ __forceinline__
#else
#define KL_INLINE inline
#endif

#define KL_SELDOM(condition) __builtin_expect(condition, false)

namespace kernloom {

using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;
using i128 = __int128;
using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using u128 = unsigned __int128;
using f32 = float;
using f64 = double;

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;
template <class T> constexpr bool is_real = same_type<T, f32> || same_type<T, f64>;
template <class T> constexpr bool is_signed = T(-1) < T(0);

template <bool Condition, class Then, class Else> struct ChooseType { using Type = Then; };
template <class Then, class Else> struct ChooseType<false, Then, Else> { using Type = Else; };
template <bool Condition, class Then, class Else> using Choose = typename ChooseType<Condition, Then, Else>::Type;

template <int Bytes>
using Unsigned = Choose<Bytes == 1, u8, Choose<Bytes == 2, u16, Choose<Bytes == 4, u32, Choose<Bytes == 8, u64, u128>>>>;

template <class To, class From> KL_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T> KL_INLINE constexpr T smaller(T a, T b) { return b < a ? b : a; }
template <class T> KL_INLINE constexpr T larger(T a, T b) { return a < b ? b : a; }
template <class T> KL_INLINE constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }

// The language's integer arithmetic: overflow wraps, division rounds down, and dividing by zero gives zero.
namespace integer {

template <class T> KL_INLINE T add(T a, T b) { return T(Unsigned<sizeof(T)>(a) + Unsigned<sizeof(T)>(b)); }
template <class T> KL_INLINE T subtract(T a, T b) { return T(Unsigned<sizeof(T)>(a) - Unsigned<sizeof(T)>(b)); }
template <class T> KL_INLINE T multiply(T a, T b) { return T(Unsigned<sizeof(T)>(a) * Unsigned<sizeof(T)>(b)); }
template <class T> KL_INLINE T negate(T a) { return subtract(T(0), a); }
template <class T> KL_INLINE T max(T a, T b) { return larger(a, b); }
template <class T> KL_INLINE T min(T a, T b) { return smaller(a, b); }
template <class T> KL_INLINE T abs(T a) { return a > 0 || !is_signed<T> ? a : negate(a); }
template <class T> KL_INLINE T relu(T a) { return larger(a, T(0)); }
template <class T> KL_INLINE T clamp(T x, T low, T high) { return smaller(larger(x, low), high); }

template <class T> KL_INLINE T floor_divide(T a, T b) {
  if (b == 0) return 0;
  if constexpr (is_signed<T>) {
    if (b == -1) return negate(a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  } else {
    return a / b;
  }
}

template <class T> KL_INLINE T modulo(T a, T b) { return b == 0 ? 0 : subtract(a, multiply(floor_divide(a, b), b)); }

template <class T> KL_INLINE T shift_left(T a, T by) {
  return Unsigned<sizeof(T)>(by) < 8 * sizeof(T) ? T(Unsigned<sizeof(T)>(a) << by) : T(0);
}

template <class T> KL_INLINE T shift_right(T a, T by) {
  return Unsigned<sizeof(T)>(by) < 8 * sizeof(T) ? a >> by : is_signed<T> ? a >> (8 * sizeof(T) - 1) : T(0);
}

template <class T> KL_INLINE T power(T base, T exponent) {
  if constexpr (is_signed<T>) {
    if (exponent < 0) return base != 1 && base != -1 ? 0 : exponent & 1 ? base : 1;
  }
  T result = 1;
  for (; exponent; exponent >>= 1, base = multiply(base, base)) {
    if (exponent & 1) result = multiply(result, base);
  }
  return result;
}

}  // namespace integer

// A tensor as a kernel receives it. Strides count elements, or bytes for the packed 4-bit types.
template <int Rank> struct Layout {
  void* data;
  i64 shape[Rank ? Rank : 1];
  i64 stride[Rank ? Rank : 1];
};

// Divides numbers below 2^63 with one multiplication and one shift.
struct Divider {
  i64 divisor;
  u64 multiplier;
  int shift;
};

// The same below 2^31.
struct SmallDivider {
  u32 divisor, multiplier, shift;
};

// For the language's division by a size, which may be zero.
struct SizeDivider {
  Divider wide;
  SmallDivider narrow;
  u32 exists;  // all ones, or zero
};

// How the tiles of a product are numbered. The host prepares the divisions, since a block's first load waits for them.
struct TileOrder {
  i32 rows, columns;
  u32 count, across, whole_strips;
  SmallDivider per_batch, per_strip, height, last_height;
};

// The driver's CUtensorMap, declared here so that kernels need none of its headers.
struct alignas(128) CUtensorMap {
  u64 opaque[16];
};

// L2 policies for TMA loads.
constexpr u64 keep_in_l2 = 0x1000000000000000, evict_first = 0x12F0000000000000;

// A stack of matrices: a tensor with its axes sorted into rows, columns, and up to three that select a matrix.
struct Window {
  u8* data;
  i64 row_stride, column_stride, outer_stride[3];  // in bytes
  i32 rows, columns, outer[3];
  bool aligned;  // columns are adjacent, and every row starts and ends on a multiple of 16 bytes
};

// An image's windows, as a matrix with a row for each position and a column for each tap and channel.
struct UnfoldedAxis {
  i64 step, dilation, offset;
  i64 lowest;          // that position 0 reads
  i64 extent, stride;  // of the image; the stride is in bytes
  SmallDivider positions, taps;
};

struct Unfolding {
  const u8* data;
  i64 image_stride;
  UnfoldedAxis axes[3];   // innermost first
  SmallDivider channels;  // of a tap. Those past `stored_channels` read as zeros
  i32 stored_channels, images, positions, terms;
};

// How the threads of a reduce launch share its rows. The members of a team reduce one row together.
struct Teams {
  i64 rows, chunks;  // a chunk is one vector of a row
  int size;          // members in one block
  int spacing;       // threads from one member to the next; the teams of neighbouring rows interleave
  int blocks;        // that share a row: a cluster, or parts whose results meet in the next launch
  int parts, phase;  // the parts of earlier launches, and how many reductions they have finished
  u32* states;
};

// The tiles of attention on wgmma.
struct QueryTiles {
  u32 heads, row_tiles;
  u32 section;  // heads whose tiles are taken together
  i32 shift;    // tiles start this far before row 0, so that the partial one is the cheapest
};

// Where the parts of one request's keys leave their results.
struct alignas(8) RequestSlots {
  u32 first_slot, parts;
};
constexpr int most_key_parts = 256;
KL_INLINE constexpr int parts_merged_at_once(int channels) { return channels > 256 ? 2 : 4; }
KL_INLINE constexpr int merging_bytes(int channels) { return 128 * (ceil_div(channels, 32) + 2); }  // for each further warp

// The rows of attention for few queries: each query, with the `group` of heads that share their keys.
struct SharedRows {
  u32 count, group;
  QueryTiles order;     // of one request
  u32 requests, parts;  // that each one's keys are split in, unless there are `slots`
  u32 dealt_parts;      // that the requests then share, before rounding
  u32 slot_count;
  u32 saved_rows;      // for each head, in a slot
  u32 merging_blocks;  // for the rows of one request
  f32* partials;
  RequestSlots* slots;  // if the device deals out the parts
};

}  // namespace kernloom
