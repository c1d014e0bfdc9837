#include <kernloom/host/windows.h>

namespace kernloom::host {
namespace {

bool is_tma_stride(i64 bytes) { return bytes % 16 == 0 && bytes >> 40 == 0; }

// A tensor with its axes in the order outer, rows, columns.
struct Sorted {
  Array array;
  int first_row, first_column;

  Sorted(const Array& source, List<Axis> outer, List<Axis> rows, List<Axis> columns)
      : array(source), first_row(int(outer.size())), first_column(int(outer.size() + rows.size())) {
    array.rank = 0, array.packed = false;  // the extents count stored elements
    for (List<Axis> group : {outer, rows, columns}) {
      for (const Axis& axis : group) {
        array.data = static_cast<u8*>(array.data) + axis.offset * source.strides[axis.number] * source.element_bytes;
        array.shape[array.rank] = larger<i64>(axis.extent, 0);
        array.strides[array.rank++] = axis.extent == 1 ? 0 : source.strides[axis.number];
      }
    }
  }

  // Whether the axes from `first` to `end` step as one; if so, its extent and its stride in bytes.
  bool fold(int first, int end, i32& extent, i64& stride) const {
    extent = 1, stride = 0;
    for (int axis = end - 1; axis >= first; extent *= i32(array.shape[axis--])) {
      const i64 own = array.strides[axis] * array.element_bytes;
      if (extent == 1) stride = own;
      else if (array.shape[axis] > 1 && own != stride * extent) return false;
    }
    return true;
  }

  void require_32_bits(int first, int end) const {
    f64 extent = 1;
    for (int axis = first; axis < end; ++axis) extent *= f64(array.shape[axis]);
    if (extent > longest_side) fail(KERNLOOM_WRONG_VALUE, "%s has %.0f elements along one side, and tensor cores take under 2^31", array.name, extent);
  }

  bool fill(Window& window) const {
    for (int axis = 0; axis < first_row; ++axis) require_32_bits(axis, axis + 1);
    require_32_bits(first_row, first_column);
    require_32_bits(first_column, array.rank);
    window = {static_cast<u8*>(array.data), 0, 0, {}, 0, 0, {1, 1, 1}, false};
    if (!fold(first_row, first_column, window.rows, window.row_stride)) return false;
    if (!fold(first_column, array.rank, window.columns, window.column_stride)) return false;
    if (window.columns == 1) window.column_stride = array.element_bytes;
    for (int axis = 0; axis < first_row; ++axis) fold(axis, axis + 1, window.outer[axis], window.outer_stride[axis]);
    window.aligned = is_loadable(window) && i64(window.columns) * array.element_bytes % 16 == 0;
    return true;
  }

  bool is_loadable(const Window& window) const {
    bool loadable = uintptr_t(window.data) % 16 == 0 && window.column_stride == array.element_bytes && is_tma_stride(window.row_stride);
    for (i64 stride : window.outer_stride) loadable &= is_tma_stride(stride);
    return loadable;
  }

