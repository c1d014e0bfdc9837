// The NVIDIA driver, opened at the first call so that the library loads on any machine.
#include <cuda.h>
#include <dlfcn.h>
#include <kernloom/host/driver.h>
#include <kernloom/walks.h>
#include <string.h>

#include <atomic>
#include <mutex>
#include <string>
#include <type_traits>

namespace kernloom::host {
namespace driver {
namespace {

#define KL_DRIVER_FUNCTIONS(X)                                                                                        \
  X(cuInit) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) \
  X(cuCtxGetDevice) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuPointerGetAttributes) X(cuStreamIsCapturing)           \
  X(cuThreadExchangeStreamCaptureMode) X(cuLibraryLoadData) X(cuLibraryGetKernel) X(cuKernelGetFunction)              \
  X(cuKernelSetAttribute) X(cuOccupancyMaxActiveClusters) X(cuLaunchKernelEx) X(cuTensorMapEncodeTiled)               \
  X(cuTensorMapEncodeIm2col) X(cuDriverGetVersion)                                                                    \
  X(cuMemPoolCreate) X(cuMemPoolSetAttribute) X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync) X(cuMemsetD8Async)         \
  X(cuCtxGetCurrent) X(cuMemAlloc) X(cuMemFree) X(cuMemcpyAsync) X(cuStreamSynchronize)
#define KL_QUOTE(name) #name

struct Api {
#define KL_DECLARE(name) decltype(&::name) name;
  KL_DRIVER_FUNCTIONS(KL_DECLARE)

  Api() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
      fail(KERNLOOM_FAILED, "no NVIDIA driver is installed (libcuda.so.1 is missing); install one, or build with "
                            "`--target sim` to run without a GPU");
    }
    // cuda.h renames some functions to their current version, and the nested macro follows that.
#define KL_LOAD(name)                                                                     \
  if (!(name = reinterpret_cast<decltype(name)>(dlsym(library, KL_QUOTE(name))))) {       \
    fail(KERNLOOM_FAILED, "the NVIDIA driver is too old: it lacks %s; update it", #name); \
  }
    KL_LOAD(cuDriverGetVersion)
    require_version();
    KL_DRIVER_FUNCTIONS(KL_LOAD)
    if (const CUresult result = cuInit(0)) {
      fail(KERNLOOM_FAILED, "the NVIDIA driver finds no usable GPU (%s); check `nvidia-smi`, or build with `--target sim`",
           describe(result));
    }
  }

  // A driver runs the code of any toolkit of its own major version or an earlier one.
  void require_version() const {
    int version = 0;
    if (cuDriverGetVersion(&version) || version / 1000 >= CUDA_VERSION / 1000) return;
    fail(KERNLOOM_FAILED, "this library was built with CUDA %d.%d, but the NVIDIA driver is for CUDA %d.%d; update the driver%s",
         CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10, version / 1000, version % 1000 / 10,
         version / 1000 == 12 ? ", or rebuild the library with CUDA_HOME set to a CUDA 12 toolkit" : "");
  }

  const char* describe(CUresult result) const {
    const char* text = nullptr;
    cuGetErrorString(result, &text);
    return text ? text : "an unknown CUDA error";
  }
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(CUresult result, const char* doing, const char* subject = "") {
  if (result) fail(KERNLOOM_FAILED, "%s%s failed: %s (CUDA error %d)", doing, subject, api().describe(result), result);
}

// One-time setup is allowed even while a stream is being captured into a graph.
struct Setup {
  static inline std::recursive_mutex mutex;
  std::lock_guard<std::recursive_mutex> lock{mutex};
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

  Setup() { api().cuThreadExchangeStreamCaptureMode(&mode); }
  ~Setup() { api().cuThreadExchangeStreamCaptureMode(&mode); }
};

struct Gpu {
  std::atomic<bool> ready;
  Device device;
  CUcontext primary;
  CUmemoryPool pool;
};
constexpr int max_devices = 64;
Gpu gpus[max_devices];

int attribute(CUdevice_attribute name, int ordinal) {
  int value;
  check(api().cuDeviceGetAttribute(&value, name, ordinal), "querying the GPU");
  return value;
}

// Code runs on later GPUs of its own generation, if they have the shared memory that it was planned for.
int best_among(const Architecture* list, int capability, int shared_bytes) {
  int best = -1;
  for (int i = 0; list[i].name; ++i) {
    const Architecture& arch = list[i];
    if (arch.capability / 10 != capability / 10 || arch.capability > capability || arch.shared_bytes > shared_bytes) continue;
    if (best < 0 || strcmp(arch.name, list[best].name) > 0) best = i;
  }
  return best;
}

