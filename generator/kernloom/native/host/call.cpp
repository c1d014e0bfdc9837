// Running a call: errors, scratch memory, the choice of schedule, and launches.
#include <alloca.h>
#include <kernloom/host/call.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <exception>

namespace kernloom::host {
namespace {

thread_local char error_text[2600], schedule_text[1000];
constexpr i64 largest_count = i64(1) << 62;

}  // namespace

void fail(kernloom_status status, const char* format, ...) {
  Failure failure{status, ""};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(failure.message, sizeof failure.message, format, arguments);
  va_end(arguments);
  throw failure;
}

const char* last_error() { return error_text; }
const char* last_schedule() { return schedule_text; }

kernloom_status guarded(const char* name, void (*action)(void*), void* context) noexcept {
  try {
    action(context);
    return KERNLOOM_OK;
  } catch (const Failure& failure) {
    snprintf(error_text, sizeof error_text, "%s: %s", name, failure.message);
    return failure.status;
  } catch (const std::exception& error) {
    snprintf(error_text, sizeof error_text, "%s: %s", name, error.what());
    return KERNLOOM_FAILED;
  }
}

kernloom_status invoke(const Kernel& kernel, const kernloom_tensor* const* tensors, const Scalar* scalars, void* stream,
                       Steering steering) noexcept {
  Array* storage = static_cast<Array*>(alloca(2 * kernel.tensor_count * sizeof(Array)));
  schedule_text[0] = 0;
  return guarded(kernel.name, [&] {
    Call call(kernel, tensors, storage, stream, steering);
    kernel.run(call, scalars);
    call.finish();
  });
}

bool Array::is_empty() const {
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis] == 0) return true;
  }
  return false;
}

i64 Array::span_bytes() const {
  i64 last = 0;
  for (int axis = 0; axis < rank; ++axis) last += (stored_extent(axis) - 1) * strides[axis];
  return is_empty() ? 0 : (last + 1) * element_bytes;
}

bool Array::takes_vectors(int count) const {
  const int bytes = packed ? count / 2 : count * element_bytes;
  bool aligned = uintptr_t(data) % bytes == 0 && (strides[rank - 1] == 1 || stored_extent(rank - 1) == 1);
  for (int axis = 0; axis < rank - 1; ++axis) aligned &= strides[axis] * element_bytes % bytes == 0;
  KL_WITNESS(tested_for_vectors(*this, count, aligned || is_empty()));
  return aligned || is_empty();
}

bool Array::is_compact(bool is_dense) const {
  return span_bytes() / element_bytes >> 31 == 0 && (!is_dense || strides[rank - 1] == 1 || shape[rank - 1] <= 1);
}

bool Array::is_in_phase(const Array& other, int count) const {
  bool in_phase = strides[rank - 1] == 1 && (uintptr_t(data) / element_bytes - uintptr_t(other.data) / other.element_bytes) % count == 0;
  for (int axis = 0; axis < rank - 1; ++axis) in_phase &= (strides[axis] - other.strides[axis]) % count == 0;
  return in_phase;
}

bool Array::merges(int first, int count) const {
  i64 stride = merged(first, count).strides[first];
  bool follows = true;
  for (int axis = first + count - 1; axis >= first; stride *= shape[axis--]) follows &= shape[axis] == 1 || strides[axis] == stride;
  return follows || is_empty();
}

Array Array::merged(int first, int count) const {
  Array result = *this;
  result.rank -= count - 1;
  for (int axis = first + 1; axis < first + count; ++axis) {
    result.shape[first] = integer::multiply(result.shape[first], shape[axis]);
    if (shape[axis] != 1) result.strides[first] = strides[axis];
  }
  for (int axis = first + 1; axis < result.rank; ++axis) {
    result.shape[axis] = shape[axis + count - 1], result.strides[axis] = strides[axis + count - 1];
  }
  return result;
}

Divider divider(i64 divisor) {
  divisor = larger<i64>(divisor, 1);
  const int shift = divisor == 1 ? 0 : 64 - __builtin_clzll(divisor - 1);
  return {divisor, u64((u128((u64(1) << shift) - divisor) << 64) / u64(divisor)) + 1, shift};
}

i64 count_of(List<i64> extents) {
  i64 count = 1;
  for (i64 extent : extents) {
    if (extent <= 0) return 0;
  }
  for (i64 extent : extents) {
    if (__builtin_mul_overflow(count, extent, &count) || count > largest_count) fail(KERNLOOM_WRONG_VALUE, "the sizes multiply to more than 2^62");
  }
  return count;
}

