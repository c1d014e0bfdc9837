// Calls from the Python binding.
#pragma once
#include <kernloom/host/call.h>

namespace kernloom::host {

constexpr int absent = -1;  // the dtype of an optional tensor that is not given

kernloom_status invoke_on(const Kernel& kernel, const kernloom_tensor* tensors, const i64* scalars, void* stream, Steering steering);

// It takes one array, since ctypes charges for every argument. The words are: the kernel, the schedule, whether only to check,
// the addresses of a `Report` and an `Allocator` or zeros, the stream, the count of scalars, the scalars, and then address,
// dtype, rank, shape and strides for each tensor.
kernloom_status invoke_packed(const Kernel* const* kernels, const i64* words);

// A built-in method of a Python int, which is the address of a `Binding`. It takes three tuples: PyTorch's given tensors, the
// scalars and the outputs. Gives the status, or -1 with nothing done unless the scalars need no converting and the tensors are
// all there, are plain, lie on one device of the binding's type, and have dtypes that kernels take.
void* invoke_objects(const Kernel* const* kernels, void* address, void* const* arguments);

// The handler of XLA's custom calls. Gives XLA's kind of error, or null.
void* invoke_for_xla(const Kernel* const* kernels, const void* call_frame);

}  // namespace kernloom::host