int architecture_for(int ordinal, int capability) {
  const int shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, ordinal);
  if (const int best = best_among(architectures, capability, shared_bytes); best >= 0) return best;
  std::string built, cure;
  for (int i = 0; architectures[i].name; ++i) built += (i ? "," : "") + std::string(architectures[i].name);
  if (const int best = best_among(known_architectures, capability, shared_bytes); best >= 0) {
    cure = "rebuild it with `--arch " + std::string(known_architectures[best].name) + "`";
  } else if (capability < known_architectures[0].capability) {
    cure = "Kernloom needs " + std::string(known_architectures[0].name) + " or later, so use another GPU, or build with `--target sim`";
  } else {
    cure = "the Kernloom that built it does not know this GPU, so rebuild it with a later release";
  }
  char name[100] = "";
  api().cuDeviceGetName(name, sizeof name, ordinal);
  fail(KERNLOOM_FAILED, "this library was built for %s, and GPU %d (%s) is sm_%d; %s", built.c_str(), ordinal, name, capability, cure.c_str());
}

CUkernel prepare(const Device& device, Function& function) {
  if (__atomic_load_n(&function.prepared_devices, __ATOMIC_ACQUIRE) >> device.ordinal & 1) return CUkernel(function.handle);
  const Setup setup;
  if (!function.module->handle) {
    check(api().cuLibraryLoadData(reinterpret_cast<CUlibrary*>(&function.module->handle), function.module->image, nullptr,
                                  nullptr, 0, nullptr, nullptr, 0), "loading ", function.name);
  }
  if (!function.handle) {
    check(api().cuLibraryGetKernel(reinterpret_cast<CUkernel*>(&function.handle), CUlibrary(function.module->handle),
                                   function.name), "loading ", function.name);
  }
  CUfunction loaded;
  check(api().cuKernelGetFunction(&loaded, CUkernel(function.handle)), "loading ", function.name);
  check(api().cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, architectures[device.architecture].shared_bytes,
                                   CUkernel(function.handle), device.ordinal), "reserving shared memory for ", function.name);
  __atomic_fetch_or(&function.prepared_devices, u64(1) << device.ordinal, __ATOMIC_RELEASE);
  return CUkernel(function.handle);
}

struct Configuration : CUlaunchConfig {
  CUlaunchAttribute storage[2];

  Configuration(const Launch& launch, bool can_overlap, void* stream)
      : CUlaunchConfig{unsigned(launch.grid[0]), unsigned(launch.grid[1]), unsigned(launch.grid[2]), unsigned(launch.threads),
                       1, 1, unsigned(launch.shared_bytes), CUstream(stream), storage, 0} {
    if (launch.cluster[0] * launch.cluster[1] * launch.cluster[2] > 1) {
      storage[numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      storage[numAttrs++].value.clusterDim = {unsigned(launch.cluster[0]), unsigned(launch.cluster[1]), unsigned(launch.cluster[2])};
    }
    if (launch.overlaps_previous && can_overlap) {
      storage[numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      storage[numAttrs++].value.programmaticStreamSerializationAllowed = 1;
    }
  }
};

void describe_device(int ordinal, Device& device) {
  const int capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ordinal) +
                         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, ordinal);
  const int multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, ordinal);
  device = {ordinal, architecture_for(ordinal, capability), multiprocessors, capability, {0, multiprocessors}};
  // A cluster stays within one group of multiprocessors, so only the driver knows how many fit.
  for (int size = 2; size <= max_cluster && capability == 90; ++size) {
    const Configuration filling({{size, 1, 1}, CopyJob::threads, architectures[device.architecture].shared_bytes, {size, 1, 1}},
                                false, nullptr);
    const CUkernel kernel = prepare(device, copy_functions[device.architecture]);
    check(api().cuOccupancyMaxActiveClusters(&device.clusters[size], CUfunction(kernel), &filling), "querying the GPU");
  }
}

bool make_current(int& ordinal) {
  CUdevice current = unknown;
  CUcontext context = nullptr;
  api().cuCtxGetCurrent(&context);
  if (context) api().cuCtxGetDevice(&current);  // without one it fails, which compute-sanitizer reports
  if (ordinal == unknown) ordinal = larger(current, 0);
  if (ordinal >= max_devices) fail(KERNLOOM_FAILED, "GPU %d is past the limit of %d devices", ordinal, max_devices);
  if (current == ordinal) return false;
  const Setup setup;
  if (!gpus[ordinal].primary) check(api().cuDevicePrimaryCtxRetain(&gpus[ordinal].primary, ordinal), "opening the GPU");
  check(api().cuCtxPushCurrent(gpus[ordinal].primary), "selecting the GPU");
  return true;
}

