// Copies between layouts, by the runtime's own kernel.
#include <kernloom/host/walks.h>

namespace kernloom::host {
namespace {

// Axis 0 becomes the destination's fastest. Axes that follow each other on both sides become one.
void add_axis(CopyJob& job, i64 extent, i64 to_stride, i64 from_stride, const char* name) {
  if (extent == 1) return;
  int axis = 0;
  while (axis < job.rank && job.to_stride[axis] < to_stride) ++axis;
  if (axis > 0 && to_stride == job.shape[axis - 1] * job.to_stride[axis - 1] && from_stride == job.shape[axis - 1] * job.from_stride[axis - 1]) {
    job.shape[axis - 1] *= extent;
    return;
  }
  if (job.rank == KERNLOOM_MAX_RANK) fail(KERNLOOM_WRONG_VALUE, "%s has too many axes to be copied", name);
  for (int later = job.rank++; later > axis; --later) {
    for (i64* values : {job.shape, job.to_stride, job.from_stride}) values[later] = values[later - 1];
  }
  job.shape[axis] = extent, job.to_stride[axis] = to_stride, job.from_stride[axis] = from_stride;
}

void copy_in_pieces(Call& call, CopyJob job) {
  job.pieces = ceil_div<i64>(job.shape[0] * job.element_bytes, CopyJob::piece_bytes);
  for (int axis = 1; axis < job.rank; ++axis) job.pieces *= job.shape[axis];
  call.launch(copy_functions[call.device().architecture], {{blocks_for(job.pieces, CopyJob::threads / 32), 1, 1}, CopyJob::threads}, job);
}

// Boxes count in 32 bits, so a larger copy is halved along the axis that spans most.
void copy_in_boxes(Call& call, CopyJob job) {
  const auto span_of = [&](int axis) { return (job.shape[axis] - 1) * larger(job.to_stride[axis], job.from_stride[axis]); };
  Stream to{job.element_bytes, {}}, from = to;
  i64 span = 0;
  int widest = 0;
  for (int axis = 0; axis < job.rank; ++axis) {
    to.strides[axis] = f64(job.to_stride[axis]), from.strides[axis] = f64(job.from_stride[axis]);
    span += span_of(axis), widest = span_of(axis) > span_of(widest) ? axis : widest;
  }
  if (!is_walkable(span)) {
    const i64 whole = job.shape[widest], half = job.shape[widest] = whole / 2;
    copy_in_boxes(call, job);
    job.to += half * job.to_stride[widest] * job.element_bytes, job.from += half * job.from_stride[widest] * job.element_bytes;
    job.shape[widest] = whole - half;
    return copy_in_boxes(call, job);
  }
  const i64* n = job.shape;
  const int threads = plan_boxes({{n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7]}, {}}, {to, from}, job.boxes, {&job.write, &job.read});
  const Launch geometry{{job.boxes.corners.count, 1, 1}, smaller(threads, CopyJob::threads), Boxes::slots * larger(job.element_bytes, 4)};
  call.launch(copy_functions[call.device().architecture], geometry, job);
}

}  // namespace

void Call::copy(const Array& to, const Array& from) {
  if (from.is_empty()) return;
  KL_WITNESS(copies(to, from));
  CopyJob job{};
  job.to = static_cast<u8*>(to.data), job.from = static_cast<const u8*>(from.data), job.element_bytes = smaller(from.element_bytes, 8);
  for (i64& extent : job.shape) extent = 1;
  const int words = from.element_bytes / job.element_bytes;
  add_axis(job, words, 1, 1, from.name);
  for (int axis = from.rank - 1; axis >= 0; --axis) {
    add_axis(job, from.stored_extent(axis), to.strides[axis] * words, from.strides[axis] * words, from.name);
  }
  const bool has_long_rows = job.to_stride[0] == 1 && job.from_stride[0] == 1 && job.shape[0] * job.element_bytes >= 256;
  has_long_rows ? copy_in_pieces(*this, job) : copy_in_boxes(*this, job);
}

}  // namespace kernloom::host
