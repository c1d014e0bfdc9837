#include <kernloom/host/walks.h>

namespace kernloom::host {
namespace {

constexpr int sector_bytes = 32, line_bytes = 128, longest_side_for_vectors = 512;
constexpr f64 cached_bytes = 16 << 20;
constexpr i64 least_bytes_for_boxes = 1 << 20;  // below that, another launch costs more than scattered accesses

struct Space {
  int rank = 0;
  i64 extents[most_walked_indices] = {};

  explicit Space(List<i64> given) {
    for (i64 extent : given) extents[rank++] = larger<i64>(extent, 0);
  }

  // The inner of two that are joined runs on past its own extent, and the outer stays at 0.
  explicit Space(const Indices& indices) : Space(indices.extents) {
    for (int turn = 0; turn < rank * rank * 2 && indices.users.size(); ++turn) {
      const int inner = rank - 1 - turn / rank % rank, outer = rank - 1 - turn % rank;
      bool follows = inner != outer && extents[inner] > 1;
      for (const Stream& user : indices.users) follows &= user.strides[outer] == user.strides[inner] * f64(extents[inner]);
      if (follows) extents[inner] *= extents[outer], extents[outer] = 1;
    }
  }

  int long_axes() const {
    int found = 0;
    for (int i = 0; i < rank; ++i) found += extents[i] > 1;
    return found;
  }

  i64 count() const {
    for (int i = 0; i < rank; ++i) {
      if (extents[i] == 0) return 0;
    }
    i64 product = 1;
    for (int i = 0; i < rank; ++i) product *= extents[i];
    return product;
  }
};

// The indices, from the one that moves a stream least. Those that do not move it come last.
struct Order {
  int indices[most_walked_indices] = {};

