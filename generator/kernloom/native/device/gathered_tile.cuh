// Fills a swizzled tile with the rows that an index picks. `Feed` holds the numbers of plan/feeds/tile.py.
#pragma once
#include <kernloom/window.cuh>

namespace kernloom {

// `Threads` neighbours share the tile. Each keeps the numbers of the rows that it copies from.
template <class Feed, int Threads> struct GatheredTile {
  static constexpr int across = Feed::width / 16, down = Threads / across, turns = (Feed::rows + down - 1) / down;
  const u8* matrix;
  i32 rows[turns];  // negative for a row of zeros

  static KL_DEVICE int line_of(int turn) { return turn * down + threadIdx.x % Threads / across; }

  template <class RowOf>
  KL_DEVICE GatheredTile(const Window& window, Outer outer, i32 first, i32 end, const RowOf& row_of) : matrix(row_start(window, outer, 0)) {
    const bool exists = has_matrix(window, outer);
    KL_UNROLL for (int turn = 0; turn < turns; ++turn) {
      const i32 line = first + line_of(turn);
      const i64 row = row_of(line);
      rows[turn] = exists && line < end && u64(row) < u64(window.rows) ? i32(row) : -1;
    }
  }

  KL_DEVICE void copy(u32 stage, const Window& window, i32 first_term) const {
    constexpr int size = Feed::element_bytes;
    const int own_byte = threadIdx.x % across * 16;
    KL_ROLLED for (int panel = 0; panel < Feed::columns * size / Feed::width; ++panel) {
      const i32 term = first_term + (panel * Feed::width + own_byte) / size;
      const int bytes = integer::clamp(window.columns - term, 0, 16 / size) * size;
      const u32 panel_start = stage + Feed::start + panel * Feed::panel_bytes;
      const u8* from = matrix + i64(term) * size;
      const auto copy_rows = [&](auto is_whole) KL_LAMBDA {
        KL_UNROLL for (int turn = 0; turn < turns; ++turn) {
          const int line = line_of(turn), skipped = turn * down / 8 * 8;  // rows that the swizzle does not see
          if (turn == turns - 1 && line >= Feed::rows) break;
          const u32 to = panel_start + swizzle<Feed::width>((line - skipped) * Feed::width + own_byte) + skipped * Feed::width;
          const u8* start = from + u32(rows[turn]) * u64(window.row_stride);
          if constexpr (is_whole.on) copy_async_or_zeros(to, start, rows[turn] >= 0);
          else copy_async(to, start, rows[turn] >= 0 ? bytes : 0);
        }
      };
      if (window.columns - first_term >= Feed::columns) copy_rows(Flag<true>{});
      else copy_rows(Flag<false>{});
    }
  }
};

}  // namespace kernloom
