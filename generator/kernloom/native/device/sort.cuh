// Sorting on chip. An item is a key's ordered bits above its index, so no two are equal and any method is stable.
#pragma once
#include <kernloom/math.cuh>
#include <kernloom/sequences.h>
#include <kernloom/warp.cuh>

namespace kernloom {

template <class Key, bool Descending> struct Ordering {
  using Value = Computed<Key>;
  using Bits = Unsigned<sizeof(Value) == 8 ? 8 : 4>;
  using Item = Unsigned<2 * sizeof(Bits)>;
  static constexpr int width = 8 * sizeof(Bits), spare = width - bits_of<Key>;
  static constexpr Bits sign = Bits(1) << (width - 1), flip = Descending ? ~Bits(0) : 0;
  static constexpr Item padding = ~Item(0);

  // NaN is the largest, and the two zeros are equal. A narrow integer's bits stand at the top.
  static KL_DEVICE Item item(Value key, i64 index) {
    Bits bits;
    if constexpr (is_real<Value>) {
      bits = bit_cast<Bits>(key);
      bits = key != key ? ~Bits(0) : key < 0 ? ~bits : bits | sign;
    } else {
      bits = (Bits(key) - Bits(lowest<Key>())) << spare;
    }
    return Item(bits ^ flip) << width | u32(index);
  }

  static KL_DEVICE i64 index(Item item) { return u32(item); }

  static KL_DEVICE Value key(Item item) {
    const Bits bits = Bits(item >> width) ^ flip;
    if constexpr (is_real<Value>) return bit_cast<Value>(bits & sign ? bits ^ sign : ~bits);
    else return Value((bits >> spare) + Bits(lowest<Key>()));
  }

  // Whether `key` gives back all of its bits.
  static KL_DEVICE bool is_whole(Item item) { return key(item) < 0 || key(item) > 0; }
};

template <class Item> KL_DEVICE void store_item(u32 address, Item item) {
  if constexpr (sizeof(Item) == 16) store_shared_words(address, Words<Item>(item).word);
  else store_shared(address, item);
}

// A team of `size` threads, each with a run of neighbouring positions. It lies in one warp, or is all of the `threads`
// that take part. `Short` items are below 2^62.
template <class Item, bool Short = false> struct Network {
  static constexpr int held = items_held;
  u32 cells;
  int size, threads, member;

  KL_DEVICE Network(u32 cells, int size, int threads) : cells(cells), size(size), threads(threads), member(threadIdx.x & (size - 1)) {}

  static KL_DEVICE bool is_less(Item a, Item b) {
    if constexpr (Short) return ptx::is_less_below_2_62(a, b);
    else return a < b;
  }

  KL_DEVICE void sync() const { sync_named(1, threads); }

  // In shared memory. Neither a thread's own positions nor those of neighbouring threads meet in a bank.
  KL_DEVICE u32 cell(u32 position) const {
    return cells + sizeof(Item) * (position % held * (threads + 2) + threadIdx.x - member + position / held);
  }

  KL_DEVICE void put(const Item (&items)[held]) const {
    KL_UNROLL for (int i = 0; i < held; ++i) store_item(cell(member * held + i), items[i]);
  }

  static KL_DEVICE void order(Item& low, Item& high) {
    const Item first = low;
    const bool swaps = is_less(high, low);
    low = swaps ? high : low, high = swaps ? first : high;
  }

  static KL_DEVICE void order_pairs(Item (&items)[held], int distance) {
    KL_UNROLL for (int i = 0; i < held; ++i) {
      if (i < (i ^ distance)) order(items[i], items[i ^ distance]);
    }
  }

  // Batcher's network: two runs of four, and their merge.
  static KL_DEVICE void sort_own(Item (&items)[held]) {
    order_pairs(items, 1), order_pairs(items, 2);
    order(items[1], items[2]), order(items[5], items[6]);
    order_pairs(items, 4);
    order(items[2], items[4]), order(items[3], items[5]);
    KL_UNROLL for (int i = 1; i < held - 1; i += 2) order(items[i], items[i + 1]);
  }

  template <bool Mirrored> KL_DEVICE void order_with(Item (&items)[held], int mask) const {
    const int partner = member ^ mask;
    Item theirs[held];
    if (mask < 32) {
      KL_UNROLL for (int i = 0; i < held; ++i) theirs[i] = shuffle_xor(items[Mirrored ? held - 1 - i : i], mask);
    } else {
      put(items);
      sync();
      KL_UNROLL for (int i = 0; i < held; ++i) theirs[i] = load_shared<Item>(cell(partner * held + (Mirrored ? held - 1 - i : i)));
      sync();
    }
    KL_UNROLL for (int i = 0; i < held; ++i) items[i] = is_less(theirs[i], items[i]) == (member < partner) ? theirs[i] : items[i];
  }

  // Leaves at least the first `kept` positions in their cells. Each merge starts with mirrored pairs, so all comparisons ascend.
  KL_DEVICE void sort(Item (&items)[held], i64 kept) const {
    sort_own(items);
    if (size <= 32 && kept <= size / 2) {
      KL_ROLLED for (int position = 0; position < kept; ++position) take_least(items, position);
    } else {
      KL_ROLLED for (int run = 2; run <= size; run *= 2) {
        order_with<true>(items, run - 1);
        KL_ROLLED for (int distance = run / 4; distance > 0; distance /= 2) order_with<false>(items, distance);
        KL_UNROLL for (int distance = held / 2; distance > 0; distance /= 2) order_pairs(items, distance);
      }
      put(items);
    }
    sync();
  }

  KL_DEVICE void take_least(Item (&items)[held], int position) const {
    Item least = items[0];
    if (sizeof(Item) == 8 && size == 32) {
      const u32 high = least_of_lanes(u32(least >> 32));
      least = Item(high) << 32 | least_of_lanes(u32(least >> 32) == high ? u32(least) : ~0u);
    } else {
      KL_UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        if (distance < size) least = smaller(least, shuffle_xor(least, distance));
      }
    }
    if (member == 0) store_item(cell(position), least);
    if (least == items[0]) {
      KL_UNROLL for (int i = 0; i < held; ++i) items[i] = i + 1 < held ? items[i + 1] : ~Item(0);
    }
  }
};