  Order(const Space& space, const Stream& stream) {
    const auto key = [&](int i) { return space.extents[i] > 1 && stream.strides[i] > 0 ? stream.strides[i] : __builtin_inf(); };
    for (int placed = 0; placed < space.rank; ++placed) {
      const int index = space.rank - 1 - placed;
      int position = placed;
      for (; position > 0 && key(indices[position - 1]) > key(index); --position) indices[position] = indices[position - 1];
      indices[position] = index;
    }
  }
};

// A thread has up to `most`, of which it works out `together` at once, after an overhead that costs as much as so many.
struct Lanes {
  int most, together, overhead;
  bool may_adjoin = false;
};

// Lanes should fill their index, and lie far enough apart for a warp's access to be one run.
int index_for_lanes(const Space& space, const Stream& stream, Lanes lanes) {
  const Order order(space, stream);
  int best = 0;
  f64 best_score = 0, below = stream.element_bytes;
  for (int position = 0; position < space.rank; ++position) {
    const i64 extent = larger<i64>(space.extents[order.indices[position]], 1), step = ceil_div<i64>(extent, lanes.most);
    const i64 cost = lanes.overhead + ceil_div(extent, step * lanes.together) * lanes.together;
    const f64 filled = f64(extent) / f64(step * cost), run = smaller(1.0, below * f64(step) / line_bytes);
    const f64 score = filled * (0.5 + 0.5 * run);
    if (extent > 1 && score > 1.05 * best_score) best = order.indices[position], best_score = score;
    below *= f64(extent);
  }
  return best;
}

Walk walk_along(int laned, const Space& space, const Stream& stream, Lanes lanes) {
  const u32 end = space.rank ? u32(space.extents[laned]) : 1, strokes = larger(ceil_div<u32>(end, lanes.most), 1u);
  // Lanes are spread for a warp's sake. Where each has lines of its own anyway, they stay within a few pages.
  const bool adjoin = lanes.may_adjoin && stream.strides[laned] * stream.element_bytes >= line_bytes;
  const u32 step = adjoin ? 1 : strokes, scale = adjoin ? larger(ceil_div(end, strokes), 1u) : 1;
  Walk walk{{}, small_divider(step), end, adjoin ? scale : u32(lanes.most), space.count() > 0, 0};
  const Order order(space, stream);
  for (int position = 0; position < space.rank; ++position) {
    const int index = order.indices[position];
    const u32 values = index == laned ? strokes : u32(space.extents[index]);
    walk.digits[index] = {small_divider(walk.count), small_divider(values), index == laned ? scale : 1, index == laned ? step : 0};
    walk.count *= values;
  }
  return walk;
}

Walk walk_of(const Space& space, const Stream& stream, Lanes lanes = {1, 1, 0}) {
  return walk_along(index_for_lanes(space, stream, lanes), space, stream, lanes);
}

// How many flat numbers in a row are neighbours in memory.
i64 dense_run(const Space& space, const Stream& stream, const Walk& walk) {
  const Order order(space, stream);
  i64 run = 1, elements = 1;
  for (int position = 0; position < space.rank && stream.strides[order.indices[position]] == f64(elements); ++position) {
    run *= walk.digits[order.indices[position]].values.divisor, elements *= space.extents[order.indices[position]];
  }
  return run;
}

f64 least_stride(const Space& space, const Stream& stream) {
  const int index = Order(space, stream).indices[0];
  return space.rank && space.extents[index] > 1 && stream.strides[index] > 0 ? stream.strides[index] : __builtin_inf();
}

// Doubles the first side, in the stream's order, that keeps its run under `bytes`. False if that cannot be.
bool lengthen_run(Space& box, const Space& space, const Stream& stream, i64 bytes) {
  i64 run = stream.element_bytes;
  const Order order(space, stream);
  for (int position = 0; position < space.rank; ++position) {
    i64 &side = box.extents[order.indices[position]], extent = space.extents[order.indices[position]];
    if ((run *= side) >= bytes) return false;
    if (side >= extent) continue;
    const i64 longer = smaller(smaller(2 * side, extent), Boxes::lanes * Boxes::threads / (box.count() / side));
    if (longer < extent && longer < 2 * side) return false;
    side = longer;
    return true;
  }
  return false;
}

// The streams' runs grow in turn, until the box is full. Then the boxes along each axis are made equal.
Space box_in(const Space& space, List<Stream> streams) {
  Space box = space;
  for (i64& side : box.extents) side = 1;
  for (i64 bytes = 2; bytes <= 8 * Boxes::lanes * Boxes::threads; bytes *= 2) {
    for (const Stream& stream : streams) {
      while (lengthen_run(box, space, stream, bytes)) {}
    }
  }
  for (int i = 0; i < space.rank; ++i) {
    const i64 extent = larger<i64>(space.extents[i], 1), equal = ceil_div(extent, ceil_div(extent, box.extents[i]));
    const i64 alignment = extent % 16 == 0 ? 16 : extent % Boxes::vector == 0 ? Boxes::vector : 1;  // aligned runs stay so
    box.extents[i] = smaller(box.extents[i], ceil_div(equal, alignment) * alignment);
  }
  return box;
}

// Slots lie in the write's order. An odd pitch lets a read's neighbouring threads meet different banks.
void lay_out_slots(const Space& box, List<Stream> streams, Boxes& boxes) {
  const Order order(box, *streams.begin());
  i64 pitch = 1, rest = box.count();
  for (int position = 0; position < box.rank; ++position) {
    const int index = order.indices[position];
    for (const Stream& stream : streams) {
      if (Order(box, stream).indices[0] == index && (pitch | 1) * rest <= Boxes::slots) pitch |= 1;
    }
    boxes.sides[index].pitch = u32(pitch);
    pitch *= box.extents[index], rest /= box.extents[index];
  }
}

// The index along which the stream's elements can move as aligned vectors, or -1.
int index_for_vectors(const Space& space, const Space& box, const Stream& stream) {
  const int along = Order(space, stream).indices[0];
  bool fits = stream.start && uintptr_t(stream.start) % (Boxes::vector * stream.element_bytes) == 0 && stream.strides[along] == 1;
  for (int i = 0; i < space.rank; ++i) {
    if (i != along && space.extents[i] > 1) fits &= i64(stream.strides[i]) % Boxes::vector == 0;
  }
  fits &= space.extents[along] % Boxes::vector == 0 && box.extents[along] % Boxes::vector == 0 && space.count() > 0;
  return fits && box.extents[along] <= longest_side_for_vectors ? along : -1;
}

// The vectors of a long side are lanes, so that few threads lie along it. Theirs meet in the banks of shared memory.
Walk walk_in_vectors(Space box, const Stream& stream, int along, u32 pitch) {
  box.extents[along] /= Boxes::vector;
  Stream of_vectors{Boxes::vector * stream.element_bytes, {}};
  for (int i = 0; i < box.rank; ++i) of_vectors.strides[i] = i == along ? 0.5 : stream.strides[i];
  const Lanes lanes{Boxes::vector_lanes, Boxes::vector_lanes, 2};
  const int laned = box.extents[along] > 8 ? along : index_for_lanes(box, of_vectors, lanes);
  Walk walk = walk_along(laned, box, of_vectors, lanes);
  walk.digits[along].scale = Boxes::vector, walk.digits[along].step *= Boxes::vector;
  walk.step = small_divider(walk.digits[laned].step), walk.vector_pitch = pitch;
  return walk;
}

}  // namespace

bool lies_across(const Array& input, const Array& result) {
  int last = input.rank - 1;
  i64 run = 1;  // that both have in the same order
  for (; last >= 0 && (input.shape[last] == 1 || input.strides[last] == run); --last) run *= input.shape[last];
  bool runs_across = false, repeats = false;
  for (int axis = 0; axis <= last; ++axis) {
    if (input.shape[axis] > 1) runs_across |= input.strides[axis] == run, repeats |= input.strides[axis] == 0;
  }
  const bool is_large = input.span_bytes() >= least_bytes_for_boxes;
  return runs_across && !repeats && is_large && run * input.element_bytes < sector_bytes && result.strides[result.rank - 1] == 1;
}

WalkedRows walked_rows(const Device& device, List<i64> row_extents, const Stream& by_rows, const Indices& columns,
                       const Stream& by_columns, const ReduceLimits& limits) {
  const Space row_space(row_extents), column_space(columns);
  const Walk row_walk = walk_of(row_space, by_rows), column_walk = walk_of(column_space, by_columns, {limits.unroll, limits.unroll, 0, true});
  const i64 rows = row_walk.count, chunks = column_walk.count;
  // A warp takes the run that is contiguous, and as many of the other kind as there is room for.
  const bool is_down = least_stride(row_space, by_rows) < least_stride(column_space, by_columns);
  const i64 run = is_down ? dense_run(row_space, by_rows, row_walk) : dense_run(column_space, by_columns, column_walk);
  // Along a short row, two turns each halve the cost of finding it.
  const int together = power_of_two_from(!is_down && 8 < run && run <= 32 ? ceil_div<i64>(run, 2) : larger<i64>(run, 1), 32);
  const int spacing = power_of_two_from(rows, is_down ? together : 32 / together);
  const i64 capacity = i64(device.multiprocessors) * 1024;
  // Several waves of small blocks end evenly, but a thread needs a few turns to repay its merging.
  const i64 for_one_wave = capacity / larger<i64>(rows, 1), for_several = limits.merges_slowly ? 0 : smaller(4 * for_one_wave, chunks / 4);
  // The rows that are under way together should stay in L2 for their second reading.
  const f64 row_bytes = f64(column_space.count()) * by_columns.element_bytes;
  const i64 for_cache = limits.rereads && !is_down ? i64(f64(capacity) * row_bytes / cached_bytes) : 0;
  const i64 members = smaller(larger(larger<i64>(32 / spacing, for_cache), larger(for_one_wave, for_several)), chunks);
  const int most_threads = larger(for_one_wave, for_cache) * spacing >= 512 ? limits.max_threads : 256;
  int size = power_of_two_from(members, most_threads / spacing);
  if (size > members && (size * spacing > 32 || 4 * members < 3 * size)) size = larger(size / 2, 1);
  const int threads = size * spacing <= 32 ? most_threads : size * spacing;
  const i64 row_blocks = ceil_div<i64>(rows, threads / size);
  const i64 turns = chunks / size, room = capacity / larger<i64>(row_blocks * threads, 1);
  const int parts = room >= 2 && turns >= 4 ? int(smaller(room, turns / 2)) : 1;
  KL_WITNESS(splits_sum(parts));
  const ReduceGeometry geometry{{rows, chunks, size, spacing, parts, parts, 0, nullptr}, threads, row_blocks, true};
  // Blocks that each write a part of a sector are slow. So the last launch has wide ones, if few parts are to be merged.
  const i64 wide_blocks = ceil_div<i64>(larger<i64>(rows, 1), limits.max_threads), wide = ceil_div(larger<i64>(rows, 1), 32 * wide_blocks) * 32;
  const int sharing = int(smaller(larger<i64>(chunks, 1), 4 * capacity / (wide_blocks * wide) + 1));
  const bool widens = is_down && spacing == 32 && row_blocks > 1 && parts <= 64;
  return {row_walk, column_walk, geometry, {{rows, chunks, 1, spacing, sharing, parts, 0, nullptr}, wide, wide_blocks, widens}};
}

Walk whole_rows(const Indices& rows, const Stream& by_rows, int lanes) { return walk_of(Space(rows), by_rows, {lanes, lanes, 0}); }

Array in_order_of_rows(Call& call, const Array& result, const Stream& by_axes, u32 row_axes) {
  Space rows(List<i64>{});
  for (; rows.rank < result.rank; ++rows.rank) rows.extents[rows.rank] = row_axes >> rows.rank & 1 ? result.shape[rows.rank] : 1;
  const Order order(rows, by_axes);
  i64 run = 1;  // that both have in the same order
  for (int axis = result.rank - 1, position = 0; axis >= 0; run *= rows.extents[axis--]) {
    if (rows.extents[axis] > 1 && order.indices[position++] != axis) break;
  }
  const bool is_large = result.span_bytes() >= least_bytes_for_boxes;
  if (!is_large || run == rows.count() || run * result.element_bytes >= sector_bytes || result.strides[result.rank - 1] != 1) return result;
  Array staged = result;
  i64 count = 1;
  for (int position = 0; position < result.rank; count *= result.shape[order.indices[position++]]) staged.strides[order.indices[position]] = count;
  staged.data = call.scratch_bytes(count * result.element_bytes);
  return staged;
}

int plan_boxes(const Indices& indices, List<Stream> streams, Boxes& boxes, List<Walk*> walks) {
  const Space space(indices), box = box_in(space, streams);
  Space grid = space;
  for (int i = 0; i < space.rank; ++i) {
    grid.extents[i] = ceil_div(space.extents[i], box.extents[i]);
    boxes.sides[i] = {u32(box.extents[i]), u32(space.extents[i]), 0};
  }
  boxes.corners = walk_of(grid, *streams.begin());
  lay_out_slots(box, streams, boxes);
  // Longer strokes spend less on finding their place among many indices, but wait for memory twice.
  const int lanes = Boxes::lanes * (space.rank >= 5 && space.long_axes() >= 4 ? 2 : 1);
  u32 most = 1;
  const Stream* stream = streams.begin();
  for (Walk* walk : walks) {
    const int along = index_for_vectors(space, box, *stream);
    // The kernel writes vectors along its last index, whose slots must be neighbours.
    const bool is_fit = stream != streams.begin() || (along == space.rank - 1 && boxes.sides[along].pitch == 1);
    *walk = along < 0 || !is_fit ? walk_of(box, *stream, {lanes, Boxes::lanes, 12}) : walk_in_vectors(box, *stream, along, boxes.sides[along].pitch);
    ++stream;
    most = larger(most, walk->count);
  }
  const u32 turns = ceil_div<u32>(most, 2 * Boxes::threads);
  return ceil_div<u32>(most, 32 * turns) * 32;
}

}  // namespace kernloom::host
