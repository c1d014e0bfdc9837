// Calls whose scratch memory is the caller's. Each first runs its launcher without launching, to count what it needs.
#include <alloca.h>
#include <kernloom/host/call.h>

namespace kernloom::host {
namespace {

constexpr u64 piece_alignment = 256;  // as the pool's, so that rows start on whole cache lines
constexpr u64 stand_in_address = u64(1) << 62, largest_workspace = u64(1) << 62;
thread_local bool is_counting = false;

kernloom_status count_scratch(const Kernel& kernel, const kernloom_tensor* const* tensors, const Scalar* scalars, void* stream,
                              u64& bytes) {
  Workspace counter{reinterpret_cast<void*>(stand_in_address), largest_workspace, true};
  Steering steering;
  steering.workspace = &counter;
  is_counting = true;
  const kernloom_status status = invoke(kernel, tensors, scalars, stream, steering);
  is_counting = false;
  bytes = counter.used;
  return status;
}

}  // namespace

void* Workspace::take(u64 bytes) {
  const u64 start = ceil_div(used, piece_alignment) * piece_alignment;
  used = start + bytes;
  if (used > size) fail(KERNLOOM_WRONG_VALUE, "the call needs more than %llu bytes of scratch memory", (unsigned long long)size);
  return static_cast<u8*>(data) + start;
}

CUtensorMap encoded(const MapDescription& map) { return is_counting ? CUtensorMap{} : driver::encode(map); }

void Call::check_workspace() const {
  const Workspace* workspace = steering_.workspace;
  if (!workspace || workspace->is_stand_in || !workspace->size) return;
  const Array bytes{{workspace->data, KERNLOOM_U8, 1, {i64(workspace->size)}, {1}}, "the workspace", 1, false};
  for (int i = 0; i < kernel_.tensor_count; ++i) {
    if (!share_an_element(bytes, as_given(i))) continue;
    fail(KERNLOOM_WRONG_VALUE, "the workspace overlaps %s; give it memory of its own", as_given(i).name);
  }
  const int found = driver::device_of(workspace->data, stream_);
  if (found != driver::unknown && found != device_->ordinal) {
    fail(KERNLOOM_WRONG_VALUE, "the workspace is not on GPU %d, where the tensors are", device_->ordinal);
  }
}

size_t workspace_bytes(const Kernel& kernel, const kernloom_tensor* const* tensors, const Scalar* scalars, void* stream) noexcept {
  u64 bytes;
  return count_scratch(kernel, tensors, scalars, stream, bytes) == KERNLOOM_OK ? bytes : KERNLOOM_NO_SIZE;
}

size_t saved_bytes(const Kernel& kernel, const Kernel& forward, const kernloom_tensor* const* tensors, const Scalar* scalars, void* stream) noexcept {
  if (workspace_bytes(kernel, tensors, scalars, stream) == KERNLOOM_NO_SIZE) return KERNLOOM_NO_SIZE;
  const int64_t none = 0;
  const kernloom_tensor saved = kernloom_dense(nullptr, KERNLOOM_U8, 1, &none);
  const auto all = static_cast<const kernloom_tensor**>(alloca(sizeof(void*) * forward.tensor_count));
  for (int index = 0; index < forward.tensor_count; ++index) all[index] = index < kernel.tensor_count ? tensors[index] : &saved;
  i64 bytes;
  Steering steering;
  steering.saved_bytes = &bytes;
  return invoke(forward, all, scalars, stream, steering) == KERNLOOM_OK ? size_t(bytes) : KERNLOOM_NO_SIZE;
}

kernloom_status invoke_with(const Kernel& kernel, const kernloom_tensor* const* tensors, const Scalar* scalars, void* stream,
                            void* data, size_t size) noexcept {
  Workspace workspace{data, 0};
  if (const kernloom_status status = count_scratch(kernel, tensors, scalars, stream, workspace.size)) return status;
  const kernloom_status status = guarded(kernel.name, [&] {
    if (size < workspace.size) {
      fail(KERNLOOM_WRONG_VALUE, "the workspace has %zu bytes, but this call needs %zu", size, size_t(workspace.size));
    }
    if (uintptr_t(data) % KERNLOOM_WORKSPACE_ALIGNMENT || (workspace.size && !data)) {
      fail(KERNLOOM_WRONG_VALUE, "the workspace has the address %p, which is null or not aligned to %d bytes", data, KERNLOOM_WORKSPACE_ALIGNMENT);
    }
  });
  Steering steering;
  steering.workspace = &workspace;
  return status ? status : invoke(kernel, tensors, scalars, stream, steering);
}

}  // namespace kernloom::host