struct Call::Allocation {
  void* data;
  u64 bytes;
  Allocation* next;
  bool is_for_portion, is_spare = false;
  const void* owner = nullptr;  // if it holds weights
  u64 weights_changed = 0;
};

Call::Call(const Kernel& kernel, const kernloom_tensor* const* tensors, Array* storage, void* stream, Steering steering)
    : kernel_(kernel), given_(tensors), arrays_(storage), unfolded_(storage + kernel.tensor_count), stream_(stream), steering_(steering) {}

Call::~Call() {
  while (const Allocation* allocation = allocations_) {
    if (const Allocator* allocator = steering_.allocator) allocator->free(allocator->context, allocation->data, allocation->bytes);
    else if (!steering_.workspace) driver::free_scratch(allocation->data, stream_);
    allocations_ = allocation->next;
    delete allocation;
  }
  driver::leave(switched_);
}

void Call::note_schedule(const char* name) {
  if (is_repeating_ || strlen(schedule_text) + strlen(name) + 3 > sizeof schedule_text) return;
  strcat(strcat(schedule_text, schedule_text[0] ? ", " : ""), name);
}

Call::Allocation& Call::allocate(u64 bytes) {
  Allocation* spare = nullptr;
  for (Allocation* each = allocations_; each; each = each->next) {
    if (each->is_spare && each->bytes >= bytes && (!spare || each->bytes <= spare->bytes)) spare = each;
  }
  if (spare) {
    spare->is_spare = false, spare->owner = nullptr;
    return *spare;
  }
  const Allocator* allocator = steering_.allocator;
  void* data = steering_.workspace ? steering_.workspace->take(bytes)
               : allocator         ? allocator->allocate(allocator->context, bytes)
                                   : driver::allocate_scratch(*device_, bytes, stream_);
  if (!data) fail(KERNLOOM_FAILED, "allocating scratch memory of %llu bytes failed", (unsigned long long)bytes);
  driver::expose({uintptr_t(data), uintptr_t(data) + bytes, true, "scratch memory"});
  allocations_ = new Allocation{data, bytes, allocations_, open_portions_ > 0};
  return *allocations_;
}

void Call::spare_scratch_of_portion() {
  for (Allocation* each = allocations_; each; each = each->next) {
    each->is_spare = each->is_for_portion && !(each->owner && each->weights_changed == weights_changed_);
  }
}

f64 Call::tensor_bytes() const {
  f64 total = 0;
  for (int index = 0; index < kernel_.tensor_count; ++index) {
    if (!is_given(index)) continue;
    const kernloom_tensor& given = *given_[index];
    f64 bytes = arrays_[index].element_bytes;
    for (int axis = 0; axis < given.rank; ++axis) bytes *= f64(given.shape[axis]);
    total += bytes;
  }
  return total;
}

void* Call::scratch_bytes(i64 bytes, bool zeroed) {
  if (bytes == 0) return nullptr;
  bytes = ceil_div<i64>(bytes, 16) * 16;
  void* data = allocate(bytes).data;
  if (zeroed && !only_counts()) driver::fill_with_zeros(data, bytes, stream_);
  return data;
}

void* Call::scratch_for_weights(const void* owner, i64 bytes, bool& is_filled) {
  Allocation* own = allocations_;
  while (own && !(own->owner == owner && own->weights_changed == weights_changed_)) own = own->next;
  is_filled = own;
  if (!own) own = &allocate(ceil_div<i64>(larger<i64>(bytes, 1), 16) * 16);
  own->owner = owner, own->weights_changed = weights_changed_;
  return own->data;
}

Array Call::scratch(int element_bytes, bool packed, List<i64> shape, Scratch kind) {
  Array array{{nullptr, 0, int(shape.size()), {}, {}}, "scratch memory", element_bytes, packed};
  if (array.rank > KERNLOOM_MAX_RANK) fail(KERNLOOM_FAILED, "an intermediate has more than 8 axes");
  for (int axis = 0; axis < array.rank; ++axis) array.shape[axis] = larger<i64>(shape.begin()[axis], 0);
  place_in_scratch(array, kind);
  return array;
}

void Call::stand_in(int index, int element_bytes, List<i64> shape) {
  const TensorParameter& parameter = kernel_.tensors[index];
  if (!is_given(index)) arrays_[index] = scratch(element_bytes, parameter.packed, shape, parameter.read ? Scratch::zeroed : Scratch::padded);
}

