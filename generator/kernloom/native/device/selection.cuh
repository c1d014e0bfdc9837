// The first positions of a long row, which is read once. Items that pass a bar gather in shared memory. Whenever they are
// many, their digits are counted to find a stricter one. A second launch selects among what the parts of a row have kept.
#pragma once
#include <kernloom/sort.cuh>

namespace kernloom {

template <class Order, int Digits> struct Selection {
  using Item = typename Order::Item;
  static constexpr int held = selected_bytes / sizeof(Item);
  const SortShape& shape;
  u32 counter, cells;  // after the counter stand two flags, a spare word and the bins
  i64 row;
  int begin, end;

  KL_DEVICE Selection(const SortShape& shape, u32 counter, u32 cells) : shape(shape), counter(counter), cells(cells) {
    const u32 parts = shape.phase ? 1 : u32(shape.parts), length = u32(shape.phase ? shape.parts * shape.slots : shape.length);
    const u32 each = ceil_div(length, 32 * parts) * 32;
    row = blockIdx.x / parts;
    begin = smaller(blockIdx.x % parts * each, length);
    end = smaller(begin + each, length);
  }

  // Threads that each store a run of items meet different banks.
  KL_DEVICE u32 cell(u32 position) const { return cells + sizeof(Item) * (position ^ (position >> 4 & 15)); }
  KL_DEVICE u32 bin(int digit) const { return counter + 16 + 4 * digit; }
  KL_DEVICE int count() const { return load_shared<int>(counter); }
  KL_DEVICE Item item_or_padding(int position, int count) const { return position < count ? load_shared<Item>(cell(position)) : Order::padding; }

  template <class ItemAt, class Write> KL_DEVICE void run(ItemAt item_at, Write write) const {
    Item* const of_parts = static_cast<Item*>(shape.items[0]);
    if (threadIdx.x < 3) store_shared(counter + 4 * threadIdx.x, 0);
    sync_block();
    Item bar = Order::padding - 1;
    KL_ROLLED for (u32 first = begin, turn = 1; first < u32(end); first += held * shape.size, ++turn) {
      Item items[held];
      const auto index = [&](int i) KL_LAMBDA { return first + threadIdx.x + i * shape.size; };
      if (shape.phase) {
        KL_UNROLL for (int i = 0; i < held; ++i) items[i] = load_global<Item>(of_parts + row * end + smaller<u32>(index(i), end - 1));
      } else {
        KL_UNROLL for (int i = 0; i < held; ++i) items[i] = item_at(smaller<u32>(index(i), end - 1));
      }
      if (end - first < u32(held * shape.size)) {
        KL_UNROLL for (int i = 0; i < held; ++i) items[i] = index(i) < u32(end) ? items[i] : Order::padding;
      }
      // A flag for every other turn, since a warp may be a turn ahead.
      const u32 is_full = counter + 4 + turn % 2 * 4;
      if (append(items, bar) > shape.room) store_shared(is_full, turn);
      sync_block();
      if (load_shared<u32>(is_full) == turn && end - first > u32(held * shape.size)) bar = keep_at_most((3 * int(shape.kept) + shape.room) / 4);
    }
    if (count() > shape.slots) keep_at_most(shape.slots);
    if (shape.parts == 1 || shape.phase) return sort_and_write(write);
    KL_ROLLED for (int position = threadIdx.x; position < shape.slots; position += shape.size) {
      store_global(of_parts + i64(blockIdx.x) * shape.slots + position, item_or_padding(position, count()));
    }
  }

  // Gives the position after this thread's last.
  template <int N> KL_DEVICE int append(const Item (&items)[N], Item bar) const {
    int wanted = 0;
    KL_UNROLL for (const Item item : items) wanted += item <= bar;
    if (wanted == 0) return 0;
    int position = atomic_add_shared(counter, wanted);
    KL_UNROLL for (const Item item : items) {
      if (item <= bar) store_item(cell(position++), item);
    }
    return position;
  }

  // Drops all but the first `kept` to `most` items, and gives the bar that those pass.
  KL_DEVICE Item keep_at_most(int most) const {
    const int all = count();
    const Item bar = bar_for(all, most);
    if (threadIdx.x == 0) store_shared(counter, 0);
    KL_ROLLED for (int first = 0; first < all; first += 4 * shape.size) {
      Item items[4];
      KL_UNROLL for (int i = 0; i < 4; ++i) items[i] = item_or_padding(first + threadIdx.x + i * shape.size, all);
      sync_block();
      append(items, bar);
    }
    sync_block();
    return bar;
  }

  // Fixes the bar a digit at a time, from the highest. No two items are equal, so the last digit always settles it.
  KL_DEVICE Item bar_for(int all, int most) const {
    constexpr int per_lane = selection_bins / 32;
    Item prefix = 0;
    int below = 0;  // the items under the prefix
    KL_ROLLED for (int shift = 8 * sizeof(Item) - 8;; shift -= 8) {
      KL_ROLLED for (int digit = threadIdx.x; digit < selection_bins; digit += shape.size) store_shared(bin(digit), 0);
      sync_block();
      KL_UNROLL_BY_FOUR for (int position = threadIdx.x; position < all; position += shape.size) {
        const Item digit = (load_shared<Item>(cell(position)) ^ prefix) >> shift;
        if (digit < selection_bins) atomic_add_shared(bin(int(digit)), 1);
      }
      sync_block();
      int counts[per_lane], of_lane = 0;
      KL_UNROLL for (int i = 0; i < per_lane; ++i) of_lane += counts[i] = load_shared<int>(bin(lane_index() * per_lane + i));
      sync_block();
      // The first digit by which `kept` are reached, with the items before it and up to it.
      int digit = lane_index() * per_lane, through = below + sum_up_to_lane(of_lane), before = through - of_lane, sum = before;
      const int finder = ptx::lowest_bit(lanes_where(through >= shape.kept));
      KL_UNROLL for (const int count : counts) {
        sum += count;
        if (sum < shape.kept) before = sum, ++digit;
        else through = smaller(through, sum);
      }
      prefix |= Item(shuffle(digit, finder)) << shift;
      below = shuffle(before, finder);
      if (shuffle(through, finder) <= most) return smaller<Item>(prefix | ((Item(1) << shift) - 1), Order::padding - 1);
    }
  }

  template <class Write> KL_DEVICE void sort_and_write(Write write) const {
    const int size = shape.slots / items_held, all = count();
    const Network<Item> team(cells, size, larger(size, 32));
    if (int(threadIdx.x) >= team.threads) return;
    Item items[items_held];
    KL_UNROLL for (int i = 0; i < items_held; ++i) items[i] = item_or_padding(team.member + i * size, all);
    team.sync();
    team.sort(items, shape.kept);
    KL_UNROLL_BY_FOUR for (int position = threadIdx.x; position < shape.kept; position += team.threads) {
      write(position, load_shared<Item>(team.cell(position)));
    }
  }
};

}  // namespace kernloom
