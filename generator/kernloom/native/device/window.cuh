// Moving tiles between a Window and shared memory or the registers of an accumulator.
#pragma once
#include <kernloom/pipeline.cuh>
#include <kernloom/tensor.cuh>

namespace kernloom {

// The coordinates that pick one matrix of a window. Those that it lacks are zero.
struct Outer {
  i32 at[3];
};

// A subscript as a coordinate; one that does not fit stays outside.
KL_DEVICE i32 coordinate(i64 subscript) { return subscript == i32(subscript) ? i32(subscript) : -1; }

KL_DEVICE u8* row_start(const Window& window, Outer outer, i32 row) {
  u8* start = window.data + row * window.row_stride;
  KL_UNROLL for (int axis = 0; axis < 3; ++axis) start += outer.at[axis] * window.outer_stride[axis];
  return start;
}

KL_DEVICE bool has_matrix(const Window& window, Outer outer) {
  bool inside = true;
  KL_UNROLL for (int axis = 0; axis < 3; ++axis) inside &= u32(outer.at[axis]) < u32(window.outer[axis]);
  return inside;
}

KL_DEVICE Window rows_before(Window window, i32 end) {
  window.rows = end;
  return window;
}

// Two neighbouring columns of an aligned window, or zeros.
template <class T> KL_DEVICE Vector<T, 2> load_pair(const Window& window, Outer outer, i32 row, i32 column) {
  Vector<T, 2> pair{};
  if (row < window.rows && column < window.columns) {
    pair = load_global<Vector<T, 2>>(row_start(window, outer, row) + i64(column) * sizeof(T));
  }
  return pair;
}

// The same for a warp's 16 rows of 4 * Pairs columns, in the order of an accumulator.
template <int Pairs, bool Ahead = false, class T>
KL_DEVICE void load_pairs(Vector<T, 2>* pairs, const Window& window, Outer outer, i32 row, i32 column) {
  row += lane_index() / 4, column += lane_index() % 4 * 2;
  const u8* starts[2];
  i32 columns_left[2];
  KL_UNROLL for (int r = 0; r < 2; ++r) {
    starts[r] = row_start(window, outer, row + 8 * r) + i64(column) * sizeof(T);
    columns_left[r] = row + 8 * r < window.rows ? window.columns - column : 0;
  }
  KL_UNROLL for (int j = 0; j < Pairs; ++j) {
    pairs[j] = {};
    const u8* const from = starts[j % 2] + j / 2 * 8 * sizeof(T);
    if (j / 2 * 8 < columns_left[j % 2]) pairs[j] = Ahead ? load_global_ahead<Vector<T, 2>>(from) : load_global<Vector<T, 2>>(from);
  }
}

// Asks L2 for a warp's 16 rows of `Columns` columns.
template <class T, int Columns> KL_DEVICE void prefetch_rows(const Window& window, Outer outer, i32 row, i32 column) {
  row += lane_index() % 16;
  KL_UNROLL for (int byte = 0; byte < Columns * int(sizeof(T)); byte += 256) {
    const int at = column + (byte + lane_index() / 16 * 128) / int(sizeof(T));
    if (row < window.rows && at < window.columns) prefetch_l2(row_start(window, outer, row) + i64(at) * sizeof(T));
  }
}

template <class T> struct Halves {
  Unsigned<sizeof(T)> first, second;
};

template <bool Adds, class T> KL_DEVICE void store_element(u8* to, Unsigned<sizeof(T)> bits) {
  if constexpr (Adds) store_global(to, load_global<T>(to) + bit_cast<T>(bits));
  else store_global(to, bits);
}

// Two neighbouring columns, straight from registers.
template <bool Adds, class T>
KL_DEVICE void store_pair(const Window& window, Outer outer, i32 row, i32 row_end, i32 column, Vector<T, 2> pair) {
  if (row >= row_end || column >= window.columns) return;
  u8* to = row_start(window, outer, row) + column * window.column_stride;
  if (!Adds && window.aligned) return store_global(to, pair);
  const auto halves = bit_cast<Halves<T>>(pair);
  store_element<Adds, T>(to, halves.first);
  if (column + 1 < window.columns) store_element<Adds, T>(to + window.column_stride, halves.second);
}

// A warp's own ring of staging buffers. Each warp issues its own TMA stores, so an epilogue needs no block barrier.
template <int Buffers, int BufferBytes> struct Staging {
  u32 base, count = 0;

  // Stores 16 rows of 4 * Pairs columns. pairs[j] is row (j & 1) * 8 + lane / 4, column (j / 2) * 8 + lane % 4 * 2.
  // If `Transposed`, those rows are the window's columns. If `Cut`, they often end before the window does.
  template <int Rank, bool Adds, bool Transposed, bool Cut, int Pairs, class T>
  KL_DEVICE void store(const CUtensorMap& map, const Window& window, Outer outer, i32 own_row, i32 own_row_end, i32 own_column,
                       const Vector<T, 2>* pairs) {
    constexpr int size = sizeof(T), rows = Transposed ? 4 * Pairs : 16, columns = Transposed ? 16 : 4 * Pairs, width = columns * size;
    static_assert(rows * width <= BufferBytes && (width == 16 || width == 32 || width == 64 || width == 128));
    const i32 row = Transposed ? own_column : own_row, column = Transposed ? own_row : own_column;
    const i32 row_end = Transposed ? window.rows : own_row_end;
    const u32 buffer = base + count++ % Buffers * BufferBytes;
    const int lane = lane_index();
    tma_wait<Buffers - 1>();
    sync_warp();
    if constexpr (size == 2 && Pairs >= 4) {
      KL_UNROLL for (int j = 0; j < Pairs; j += 4) {
        const u32 words[] = {pairs[j].words[0], pairs[j + 1].words[0], pairs[j + 2].words[0], pairs[j + 3].words[0]};
        const int offset = Transposed ? (4 * j + lane / 16 * 8 + lane % 8) * width + lane / 8 % 2 * 16 : lane % 16 * width + 8 * j + lane / 16 * 16;
        store_matrices<Transposed>(buffer + swizzle<width>(offset), words);
      }
    } else {
      KL_UNROLL for (int j = 0; j < Pairs; ++j) {
        const int r = j % 2 * 8 + lane / 4, c = j / 2 * 8 + lane % 4 * 2;
        if constexpr (Transposed) {
          store_shared(buffer + swizzle<width>(c * width + r * size), bit_cast<Halves<T>>(pairs[j]).first);
          store_shared(buffer + swizzle<width>((c + 1) * width + r * size), bit_cast<Halves<T>>(pairs[j]).second);
        } else {
          store_shared(buffer + swizzle<width>(r * width + c * size), pairs[j]);
        }
      }
    }
    fence_async_proxy();
    sync_warp();
    // TMA would write up to the next 16 bytes of a row, and knows nothing of a row_end inside the tensor.
    const bool by_tma = window.aligned && (row + rows <= row_end || row_end == window.rows);
    if (Cut && !Adds && !by_tma && window.aligned) {
      KL_ROLLED for (int byte = 16 * lane; byte < larger(row_end - row, 0) * width; byte += 512) {
        const int at = column + byte % width / size;
        if (at >= window.columns) continue;
        store_global(row_start(window, outer, row + byte / width) + i64(at) * size, load_shared<Vector<u32, 4>>(buffer + swizzle<width>(byte)));
      }
      sync_warp();
    } else if (!by_tma) {
      constexpr int across = smaller(columns, 32), down = 32 / across, at_once = smaller(rows / down, 4);
      KL_ROLLED for (int c = lane % across; c < smaller(window.columns - column, columns); c += across) {
        u8* to = row_start(window, outer, row + lane / across) + (column + c) * window.column_stride;
        KL_ROLLED for (int r = lane / across; r < smaller(row_end - row, rows); r += at_once * down) {
          Unsigned<size> elements[at_once];
          KL_UNROLL for (int i = 0; i < at_once; ++i) elements[i] = load_shared<Unsigned<size>>(buffer + swizzle<width>((r + i * down) * width + c * size));
          KL_UNROLL for (int i = 0; i < at_once; ++i, to += down * window.row_stride) {
            if (r + i * down < row_end - row) store_element<Adds, T>(to, elements[i]);
          }
        }
      }
      sync_warp();
    }
    if (elect()) {
      i32 at[Rank] = {column, row};
      KL_UNROLL for (int axis = 2; axis < Rank; ++axis) at[axis] = outer.at[axis - 2];
      if (by_tma && row < row_end) {
        if constexpr (Adds) tma_add(map, at, buffer);
        else tma_store(map, at, buffer);
      }
      tma_commit();
    }
  }
};

// What TMA would do, with cp.async: Rows x Bytes of a window land as swizzled panels, with zeros outside it.
template <class T, int Rows, int Bytes, int Width, int Threads>
KL_DEVICE void copy_tile(u32 to, int panel_bytes, const Window& window, Outer outer, i32 row, i32 column) {
  constexpr int across = Width / 16, down = Threads / across;
  const bool inside = has_matrix(window, outer);
  const int own_row = threadIdx.x / across, own_byte = threadIdx.x % across * 16;
  const u8* start = row_start(window, outer, row + own_row) + i64(column) * sizeof(T) + own_byte;
  const int rows_left = inside ? window.rows - row - own_row : 0;
  const auto place = [&](int r, int byte) KL_LAMBDA {
    const int whole = r / 8 * 8;  // rows that the swizzle does not see
    return to + byte / Width * panel_bytes + whole * Width + swizzle<Width>((r - whole + own_row) * Width + own_byte);
  };
  if (window.columns - column >= Bytes / int(sizeof(T))) {
    KL_UNROLL for (int r = 0; r < Rows; r += down, start += down * window.row_stride) {
      KL_UNROLL for (int byte = 0; byte < Bytes; byte += Width) {
        if (r + down <= Rows || own_row + r < Rows) copy_async_or_zeros(place(r, byte), start + byte, r < rows_left);
      }
    }
    return;
  }
  const int bytes_left = (window.columns - column) * int(sizeof(T)) - own_byte;
  KL_ROLLED for (int r = 0; own_row + r < Rows; r += down, start += down * window.row_stride) {
    KL_UNROLL for (int byte = 0; byte < Bytes; byte += Width) {
      copy_async(place(r, byte), start + byte, r < rows_left ? larger(smaller(bytes_left - byte, 16), 0) : 0);
    }
  }
}

}  // namespace kernloom
