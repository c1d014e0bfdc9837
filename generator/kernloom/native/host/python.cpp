#include <alloca.h>
#include <kernloom/host/interpreter.h>
#include <kernloom/host/python.h>

namespace kernloom::host {
namespace {

// DLTensor and DLPackExchangeAPI, as version 1 of DLPack lays them out.
struct Described {
  u8* data;
  i32 device_type, device, rank;
  u8 kind, bits;
  u16 lanes;
  const i64 *shape, *strides;
  u64 byte_offset;
};

struct Exchange {
  u32 major, minor;
  const void* unused[4];
  int (*describe)(void* object, Described* tensor);
  int (*current_stream)(i32 device_type, i32 device, void** stream);
};

struct DLPackType {
  u8 kind, bits;
};

struct ScalarRange {
  i64 is_float, lowest;
  u64 highest;
};

// binding/_direct.py fills one in for each kernel. It alone knows PyTorch's names, and DLPack's codes for devices and types.
struct Binding {
  i64 kernel, first_written;
  const ScalarRange* scalars;
  const Exchange* exchange;
  i64 device_type, has_streams;
  const DLPackType* types;     // for each kernloom_dtype
  const Allocator* allocator;  // its context is to be one of the call's tensors
  Object *none, *no, *requires_grad;
  Object *float_type, *int_type, *bool_type, *exception_type, *tensor_type, *parameter_type;
  Object *is_grad_enabled, *is_neg, *lacks_memory, *mark_written;
};

constexpr int declined = -1;
// No offset into a tensor is this large, and nearly every real address is larger. So one comparison clears most tensors.
constexpr uintptr_t largest_offset = uintptr_t(1) << 40;

int dtype_of(const Described& tensor, const DLPackType* types) {
  for (int dtype = 0; dtype <= last_dtype && tensor.lanes == 1; ++dtype) {
    if (types[dtype].kind == tensor.kind && types[dtype].bits == tensor.bits) return dtype;
  }
  return declined;
}

void fill(kernloom_tensor& tensor, void* data, i64 dtype, i64 rank, const i64* shape, const i64* strides) {
  tensor.data = data, tensor.dtype = i32(dtype), tensor.rank = i32(rank);
  for (int axis = 0; axis < KERNLOOM_MAX_RANK; ++axis) {
    tensor.shape[axis] = axis < rank ? shape[axis] : 0, tensor.strides[axis] = axis < rank ? strides[axis] : 0;
  }
}

// False unless the object is a tensor whose buffer holds its values, and that autograd need not hear of.
bool describe_plain(const Interpreter& python, const Binding& binding, Object* object, bool tracks_gradients, Described& seen) {
  const Object* type = python.type_of(object);
  if (type != binding.tensor_type && type != binding.parameter_type) return false;
  if (tracks_gradients && python.identity(python.PyObject_GetAttr(object, binding.requires_grad)) != binding.no) return false;
  if (python.answer(binding.is_neg, object) != binding.no || binding.exchange->describe(object, &seen)) return false;
  return uintptr_t(seen.data + seen.byte_offset) >= largest_offset || python.answer(binding.lacks_memory, object) == binding.no;
}

// False unless the object is one of Python's own numbers, of the right kind and within range.
bool read_scalar(const Interpreter& python, const Binding& binding, const ScalarRange& range, Object* object, Scalar& scalar) {
  const Object* type = python.type_of(object);
  if (range.is_float ? type != binding.float_type : type != binding.int_type && type != binding.bool_type) return false;
  if (range.is_float) {
    scalar.real = python.PyFloat_AsDouble(object);
    return true;
  }
  const i128 value = range.lowest < 0 ? i128(python.PyLong_AsLongLong(object)) : i128(python.PyLong_AsUnsignedLongLong(object));
  scalar.integer = i64(value);
  return !python.PyErr_Occurred() && range.lowest <= value && value <= range.highest;
}

int invoke_on_tensors(const Interpreter& python, const Binding& binding, const Kernel& kernel, Object* given, Object* numbers, Object* outputs) {
  const i64 given_count = python.PyTuple_Size(given), scalar_count = python.PyTuple_Size(numbers);
  auto* tensors = static_cast<kernloom_tensor*>(alloca(kernel.tensor_count * sizeof(kernloom_tensor)));
  auto* scalars = static_cast<Scalar*>(alloca(scalar_count * sizeof(Scalar)));
  for (i64 i = 0; i < scalar_count; ++i) {
    if (!read_scalar(python, binding, binding.scalars[i], python.PyTuple_GetItem(numbers, i), scalars[i])) return declined;
  }
  const Object* tracking = python.answer(binding.is_grad_enabled);
  if (!tracking || binding.exchange->major != 1 || !binding.exchange->describe) return declined;
  Allocator allocator = *binding.allocator;
  Steering steering;
  steering.allocator = &allocator;
  for (int i = kernel.tensor_count - 1; i >= 0; --i) {  // a call without its outputs is declined at once
    Object* const object = i < given_count ? python.PyTuple_GetItem(given, i) : python.PyTuple_GetItem(outputs, i - given_count);
    if (object == binding.none && i < given_count && kernel.tensors[i].optional) {
      tensors[i].dtype = absent;
      continue;
    }
    Described seen;
    if (!describe_plain(python, binding, object, tracking != binding.no, seen)) return declined;
    fill(tensors[i], seen.data + seen.byte_offset, dtype_of(seen, binding.types), seen.rank, seen.shape, seen.strides);
    if (tensors[i].dtype == declined || seen.device_type != binding.device_type) return declined;
    if (steering.device != driver::unknown && seen.device != steering.device) return declined;
    steering.device = seen.device;
    allocator.context = object;
  }
  if (steering.device == driver::unknown) return declined;  // it has no tensor
  void* stream = nullptr;
  if (!binding.has_streams) steering.device = driver::unknown;
  else if (binding.exchange->current_stream(i32(binding.device_type), steering.device, &stream)) return declined;
  void* const state = python.PyEval_SaveThread();  // a launch blocks while the stream's queue is full
  const kernloom_status status = invoke_on(kernel, tensors, reinterpret_cast<const i64*>(scalars), stream, steering);
  python.PyEval_RestoreThread(state);
  return status;
}

// Tells autograd. False if Python raised.
bool mark_written(const Interpreter& python, const Binding& binding, Object* given, Object* outputs) {
  Object* const updates = python.PyTuple_GetSlice(given, binding.first_written, python.PyTuple_Size(given));
  Object* const written = updates ? python.PySequence_Concat(updates, outputs) : nullptr;
  const bool is_marked = written && python.answer(binding.mark_written, written);
  python.Py_DecRef(updates), python.Py_DecRef(written);
  return is_marked;
}

}  // namespace

kernloom_status invoke_on(const Kernel& kernel, const kernloom_tensor* tensors, const i64* scalars, void* stream, Steering steering) {
  auto** pointers = static_cast<const kernloom_tensor**>(alloca(kernel.tensor_count * sizeof(void*)));
  for (int i = 0; i < kernel.tensor_count; ++i) pointers[i] = tensors[i].dtype == absent ? nullptr : &tensors[i];
  return invoke(kernel, pointers, reinterpret_cast<const Scalar*>(scalars), stream, steering);
}

kernloom_status invoke_packed(const Kernel* const* kernels, const i64* words) {
  const Kernel& kernel = *kernels[words[0]];
  auto* tensors = static_cast<kernloom_tensor*>(alloca(kernel.tensor_count * sizeof(kernloom_tensor)));
  const i64* next = words + 7 + words[6];
  for (int i = 0; i < kernel.tensor_count; ++i, next += 3 + 2 * next[2]) {
    fill(tensors[i], reinterpret_cast<void*>(next[0]), next[1], next[2], next + 3, next + 3 + next[2]);
  }
  Steering steering{i32(words[1]), i32(words[2]), driver::unknown, reinterpret_cast<Report*>(words[3])};
  steering.allocator = reinterpret_cast<const Allocator*>(words[4]);
  return invoke_on(kernel, tensors, words + 7, reinterpret_cast<void*>(words[5]), steering);
}

void* invoke_objects(const Kernel* const* kernels, void* address, void* const* arguments) {
  static const Interpreter python;
  const Binding& binding = *reinterpret_cast<const Binding*>(python.PyLong_AsUnsignedLongLong(static_cast<Object*>(address)));
  const auto [given, scalars, outputs] = *reinterpret_cast<Object* const(*)[3]>(arguments);
  const int status = invoke_on_tensors(python, binding, *kernels[binding.kernel], given, scalars, outputs);
  if (status == KERNLOOM_OK && !mark_written(python, binding, given, outputs)) return nullptr;
  if (status == declined && python.PyErr_Occurred()) {
    if (!python.PyErr_ExceptionMatches(binding.exception_type)) return nullptr;  // such as an interrupt
    python.PyErr_Clear();  // the general path says what is wrong
  }
  return python.PyLong_FromLong(status);
}

}  // namespace kernloom::host
