// Sorting rows of any length. A first launch counts the digits of the keys. Then a launch for each digit, from the lowest,
// moves every item once: a tile learns where its items go from the counts that the tiles before it post.
#pragma once
#include <kernloom/sort.cuh>

namespace kernloom {

// A block has a thread for each value of a digit.
template <class Order, int Digits> struct Radix {
  using Item = typename Order::Item;
  static constexpr int threads = radix_digits, warps = threads / 32, peeks = 4;
  static constexpr int tile_items = radix_tile_bytes / sizeof(Item), held = tile_items / threads;
  const SortShape& shape;
  u32 counts, cells;  // `counts` has a row for each warp, and two more
  i64 row, tile;
  int filled;        // the items of this tile
  int turn = 0;      // how many earlier launches have moved them
  bool moves = true, is_last = false;

  // A digit that is the same for all keys of each row moves nothing. If no digit differs, the lowest gives the result.
  KL_DEVICE Radix(const SortShape& shape, u32 counts, u32 cells) : shape(shape), counts(counts), cells(cells) {
    if (shape.phase) {
      const u64 found = load_global<u64>(differing()), flags = found ? found : 1, own = u64(1) << 8 * (shape.phase - 1);
      moves = flags & own, turn = ptx::popcount(flags & (own - 1)), is_last = flags < 2 * own;
    }
    const u32 block = shape.phase && moves ? u32(take_ticket(shape.board + shape.phase, cells)) : blockIdx.x;
    row = block / u32(shape.parts);
    tile = block % u32(shape.parts);
    filled = int(smaller<i64>(tile_items, shape.length - tile * tile_items));
  }

  KL_DEVICE u8* differing() const { return reinterpret_cast<u8*>(shape.board); }
  static KL_DEVICE int digit_of(Item item, int place) { return int(item >> (8 * (sizeof(Item) - Digits + place))) & 255; }
  static KL_DEVICE int first_of_warp(int i) { return (threadIdx.x / 32 * held + i) * 32; }
  KL_DEVICE u32 count_at(int line, int digit) const { return counts + 4 * (line * radix_digits + digit); }
  KL_DEVICE u64* posted_by(i64 earlier) const { return shape.board + 1 + Digits + (row * shape.parts + earlier) * radix_digits + threadIdx.x; }

  KL_DEVICE u32* row_count(int place) const {
    u32* const all = reinterpret_cast<u32*>(shape.board + 1 + Digits + shape.rows * shape.parts * radix_digits);
    return all + (row * Digits + place) * radix_digits + threadIdx.x;
  }

  template <class ItemAt, class Write> KL_DEVICE void run(ItemAt item_at, Write write) const {
    if (!moves) return;
    KL_UNROLL for (int line = 0; line < warps; ++line) store_shared<u32>(count_at(line, threadIdx.x), 0);
    // Padding fills a warp's last turn. It has the highest digit and comes last, so it stays behind all items.
    Item items[held];
    const auto index = [&](int i) KL_LAMBDA { return tile * tile_items + first_of_warp(i) + lane_index(); };
    if (turn == 0) {
      KL_UNROLL for (int i = 0; i < held; ++i) items[i] = item_at(smaller(index(i), shape.length - 1));
    } else {
      const Item* const from = buffer(turn - 1);
      KL_UNROLL for (int i = 0; i < held; ++i) items[i] = load_global<Item>(from + smaller(index(i), shape.length - 1));
    }
    KL_UNROLL for (int i = 0; i < held; ++i) items[i] = index(i) < shape.length ? items[i] : Order::padding;
    sync_block();
    if (shape.phase == 0) return count_digits(items, item_at(0));
    const int place = shape.phase - 1;
    sort_tile(items, place);
    KL_UNROLL_BY_FOUR for (int cell = threadIdx.x; cell < filled; cell += threads) {
      const Item item = load_shared<Item>(cells + sizeof(Item) * cell);
      const u32 position = load_shared<u32>(count_at(warps, digit_of(item, place))) + cell;
      if (!is_last) store_global(buffer(turn) + position, item);
      if (is_last && position < shape.kept) write(position, item);
    }
  }

  KL_DEVICE Item* buffer(int number) const { return static_cast<Item*>(number % 2 ? shape.items[1] : shape.items[0]) + row * shape.length; }

  KL_DEVICE void count_digits(const Item (&items)[held], Item first_of_row) const {
    KL_UNROLL for (int i = 0; i < held; ++i) {
      if (first_of_warp(i) >= filled) break;
      KL_UNROLL for (int place = 0; place < Digits; ++place) atomic_add_shared(count_at(place, digit_of(items[i], place)), 1u);
    }
    sync_block();
    KL_UNROLL for (int place = 0; place < Digits; ++place) {
      const u32 count = load_shared<u32>(count_at(place, threadIdx.x)), padding = threadIdx.x == radix_digits - 1 ? -filled & 31 : 0;
      if (count) atomic_add(row_count(place), count);
      if (int(threadIdx.x) == digit_of(first_of_row, place) && count - padding != u32(filled)) store_global<u8>(differing() + place, 1);
    }
  }

  // How many items before this one, in its warp's part of the tile, have its digit.
  KL_DEVICE u32 rank_in_warp(int digit) const {
    u32 alike = ~0u;
    KL_UNROLL for (int bit = 0; bit < 8; ++bit) {
      const u32 set = lanes_where(digit >> bit & 1);
      alike &= digit >> bit & 1 ? set : ~set;
    }
    const u32 count = count_at(threadIdx.x / 32, digit), before = load_shared<u32>(count);
    const int among = ptx::popcount(alike & ((1u << lane_index()) - 1));
    sync_warp();
    if (among == 0) store_shared<u32>(count, before + ptx::popcount(alike));
    sync_warp();
    return before + among;
  }

  // The sum over the threads before this one.
  KL_DEVICE u64 sum_before(u64 own) const {
    u64 sum = sum_up_to_lane(own);
    const u32 totals = count_at(warps + 1, 0);
    if (lane_index() == 31) store_shared(totals + threadIdx.x / 32 * 8, sum);
    sync_block();
    for (u32 warp = 0; warp < threadIdx.x / 32; ++warp) sum += load_shared<u64>(totals + warp * 8);
    return sum - own;
  }

  // Leaves the tile in its cells, in order; and, for each digit, how far its items move from there.
  KL_DEVICE void sort_tile(const Item (&items)[held], int place) const {
    u32 ranks[held], count = 0, of_warps[warps];
    KL_UNROLL for (int i = 0; i < held; ++i) ranks[i] = first_of_warp(i) < filled ? rank_in_warp(digit_of(items[i], place)) : 0;
    sync_block();
    KL_UNROLL for (int warp = 0; warp < warps; ++warp) {
      of_warps[warp] = count;
      count += load_shared<u32>(count_at(warp, threadIdx.x));
    }
    // The tags of one launch are above those of the launch before, so the board is cleared only once.
    const u32 own_tag = 2 * place + 1, total_tag = own_tag + 1;
    post_word(posted_by(tile), own_tag, count);
    const u64 starts = sum_before(u64(load_global<u32>(row_count(place))) << 32 | count);
    const u32 in_tile = u32(starts), in_row = u32(starts >> 32);
    KL_UNROLL for (int warp = 0; warp < warps; ++warp) store_shared(count_at(warp, threadIdx.x), in_tile + of_warps[warp]);
    sync_block();
    KL_UNROLL for (int i = 0; i < held; ++i) {
      if (first_of_warp(i) >= filled) break;
      store_item(cells + sizeof(Item) * (load_shared<u32>(count_at(threadIdx.x / 32, digit_of(items[i], place))) + ranks[i]), items[i]);
    }
    u32 before = 0;
    KL_ROLLED for (int earlier = int(tile) - 1; earlier >= 0;) {
      u64 posted[peeks];
      KL_UNROLL for (int i = 0; i < peeks; ++i) posted[i] = peek_word(posted_by(larger(earlier - i, 0)));
      KL_UNROLL for (int i = 0; i < peeks; ++i) {
        if (earlier < 0) break;
        if (posted[i] >> 32 < own_tag) posted[i] = await_word(posted_by(earlier), own_tag);
        before += u32(posted[i]);
        earlier = posted[i] >> 32 == total_tag ? -1 : earlier - 1;
      }
    }
    post_word(posted_by(tile), total_tag, before + count);
    store_shared(count_at(warps, threadIdx.x), in_row + before - in_tile);
    sync_block();
  }
};

}  // namespace kernloom
