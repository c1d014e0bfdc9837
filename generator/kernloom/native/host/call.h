// One call of a kernel: its checks, its scratch memory and its launches. Generated launchers are written against this.
#pragma once
#include <kernloom/host/driver.h>
#include <kernloom/host/witness.h>

#include <initializer_list>

namespace kernloom::host {

template <class T> using List = std::initializer_list<T>;

// Of a matrix on the tensor cores. Kernels count in 32 bits, and a tile may hang over the edge.
constexpr i64 longest_side = (i64(1) << 31) - (1 << 16) - 1;

union Scalar {
  i64 integer;
  f64 real;
};

struct TensorParameter {
  const char *name, *declared;
  int rank;  // with `...` as one axis
  bool read, written, packed, leading, optional;
};

constexpr int last_dtype = KERNLOOM_E8M0;

// A tensor on the host side. A packed one has its true last extent here, and strides in bytes.
struct Array : kernloom_tensor {
  const char* name;
  int element_bytes;
  bool packed;

  i64 stored_extent(int axis) const { return packed && axis == rank - 1 ? shape[axis] / 2 : shape[axis]; }
  bool is_empty() const;
  i64 span_bytes() const;

  // Whether `count` elements can move at once, from any multiple of `count` on the last axis.
  bool takes_vectors(int count) const;

  // Whether a kernel can find its elements in 32 bits, and if asked, whether its last stride is 1.
  bool is_compact(bool is_dense) const;

  // Whether rows are contiguous, and each starts as far past a multiple of `count` elements as the other tensor's.
  bool is_in_phase(const Array& other, int count) const;

  // Whether so many axes from `first` on can be taken as one, and the array in which they are.
  bool merges(int first, int count) const;
  Array merged(int first, int count) const;

  template <int Rank> Layout<Rank> layout() const {
    Layout<Rank> result{data, {}, {}};
    for (int axis = 0; axis < Rank; ++axis) result.shape[axis] = shape[axis], result.stride[axis] = strides[axis];
    return result;
  }
};

// How a tensor lies in scratch memory. Unless it is dense, its rows are padded to 16 bytes for vectors and TMA.
enum class Scratch { padded, zeroed, dense };

// An output that may be the very same tensor as an input. If the plan cannot run in place, the input is copied first.
struct Alias {
  int output, input;
  bool in_place;
};

// Where a call ran, and its last launch. The cost model's timings are recorded with these.
struct Report {
  Device device;
  Launch launch;
};

// The caller's memory, which a call takes its scratch from in place of the pool.
struct Workspace {
  void* data;
  u64 size;
  bool is_stand_in = false;  // the call launches nothing, and only counts what it takes
  u64 used = 0;

  void* take(u64 bytes);
};

// An array library's memory, which a call takes its scratch from in place of the pool. It is ordered on the call's stream.
struct Allocator {
  void* (*allocate)(void* context, u64 bytes);  // null if it fails
  void (*free)(void* context, void* data, u64 bytes);
  void* context;
};

// How a caller may steer a call; `check` and `tune` do.
struct Steering {
  i32 schedule = -1;  // take this one, whatever its `when` and its cost
  i32 only_check = 0;
  i32 device = driver::unknown;  // where all tensors lie, if the caller knows
  Report* report = nullptr;
  Workspace* workspace = nullptr;
  const Allocator* allocator = nullptr;
  i64* saved_bytes = nullptr;  // a forward kernel gives the length of `saved`, and does no more
};

class Call;

struct Kernel {
  const char* name;
  const TensorParameter* tensors;
  int tensor_count;
  void (*run)(Call&, const Scalar*);
};

class Call {
 public:
  // `storage` has room for two of each tensor.
  Call(const Kernel& kernel, const kernloom_tensor* const* tensors, Array* storage, void* stream, Steering steering);
  ~Call();
  Call(const Call&) = delete;

  // Checks, in the order that a launcher makes them.
  const Array& tensor(int index);
  bool is_given(int index) const { return given_[index]; }
  i64 size(const char* name, i64 value) const;
  int type_variant(List<int> users, List<kernloom_dtype> choices) const;
  int value_variant(const char* name, f64 value, List<f64> choices) const;
  void expect(int index, kernloom_dtype dtype, List<i64> shape);
  void require(bool holds, const char* condition, const char* names, List<i64> values) const;
  void require_fit(i128 value, const char* expression) const;
  bool only_asks_for_saved_bytes(i64 bytes) const;

  // Checks where the tensors lie, and selects their device. False if there is nothing to do.
  bool begin(List<Alias> aliases);
  // After the last launch.
  void finish();

  const Device& device() const { return *device_; }
  const Steering& steering() const { return steering_; }
  bool only_counts() const { return steering_.workspace && steering_.workspace->is_stand_in; }
  void note_schedule(const char* name);

