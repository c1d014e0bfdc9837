// Fills a swizzled tile with an image's windows. `Feed` holds the numbers of plan/feeds/window.py.
#pragma once
#include <kernloom/pipeline.cuh>
#include <kernloom/tiles.cuh>

namespace kernloom {

// Each box is one tap's channels at a run of positions, which TMA follows across rows and images.
template <class Feed>
KL_DEVICE void load_windows(u32 stage, const CUtensorMap& map, const Unfolding& image, u32 position, i32 first_term, i32 first_channel, u32 barrier) {
  constexpr int box_columns = Feed::width / Feed::element_bytes;
  i32 at[Feed::axes + 2];
  KL_UNROLL for (int a = 0; a < Feed::axes; ++a) {
    const UnfoldedAxis& axis = image.axes[a];
    at[a + 1] = take_digit(position, axis.positions) * i32(axis.step) + i32(axis.lowest);
  }
  at[Feed::axes + 1] = position;
  KL_ROLLED for (int panel = 0; panel < Feed::columns / box_columns; ++panel) {
    u32 term = first_term + panel * box_columns;
    u16 offsets[Feed::axes];
    at[0] = first_channel + take_digit(term, image.channels);
    KL_UNROLL for (int a = 0; a < Feed::axes; ++a) {
      const UnfoldedAxis& axis = image.axes[a];
      offsets[a] = u16(take_digit(term, axis.taps) * i32(axis.dilation) + i32(axis.offset) - i32(axis.lowest));
    }
    if (first_term + panel * box_columns >= image.terms) at[0] = -box_columns;  // which reads as zeros
    tma_load_windows(stage + Feed::start + panel * Feed::panel_bytes, map, at, offsets, barrier);
  }
}

// The same with cp.async, for any step, dilation and padding.
template <class Feed, int Threads>
KL_DEVICE void copy_windows(u32 stage, const Unfolding& image, u32 first_position, u32 first_term, i32 first_channel) {
  constexpr int across = Feed::width / 16, down = Threads / across, size = Feed::element_bytes;
  constexpr int panels = Feed::columns * size / Feed::width;
  const int own_byte = threadIdx.x % across * 16;
  i32 channels[panels], bytes[panels];
  u64 reaches[panels][Feed::axes];
  KL_UNROLL for (int panel = 0; panel < panels; ++panel) {
    u32 term = first_term + (panel * Feed::width + own_byte) / size;
    const bool is_a_term = term < u32(image.terms);
    channels[panel] = first_channel + take_digit(term, image.channels);
    bytes[panel] = is_a_term ? integer::clamp(image.stored_channels - channels[panel], 0, 16 / size) * size : 0;
    KL_UNROLL for (int a = 0; a < Feed::axes; ++a) {
      reaches[panel][a] = u64(take_digit(term, image.axes[a].taps)) * image.axes[a].dilation + image.axes[a].offset;
    }
  }
  KL_ROLLED for (int row = threadIdx.x / across; row < Feed::rows; row += down) {
    u32 position = first_position + row;
    const bool exists = position < u32(image.positions);
    u64 corner[Feed::axes];
    KL_UNROLL for (int a = 0; a < Feed::axes; ++a) corner[a] = u64(take_digit(position, image.axes[a].positions)) * image.axes[a].step;
    KL_UNROLL for (int panel = 0; panel < panels; ++panel) {
      bool inside = exists;
      u64 offset = position * image.image_stride + channels[panel] * size;
      KL_UNROLL for (int a = 0; a < Feed::axes; ++a) {
        const u64 at = corner[a] + reaches[panel][a];
        inside &= at < u64(image.axes[a].extent);
        offset += at * image.axes[a].stride;
      }
      const u32 to = stage + Feed::start + panel * Feed::panel_bytes + swizzle<Feed::width>(row * Feed::width + own_byte);
      copy_async(to, image.data + offset, inside ? bytes[panel] : 0);
    }
  }
}

}  // namespace kernloom