bool Call::only_asks_for_saved_bytes(i64 bytes) const {
  if (steering_.saved_bytes) *steering_.saved_bytes = bytes;
  return steering_.saved_bytes;
}

Array Call::next_part_of(const Array& saved, bool is_written, int element_bytes, List<i64> shape) {
  constexpr i64 alignment = 256;  // SAVED_ALIGNMENT in language/program.py
  if (saved.shape[0] && (saved.strides[0] != 1 || uintptr_t(saved.data) % 16)) {
    fail(KERNLOOM_WRONG_VALUE, "saved must be contiguous, and aligned to 16 bytes");
  }
  Array part{{static_cast<u8*>(saved.data) + saved_so_far_, 0, int(shape.size()), {}, {}}, "saved", element_bytes, false};
  i64 count = 1;
  for (int axis = part.rank - 1; axis >= 0; --axis) {
    part.shape[axis] = shape.begin()[axis], part.strides[axis] = count;
    count = count_of({count, part.shape[axis]});
  }
  const i64 bytes = count_of({count, element_bytes}), padded = ceil_div(bytes, alignment) * alignment;
  if (is_written) clear_saved(saved, saved_so_far_ + bytes, saved_so_far_ + padded);
  saved_so_far_ += padded;
  return part;
}

void Call::clear_rest_of(const Array& saved) { clear_saved(saved, saved_so_far_, saved.shape[0]); }

void Call::clear_saved(const Array& saved, i64 from, i64 to) {
  if (from < to && !only_counts()) driver::fill_with_zeros(static_cast<u8*>(saved.data) + from, to - from, stream_);
}

void Call::place_in_scratch(Array& array, Scratch kind) {
  i64 stride = 1;
  for (int axis = array.rank - 1; axis >= 0; --axis) {
    array.strides[axis] = stride;
    const i64 step = axis == array.rank - 1 && kind != Scratch::dense ? 16 / array.element_bytes : 1;
    stride = count_of({stride, ceil_div(array.stored_extent(axis), step), step});
  }
  array.data = scratch_bytes(count_of({stride, array.element_bytes}), kind == Scratch::zeroed);
}

void Call::launch_packed(Function& function, const Launch& geometry, void** arguments) {
  const long long x = geometry.grid[0], y = geometry.grid[1], z = geometry.grid[2];
  if (x <= 0 || y <= 0 || z <= 0) return;
  if (x >> 31 || y >> 16 || z >> 16) {
    fail(KERNLOOM_WRONG_VALUE, "a grid of [%lld, %lld, %lld] blocks is over the limit of [2^31 - 1, 65535, 65535]", x, y, z);
  }
  const int shared_limit = architectures[device_->architecture].shared_bytes;
  if (geometry.threads < 1 || geometry.threads > 1024 || geometry.shared_bytes < 0 || geometry.shared_bytes > shared_limit) {
    fail(KERNLOOM_WRONG_VALUE, "a block of %lld threads and %lld bytes of shared memory is outside the limits of 1024 and %d",
         (long long)geometry.threads, (long long)geometry.shared_bytes, shared_limit);
  }
  const i64 blocks = count_of({geometry.cluster[0], geometry.cluster[1], geometry.cluster[2]});
  if (blocks < 1 || blocks > max_cluster || x % geometry.cluster[0] || y % geometry.cluster[1] || z % geometry.cluster[2]) {
    fail(KERNLOOM_WRONG_VALUE, "a cluster has 1 to 8 blocks and must divide the grid, [%lld, %lld, %lld]", x, y, z);
  }
  if (steering_.report) *steering_.report = {*device_, geometry};
  if (!only_counts()) driver::launch(*device_, function, geometry, arguments, stream_);
}

void Choice::offer(int first, int number, const char* name, bool fits, bool wanted, f64 cost) {
  if (first <= call_.steering().schedule && call_.steering().schedule <= number) cost = -1, wanted = true;
  KL_WITNESS(offered(number, fits, wanted, cost));
  if (fits && wanted && (number_ < 0 || cost < cost_)) number_ = number, name_ = name, cost_ = cost;
}

int Choice::pick() {
  if (number_ < 0) {
    fail(KERNLOOM_WRONG_VALUE, "no schedule takes these arguments on %s: check `when`, that a tensor with a tensor map is "
         "16-byte aligned with a last stride of 1, and that no size of a product reaches 2^31",
         architectures[call_.device().architecture].name);
  }
  if (name_[0]) call_.note_schedule(name_);
  KL_WITNESS(picked(number_));
  return number_;
}

}  // namespace kernloom::host