// Each method gives a thread its `row`. Then `run` takes the row's items from item_at(index), and calls
// write(position, item) for each position that is kept.

// A row that fits in a team's registers.
template <class Order, int Digits> struct Bitonic {
  using Item = typename Order::Item;
  const SortShape& shape;
  static constexpr bool is_short = sizeof(Item) == 8;  // an index needs few bits here, so the key moves down by two
  Network<Item, is_short> team;
  i64 row;
  bool has_row;

  KL_DEVICE Bitonic(const SortShape& shape, u32, u32 cells) : shape(shape), team(cells, shape.size, blockDim.x) {
    const i64 own = (i64(blockIdx.x) * blockDim.x + threadIdx.x) >> ptx::lowest_bit(shape.size);
    has_row = own < shape.rows;
    row = smaller(own, shape.rows - 1);
  }

  template <class ItemAt, class Write> KL_DEVICE void run(ItemAt item_at, Write write) const {
    Item items[items_held];
    KL_UNROLL for (int i = 0; i < items_held; ++i) {
      const int index = team.member + i * team.size;
      const Item item = item_at(smaller(index, int(shape.length) - 1));
      const Item shortened = is_short ? item >> 32 << 30 | u32(index) : item;
      items[i] = index < shape.length ? shortened : Order::padding >> 2 * is_short;
    }
    team.sort(items, shape.kept);
    KL_UNROLL_BY_FOUR for (int position = team.member; position < shape.kept && has_row; position += team.size) {
      const Item item = load_shared<Item>(team.cell(position));
      write(position, is_short ? item >> 30 << 32 | (item & ((1 << 30) - 1)) : item);
    }
  }
};

}  // namespace kernloom
