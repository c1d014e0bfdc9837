// Calls a simulator library's handler as XLA's GPU back end would. Takes the library and the number of its kernel `margins`.
#include <dlfcn.h>
#include <xla/ffi/api/c_api.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

struct XLA_FFI_Error {
  std::string message;
};

static bool has_memory = true, was_asked_for_stream = false, has_lent = false;
static std::map<void*, size_t> lent;

static XLA_FFI_Api api() {
  XLA_FFI_Api table{};
  table.XLA_FFI_Error_Create = [](XLA_FFI_Error_Create_Args* args) { return new XLA_FFI_Error{args->message}; };
  table.XLA_FFI_Error_Destroy = [](XLA_FFI_Error_Destroy_Args* args) { delete args->error; };
  table.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) -> XLA_FFI_Error* {
    was_asked_for_stream = args->struct_size >= XLA_FFI_Stream_Get_Args_STRUCT_SIZE && args->ctx;
    return nullptr;
  };
  table.XLA_FFI_DeviceMemory_Allocate = [](XLA_FFI_DeviceMemory_Allocate_Args* args) -> XLA_FFI_Error* {
    if (!has_memory || args->struct_size < XLA_FFI_DeviceMemory_Allocate_Args_STRUCT_SIZE) return new XLA_FFI_Error;
    if (args->alignment > 16) return new XLA_FFI_Error;
    if (posix_memalign(&args->data, args->alignment, args->size)) abort();
    lent[args->data] = args->size, has_lent = true;
    return nullptr;
  };
  table.XLA_FFI_DeviceMemory_Free = [](XLA_FFI_DeviceMemory_Free_Args* args) -> XLA_FFI_Error* {
    if (lent.at(args->data) == args->size) lent.erase(args->data);
    return nullptr;
  };
  return table;
}

int main(int, char** words) {
  auto* const handler = reinterpret_cast<XLA_FFI_Handler*>(dlsym(dlopen(words[1], RTLD_NOW), "kernels_0invoke_for_xla"));
  int64_t shape[] = {4, 8};
  std::vector<float> x(32, 1), y(32);
  XLA_FFI_Buffer buffers[] = {{0, nullptr, XLA_FFI_DataType_F32, x.data(), 2, shape}, {0, nullptr, XLA_FFI_DataType_F32, y.data(), 2, shape}};
  void* pointers[] = {buffers, buffers + 1};
  const int64_t on_gpu = 1, scalar_count = 0, f32 = 11;
  int64_t description[] = {atoi(words[2]), on_gpu, scalar_count, f32, 0, f32, 1};
  XLA_FFI_Array array{XLA_FFI_DataType_S64, std::size(description), description};
  void* attribute = &array;

  const XLA_FFI_Api table = api();
  XLA_FFI_CallFrame frame{};
  frame.api = &table;
  frame.ctx = reinterpret_cast<XLA_FFI_ExecutionContext*>(&frame);
  frame.args.size = frame.rets.size = frame.attrs.size = 1;
  frame.args.args = pointers, frame.rets.rets = pointers + 1, frame.attrs.attrs = &attribute;

  if (const XLA_FFI_Error* error = handler(&frame)) puts(error->message.c_str());
  if (was_asked_for_stream && has_lent && lent.empty()) printf("asked for the stream, and gave back all that it took: y = %g\n", y[31]);
  has_memory = false;
  if (const XLA_FFI_Error* error = handler(&frame)) printf("out of memory: %s\n", error->message.c_str());
}