  void* scratch_bytes(i64 bytes, bool zeroed = false);
  // For what `owner` makes of a convolution's weights. It `is_filled` if an earlier portion had the same weights and sizes.
  void* scratch_for_weights(const void* owner, i64 bytes, bool& is_filled);
  Array scratch(int element_bytes, bool packed, List<i64> shape, Scratch kind = Scratch::padded);
  // A gradient that the caller left out gets scratch memory, which is zeros if it is read.
  void stand_in(int index, int element_bytes, List<i64> shape);
  // The tensors that a forward kernel saves lie dense, one after the other.
  Array next_part_of(const Array& saved, bool is_written, int element_bytes, List<i64> shape);
  // What no part covers is made zero, so that the same call gives the same bytes.
  void clear_rest_of(const Array& saved);
  void copy(const Array& to, const Array& from);

  // Arguments go as they are, so each must have exactly the layout of the kernel's parameter.
  template <class... Arguments> void launch(Function& function, const Launch& geometry, const Arguments&... arguments) {
    const void* pointers[] = {&arguments..., nullptr};
    launch_packed(function, geometry, const_cast<void**>(pointers));
  }

 private:
  void clear_saved(const Array& saved, i64 from, i64 to);
  friend class Portions;
  struct Allocation;
  Allocation& allocate(u64 bytes);
  void spare_scratch_of_portion();
  f64 tensor_bytes() const;
  void launch_packed(Function& function, const Launch& geometry, void** arguments);
  int device_of_tensors() const;
  void place_in_scratch(Array& array, Scratch kind = Scratch::padded);
  void check_workspace() const;

  // Kernels see `...` as one axis. A tensor whose strides do not allow that goes through scratch memory.
  bool has_leading_axes(int index) const { return kernel_.tensors[index].leading && given_[index]; }
  int leading_axes(int index) const { return unfolded_[index].rank - (kernel_.tensors[index].rank - 1); }
  const Array& as_given(int index) const { return has_leading_axes(index) ? unfolded_[index] : arrays_[index]; }
  void expect_same_leading_axes(int index) const;
  void fold(int index);
  void copy_what_does_not_fold();
  Array copy_with_given_axes(int index) const;

  const Kernel& kernel_;
  i64 saved_so_far_ = 0;
  const kernloom_tensor* const* given_;
  Array *arrays_, *unfolded_;
  void* stream_;
  Steering steering_;
  const Device* device_ = nullptr;
  bool switched_ = false;
  int open_portions_ = 0;
  u64 weights_changed_ = 0;  // times, from one portion to the next
  bool is_repeating_ = false;  // its launches, for another portion
  Allocation* allocations_ = nullptr;
  uintptr_t next_stand_in_ = uintptr_t(1) << 61;  // the address for a tensor that has none while the call only counts
};

// Picks one schedule for a step: the cheapest of those that fit and are wanted, and the first among equals.
class Choice {
 public:
  explicit Choice(Call& call) : call_(call) {}
  ~Choice() { KL_WITNESS(finished()); }
  // The schedule's own steps have the numbers from `first` up to `number`.
  void offer(int first, int number, const char* name, bool fits, bool wanted, f64 cost = 0);
  int pick();

 private:
  Call& call_;
  int number_ = -1;
  const char* name_ = nullptr;
  f64 cost_ = 0;
};

Divider divider(i64 divisor);

inline SmallDivider small_divider(u32 divisor) {
  if (divisor <= 1) return {1, 0, 0};
  const u32 shift = 32 - __builtin_clz(divisor - 1);
  return {divisor, u32((((u64(1) << shift) - divisor) << 32) / divisor) + 1, shift};
}

inline SizeDivider size_divider(i64 size) { return {divider(size), small_divider(u32(smaller(size, i64(1) << 31))), size ? ~0u : 0}; }

// The product of extents, of which a negative one counts as zero.
i64 count_of(List<i64> extents);

bool share_an_element(const Array& a, const Array& b);
bool repeats_an_element(const Array& array);

kernloom_status invoke(const Kernel& kernel, const kernloom_tensor* const* tensors, const Scalar* scalars, void* stream,
                       Steering steering = {}) noexcept;

// KERNLOOM_NO_SIZE if the call would be refused. A tensor with no address is taken to be aligned, and apart from the others.
size_t workspace_bytes(const Kernel& kernel, const kernloom_tensor* const* tensors, const Scalar* scalars, void* stream) noexcept;

// For the arguments of `kernel`, which are those of `forward` without its last. KERNLOOM_NO_SIZE likewise.
size_t saved_bytes(const Kernel& kernel, const Kernel& forward, const kernloom_tensor* const* tensors, const Scalar* scalars, void* stream) noexcept;

kernloom_status invoke_with(const Kernel& kernel, const kernloom_tensor* const* tensors, const Scalar* scalars, void* stream,
                            void* workspace, size_t size) noexcept;

// The driver's encoding, unless the thread's call only counts its scratch, and so has no real addresses.
CUtensorMap encoded(const MapDescription& map);

// Runs `action`, and turns what it throws into a status and the thread's last error.
kernloom_status guarded(const char* name, void (*action)(void*), void* context) noexcept;

template <class Action> kernloom_status guarded(const char* name, Action action) noexcept {
  return guarded(name, [](void* context) { (*static_cast<Action*>(context))(); }, &action);
}

const char* last_error();
const char* last_schedule();

}  // namespace kernloom::host
