#include <kernloom/host/portions.h>

namespace kernloom::host {
namespace {

// Of scratch memory, for each multiprocessor. Launches on less would be mostly their start and end.
constexpr f64 least_bytes = 64 << 10;
constexpr f64 share = 0.97;  // the launches take a little more for themselves

}  // namespace

f64 scratch_size(int element_bytes, List<i64> shape) {
  f64 rows = 1, row_bytes = element_bytes;
  for (const i64& extent : shape) (&extent == shape.end() - 1 ? row_bytes : rows) *= f64(larger<i64>(extent, 0));
  return rows * __builtin_ceil(row_bytes / 16) * 16;
}

Portions::Portions(Call& call, [[maybe_unused]] const char* size, i64 extent, i64 granule, const List<TensorAxis>& axes, f64 bytes,
                   bool has_own_weights)
    : call_(call), axes_(axes), extent_(extent), longest_(extent), current_(extent), has_own_weights_(has_own_weights),
      was_repeating_(call.is_repeating_) {
  ++call.open_portions_;
  const f64 room = share * larger(call.tensor_bytes(), least_bytes * call.device().multiprocessors);
  if (bytes <= room || extent <= granule) return;
  const i64 granules = ceil_div(extent, granule), fitting = larger<i64>(i64(room / bytes * f64(extent)) / granule, 1);
  longest_ = ceil_div(granules, ceil_div(granules, fitting)) * granule;
  if (longest_ < extent) KL_WITNESS(portioned(size, longest_, ceil_div(extent, longest_)));
}

Portions::~Portions() {
  move_to(0, extent_);
  --call_.open_portions_;
  call_.is_repeating_ = was_repeating_;
}

bool Portions::next() {
  const i64 start = has_begun_ ? start_ + current_ : 0;
  if (has_begun_ && start >= extent_) return false;
  move_to(start, smaller(longest_, extent_ - start));
  if (has_begun_) {
    call_.spare_scratch_of_portion();
    call_.is_repeating_ = true;
    KL_WITNESS(repeats());
  }
  has_begun_ = true;
  return true;
}

void Portions::move_to(i64 start, i64 length) {
  for (const auto& [tensor, axis] : axes_) {
    Array& array = call_.arrays_[tensor];
    const i64 steps = array.packed && axis == array.rank - 1 ? (start - start_) / 2 : start - start_;
    array.data = reinterpret_cast<void*>(uintptr_t(array.data) + steps * array.strides[axis] * array.element_bytes);
    array.shape[axis] = length;
  }
  call_.weights_changed_ += length != current_ || (has_own_weights_ && start != start_);
  start_ = start, current_ = length;
}

}  // namespace kernloom::host
