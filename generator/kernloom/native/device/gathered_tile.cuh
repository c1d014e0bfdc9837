// Fills a swizzled tile with the rows that an index picks. `Feed` holds the numbers of plan/feeds/tile.py.
#pragma once
#include <kernloom/window.cuh>

namespace kernloom {

// `Warps` share the tile. Each lane looks up one in 32 of its warp's rows, and hands it round.
template <class Feed, int Warps> struct GatheredTile {
  static constexpr int across = Feed::width / 16, at_once = 32 / across;
  static constexpr int turns = (Feed::rows + at_once * Warps - 1) / (at_once * Warps), held = (turns * at_once + 31) / 32;
  const u8* matrix;
  i32 rows[held];  // negative for a row of zeros

  static KL_DEVICE int line_of(int turn, int within) { return (turn * Warps + threadIdx.x / 32 % Warps) * at_once + within; }

  template <class RowOf>
  KL_DEVICE GatheredTile(const Window& window, Outer outer, i32 first, i32 end, const RowOf& row_of) : matrix(row_start(window, outer, 0)) {
    const bool exists = has_matrix(window, outer);
    KL_UNROLL for (int i = 0; i < held; ++i) {
      const i32 line = first + line_of(i * across + lane_index() / at_once, lane_index() % at_once);
      const i64 row = row_of(line);
      rows[i] = exists && line < end && u64(row) < u64(window.rows) ? i32(row) : -1;
    }
  }

  KL_DEVICE void copy(u32 stage, const Window& window, i32 first_term) const {
    constexpr int size = Feed::element_bytes;
    const int within = lane_index() / across, own_byte = lane_index() % across * 16;
    KL_ROLLED for (int panel = 0; panel < Feed::columns * size / Feed::width; ++panel) {
      const i32 term = first_term + (panel * Feed::width + own_byte) / size;
      const int bytes = integer::clamp(window.columns - term, 0, 16 / size) * size;
      const u32 panel_start = stage + Feed::start + panel * Feed::panel_bytes;
      const u8* from = matrix + i64(term) * size;
      const auto copy_rows = [&](auto is_whole) KL_LAMBDA {
        KL_UNROLL for (int turn = 0; turn < turns; ++turn) {
          const i32 row = shuffle(rows[turn / across], turn % across * at_once + within);
          const int line = line_of(turn, within), skipped = turn * Warps * at_once / 8 * 8;  // rows that the swizzle does not see
          if (Feed::rows % (at_once * Warps) && line >= Feed::rows) continue;
          const u32 to = panel_start + swizzle<Feed::width>((line - skipped) * Feed::width + own_byte) + skipped * Feed::width;
          const u8* start = from + u32(row) * u64(window.row_stride);
          if constexpr (is_whole.on) copy_async_or_zeros(to, start, row >= 0);
          else copy_async(to, start, row >= 0 ? bytes : 0);
        }
      };
      if (window.columns - first_term >= Feed::columns) copy_rows(Flag<true>{});
      else copy_rows(Flag<false>{});
    }
  }
};

}  // namespace kernloom