CUtensorMap encode_anew(const MapDescription& map) {
  constexpr CUtensorMapDataType by_size[] = {CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                             CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
  const CUtensorMapDataType type = map.format == MapFormat::f32    ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32
                                   : map.format == MapFormat::tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                                                   : by_size[__builtin_ctz(map.element_bytes)];
  const auto swizzle = CUtensorMapSwizzle(map.swizzle ? __builtin_ctz(map.swizzle / 16) : 0);
  const auto promotion = CUtensorMapL2promotion(map.l2_promotion ? __builtin_ctz(map.l2_promotion / 32) : 0);
  const cuuint32_t box[] = {map.box[0], map.box[1], map.box[2], map.box[3], map.box[4]};
  const int lower[] = {map.lower[0], map.lower[1], map.lower[2]}, upper[] = {map.upper[0], map.upper[1], map.upper[2]};
  cuuint32_t steps[] = {1, 1, 1, 1, 1};
  for (int axis = 0; axis < 3 && map.steps[axis]; ++axis) steps[axis + 1] = map.steps[axis];
  CUtensorMap encoded;
  auto* const into = reinterpret_cast<::CUtensorMap*>(&encoded);
  const CUresult result =
      map.is_im2col() ? api().cuTensorMapEncodeIm2col(into, type, map.rank, map.data, map.shape, map.stride, lower, upper, box[0], box[1], steps,
                                                      CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
                      : api().cuTensorMapEncodeTiled(into, type, map.rank, map.data, map.shape, map.stride, box, steps,
                                                     CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  check(result, "encoding a tensor map");
  return encoded;
}

struct OnCurrentDevice {
  int ordinal = unknown;
  bool switched = make_current(ordinal);
  ~OnCurrentDevice() { leave(switched); }
};

}  // namespace

int device_of(const void* data, void* stream) {
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  int type = 0, ordinal = 0;
  void* values[] = {&type, &ordinal};
  api().cuPointerGetAttributes(2, names, values, CUdeviceptr(data));
  if (type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED) return ordinal;
  // Memory that a graph under capture has allocated does not exist yet.
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  api().cuStreamIsCapturing(CUstream(stream), &capture);
  return type == 0 && capture == CU_STREAM_CAPTURE_STATUS_ACTIVE ? unknown : on_host;
}

const Device& enter(int ordinal, bool& switched) {
  switched = make_current(ordinal);
  Gpu& gpu = gpus[ordinal];
  if (!gpu.ready) {
    const Setup setup;
    if (!gpu.ready) describe_device(ordinal, gpu.device);
    gpu.ready = true;
  }
  return gpu.device;
}

void leave(bool switched) noexcept {
  CUcontext popped;
  if (switched) api().cuCtxPopCurrent(&popped);
}

void expose(const Range&) {}

void launch(const Device& device, Function& function, const Launch& launch, void** arguments, void* stream) {
  const Configuration configuration(launch, device.capability >= 90, stream);
  check(api().cuLaunchKernelEx(&configuration, CUfunction(prepare(device, function)), arguments, nullptr), "launching ", function.name);
}

// A product has up to five maps, and most calls repeat them.
CUtensorMap encode(const MapDescription& map) {
  static_assert(std::has_unique_object_representations_v<MapDescription>);
  static thread_local struct {
    CUtensorMap encoded;
    MapDescription description;
  } recent[256];
  auto& entry = recent[(uintptr_t(map.data) + map.box[1]) * 0x9e3779b97f4a7c15 >> 56];
  if (memcmp(&entry.description, &map, sizeof map)) entry = {encode_anew(map), map};
  return entry.encoded;
}

void* allocate_scratch(const Device& device, u64 bytes, void* stream) {
  const Setup setup;
  CUmemoryPool& pool = gpus[device.ordinal].pool;
  if (!pool) {
    CUmemPoolProps properties = {};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device.ordinal};
    cuuint64_t kept_bytes = u64(1) << 30;
    check(api().cuMemPoolCreate(&pool, &properties), "creating the scratch pool");
    check(api().cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes), "creating the scratch pool");
  }
  CUdeviceptr data;
  if (const CUresult result = api().cuMemAllocFromPoolAsync(&data, bytes, pool, CUstream(stream))) {
    check(result, "allocating scratch memory of ", (std::to_string(bytes) + " bytes").c_str());
  }
  return reinterpret_cast<void*>(data);
}

void free_scratch(void* data, void* stream) noexcept {
  const Setup setup;
  api().cuMemFreeAsync(CUdeviceptr(data), CUstream(stream));
}

void fill_with_zeros(void* data, u64 bytes, void* stream) {
  check(api().cuMemsetD8Async(CUdeviceptr(data), 0, bytes, CUstream(stream)), "clearing scratch memory");
}

void* allocate(u64 bytes) {
  const OnCurrentDevice current;
  CUdeviceptr data;
  check(api().cuMemAlloc(&data, bytes), "allocating device memory");
  return reinterpret_cast<void*>(data);
}

void free(void* data) {
  const OnCurrentDevice current;
  check(api().cuMemFree(CUdeviceptr(data)), "freeing device memory");
}

void copy(void* to, const void* from, u64 bytes, void* stream) {
  const OnCurrentDevice current;
  check(api().cuMemcpyAsync(CUdeviceptr(to), CUdeviceptr(from), bytes, CUstream(stream)), "a copy");
  synchronize(stream);
}

void synchronize(void* stream) {
  const OnCurrentDevice current;
  check(api().cuStreamSynchronize(CUstream(stream)), "work on the stream");
}

}  // namespace driver
}  // namespace kernloom::host