  void move_to_scratch(Call& call) {
    i64 stride = 1;
    for (int axis = array.rank - 1; axis >= 0; --axis) {
      array.strides[axis] = array.shape[axis] == 1 ? 0 : stride;
      stride = count_of({stride, array.shape[axis]});
      const i64 line = (stride * array.element_bytes > 512 ? 128 : 16) / array.element_bytes;
      if (axis == first_column) stride = ceil_div(stride, line) * line;
    }
    array.data = call.scratch_bytes(count_of({stride, array.element_bytes}));
  }
};

}  // namespace

Window operand(Call& call, const Array& array, List<Axis> outer, List<Axis> rows, List<Axis> columns, bool whole_pairs) {
  Sorted sorted(array, outer, rows, columns);
  // A tensor map cannot be empty. One zero serves, since whatever lies outside a window reads as zero too.
  if (sorted.array.is_empty()) return {static_cast<u8*>(call.scratch_bytes(16, true)), 0, array.element_bytes, {}, 1, 1, {1, 1, 1}, false};
  Window window;
  if (sorted.fill(window) && sorted.is_loadable(window) && !(whole_pairs && window.columns % 2)) return window;
  const Array original = sorted.array;
  sorted.move_to_scratch(call);
  call.copy(sorted.array, original);
  sorted.fill(window);
  return window;
}

Result::Result(Call& call, const Array& array, List<Axis> outer, List<Axis> rows, List<Axis> columns, bool adds) {
  Sorted sorted(array, outer, rows, columns);
  unfolded = sorted.array;
  if (!sorted.fill(window)) {
    sorted.move_to_scratch(call);
    if (adds) call.copy(sorted.array, unfolded);
    sorted.fill(window);
  }
  folded = sorted.array;
}

void Result::deliver(Call& call) const {
  if (folded.data != unfolded.data) call.copy(unfolded, folded);
}

CUtensorMap operand_map(const Window& window, const Box& box) {
  MapDescription map{window.data, {u64(window.columns), u64(window.rows)}, {u64(window.row_stride)},
                     {u16(box.columns), u16(box.rows), 1, 1, 1}, u16(box.swizzle), u16(box.l2_promotion),
                     u8(box.rank), u8(box.element_bytes), box.format};
  for (int axis = 0; axis < 3; ++axis) map.shape[axis + 2] = window.outer[axis], map.stride[axis + 1] = window.outer_stride[axis];
  return encoded(map);
}

void map_with_edge(const Window& window, Box box, i64 rows, CUtensorMap& whole, CUtensorMap& edge) {
  whole = operand_map(window, box);
  box.rows = int(rows % box.rows);
  edge = box.rows ? operand_map(window, box) : whole;
}

CUtensorMap result_map(const Window& window, const Box& box) {
  KL_WITNESS(maps_result(window.aligned));
  return window.aligned ? operand_map(window, box) : CUtensorMap{};
}

Array with_aligned_axis(Call& call, const Array& array, int axis, int granule) {
  bool aligned = uintptr_t(array.data) % 16 == 0 && array.strides[axis] == 1;
  for (int other = 0; other < array.rank; ++other) aligned &= other == axis || array.strides[other] * array.element_bytes % 16 == 0;
  if (aligned || array.is_empty()) return array;
  Array copy = array;
  copy.strides[axis] = 1;
  i64 stride = ceil_div<i64>(array.shape[axis], granule) * granule;
  for (int other = array.rank - 1; other >= 0; --other) {
    if (other != axis) copy.strides[other] = stride, stride = count_of({stride, array.shape[other]});
  }
  copy.data = call.scratch_bytes(count_of({stride, array.element_bytes}));
  call.copy(copy, array);
  return copy;
}

bool is_mappable(const Array& array, bool stored) {
  const i64 row_bytes = array.stored_extent(array.rank - 1) * array.element_bytes;
  bool mappable = array.takes_vectors(array.packed ? 32 : 16 / array.element_bytes) && !(stored && row_bytes % 16);
  for (int axis = 0; axis < array.rank; ++axis) mappable &= array.shape[axis] >> 30 == 0 && is_tma_stride(array.strides[axis] * 16);
  return mappable || array.is_empty();
}

CUtensorMap tensor_map(Call& call, const Array& array, List<int> box, int swizzle, int l2_promotion, MapFormat format) {
  const bool empty = array.is_empty();
  const int halves = array.element_bytes == 16 ? 2 : 1;  // TMA's widest element has 8 bytes
  MapDescription map{empty ? call.scratch_bytes(16, true) : array.data, {}, {}, {}, u16(swizzle), u16(l2_promotion),
                     u8(array.rank), u8(array.element_bytes / halves), format};
  for (int axis = 0; axis < array.rank; ++axis) {
    const int own = array.rank - 1 - axis;
    map.shape[axis] = empty ? 1 : array.stored_extent(own) * (axis ? 1 : halves);
    map.box[axis] = u16(box.begin()[own] * (axis ? 1 : halves));
    if (axis) map.stride[axis - 1] = array.strides[own] * array.element_bytes;
  }
  return encoded(map);
}

}  // namespace kernloom::host
