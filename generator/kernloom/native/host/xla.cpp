// Runs a kernel as a custom call of XLA: on its stream, with scratch memory from its allocator.
#include <alloca.h>
#include <fenv.h>
#include <kernloom/host/python.h>
#include <kernloom/host/xla_ffi.h>

namespace kernloom::host {
namespace {

// The call's one attribute is a `Head`, a `Slot` for each tensor, and then one for each scalar. binding/_xla.py writes it.
struct Head {
  i64 kernel, on_gpu, scalar_count;
};

struct Slot {
  i64 dtype;  // `absent` for a tensor that is left out, and for a scalar that is fixed
  i64 word;   // the buffer's position among the operands and then the results; or else that scalar
};

constexpr size_t scratch_alignment = 16;  // XLA refuses to promise more

// XLA's threads flush subnormal numbers, which a scalar or the simulator may hold.
struct StandardFloats {
  fenv_t before;
  StandardFloats() { fegetenv(&before), fesetenv(FE_DFL_ENV); }
  ~StandardFloats() { fesetenv(&before); }
};

const xla::Buffer& buffer_at(const xla::CallFrame& frame, i64 position) {
  const i64 operands = frame.operands.count;
  return *(position < operands ? frame.operands.items[position] : frame.results.items[position - operands]);
}

bool dismiss(const xla::CallFrame& frame, void* error) {
  xla::Request<xla::OldError> request{{error}};
  if (error) frame.api->destroy_error(&request);
  return error;
}

void* allocate(void* context, u64 bytes) {
  const auto& frame = *static_cast<const xla::CallFrame*>(context);
  xla::Request<xla::Allocation> request{{frame.context, bytes, scratch_alignment, nullptr}};
  return dismiss(frame, frame.api->allocate(&request)) ? nullptr : request.fields.data;
}

void release(void* context, void* data, u64 bytes) {
  const auto& frame = *static_cast<const xla::CallFrame*>(context);
  xla::Request<xla::Release> request{{frame.context, bytes, data}};
  dismiss(frame, frame.api->free(&request));
}

// A launch takes its scalars by value, so one that XLA has computed is waited for. 64 bits arrive as the word that they are.
i64 scalar_in(const xla::Buffer& buffer, i64 dtype, void* stream) {
  union {
    f32 real;
    i32 integer;
    u32 whole;
    Scalar word;
  } value = {};
  const bool is_narrow = dtype == KERNLOOM_F32 || dtype == KERNLOOM_I32 || dtype == KERNLOOM_U32;
  driver::copy(&value, buffer.data, is_narrow ? 4 : 8, stream);
  if (dtype == KERNLOOM_F32) value.word.real = value.real;
  if (dtype == KERNLOOM_I32) value.word.integer = value.integer;
  if (dtype == KERNLOOM_U32) value.word.integer = value.whole;
  return value.word.integer;
}

void* error_for(const xla::CallFrame& frame, kernloom_status status) {
  xla::Request<xla::NewError> request{{last_error(), status == KERNLOOM_FAILED ? xla::internal : xla::invalid_argument}};
  return status == KERNLOOM_OK ? nullptr : frame.api->create_error(&request);
}

void* execute(const Kernel* const* kernels, const xla::CallFrame& frame) {
  const Head& head = *static_cast<const Head*>(frame.attributes.items[0]->data);
  const Kernel& kernel = *kernels[head.kernel];
  const Slot* slot = reinterpret_cast<const Slot*>(&head + 1);
  auto* tensors = static_cast<kernloom_tensor*>(alloca(kernel.tensor_count * sizeof(kernloom_tensor)));
  for (int i = 0; i < kernel.tensor_count; ++i, ++slot) {
    tensors[i].dtype = absent;
    if (slot->dtype == absent) continue;
    const xla::Buffer& buffer = buffer_at(frame, slot->word);
    tensors[i] = kernloom_dense(buffer.data, kernloom_dtype(slot->dtype), int(buffer.rank), buffer.shape);
  }

  // The CPU back end, which serves the simulator, has neither streams nor an allocator.
  xla::Request<xla::Stream> request{{frame.context, nullptr}};
  if (void* error = head.on_gpu ? frame.api->get_stream(&request) : nullptr) return error;
  void* const stream = request.fields.stream;
  const Allocator allocator{allocate, release, const_cast<xla::CallFrame*>(&frame)};
  Steering steering;
  steering.allocator = head.on_gpu ? &allocator : nullptr;

  const StandardFloats floats;
  auto* scalars = static_cast<i64*>(alloca(head.scalar_count * sizeof(i64)));
  const kernloom_status status = guarded(kernel.name, [&] {
    for (int i = 0; i < head.scalar_count; ++i, ++slot) {
      scalars[i] = slot->dtype == absent ? slot->word : scalar_in(buffer_at(frame, slot->word), slot->dtype, stream);
    }
  });
  return error_for(frame, status ? status : invoke_on(kernel, tensors, scalars, stream, steering));
}

}  // namespace

void* invoke_for_xla(const Kernel* const* kernels, const void* call_frame) {
  const auto& frame = *static_cast<const xla::CallFrame*>(call_frame);
  if (!frame.extensions || frame.extensions->type != xla::metadata_extension) return execute(kernels, frame);
  // A minor version only adds fields, so XLA's own is claimed. It refuses a handler whose version is about a year old.
  xla::Metadata& metadata = *frame.extensions->metadata;
  metadata.version = {sizeof(xla::Version), nullptr, xla::major_version, frame.api->version.minor};
  metadata.traits = 0;  // XLA's graphs cannot replay an allocation
  return nullptr;
}

}  // namespace kernloom::host
