#include "runtime/worker/cuda/api.hpp"

#include "runtime/base/limits.hpp"
#include "runtime/base/names.hpp"

#include <fmt/core.h>

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <mutex>

// Expands `name` first: cuda.h maps many names to versioned ones, such as cuMemcpyDtoDAsync_v2.
#define REGROUP_TEXT(name) #name
#define REGROUP_LOAD(name) load(library, REGROUP_TEXT(name), api.name);

namespace regroup::runtime {
namespace {

/// The first of `candidates` that loads. It stays loaded for the life of the process.
void* open_library(std::initializer_list<const char*> candidates) {
  std::string problem;
  for (const char* name : candidates) {
    if (void* library = ::dlopen(name, RTLD_NOW | RTLD_LOCAL))
      return library;
    if (const char* error = ::dlerror(); problem.empty()) // NOLINT(concurrency-mt-unsafe)
      problem = error;
  }
  throw library_missing{problem};
}

template <class Function>
void load(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(::dlsym(library, name));
  if (function == nullptr)
    throw std::runtime_error{fmt::format("the installed library lacks {}", name)};
}

void* driver_library() {
  return open_library({"libcuda.so.1"});
}

void* nccl_library() {
  return open_library({"libnccl.so.2", REGROUP_CUDA_ROOT "/lib64/libnccl.so.2"});
}

template <class Function>
int version_of(void* library, const char* name) {
  Function* ask = nullptr;
  load(library, name, ask);
  int version = 0;
  return ask(&version) == 0 ? version : 0;
}

} // namespace

int installed_driver() {
  return version_of<decltype(cuDriverGetVersion)>(driver_library(), "cuDriverGetVersion");
}

int installed_nccl() {
  return version_of<decltype(ncclGetVersion)>(nccl_library(), "ncclGetVersion");
}

std::string cuda_version_name(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

/// A driver runs the machine code of any toolkit of its major version. The newest functions used
/// here are from 12.4, but the headers of 12.8 and later call for that one's `cuEventElapsedTime`.
const driver_api& driver() {
  static const auto loaded = [] {
    constexpr int oldest =
        std::max(CUDA_VERSION / 1000 * 1000, CUDA_VERSION < 12080 ? 12040 : 12080);
    if (const int version = installed_driver(); version < oldest)
      throw driver_too_old{fmt::format("the driver is for CUDA {}, which is too old: this build "
                                       "needs one for {} or later",
                                       cuda_version_name(version), cuda_version_name(oldest))};
    void* library = driver_library();
    driver_api api{};
    REGROUP_DRIVER_FUNCTIONS(REGROUP_LOAD)
    return api;
  }();
  return loaded;
}

const nccl_api& nccl() {
  static const auto loaded = [] {
    void* library = nccl_library();
    nccl_api api{};
    REGROUP_NCCL_FUNCTIONS(REGROUP_LOAD)
    return api;
  }();
  return loaded;
}

const nvrtc_api& nvrtc() {
  static const auto loaded = [] {
    const auto name = fmt::format("libnvrtc.so.{}", CUDA_VERSION / 1000);
    void* library = open_library({name.c_str(), (REGROUP_CUDA_ROOT "/lib64/" + name).c_str()});
    nvrtc_api api{};
    REGROUP_NVRTC_FUNCTIONS(REGROUP_LOAD)
    return api;
  }();
  return loaded;
}

int attribute_of(int device, CUdevice_attribute which) {
  CUdevice handle = 0;
  int value = 0;
  REGROUP_CU(cuDeviceGet, &handle, device);
  REGROUP_CU(cuDeviceGetAttribute, &value, which, handle);
  return value;
}

std::string uuid_of(int device) {
  CUdevice handle = 0;
  CUuuid id{};
  REGROUP_CU(cuDeviceGet, &handle, device);
  REGROUP_CU(cuDeviceGetUuid_v2, &id, handle); // the first version gives a MIG slice its card's
  std::string digits;
  for (const char byte : id.bytes)
    digits += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return digits;
}

int find_gpu(const std::string& uuid) {
  int count = 0;
  REGROUP_CU(cuInit, 0);
  REGROUP_CU(cuDeviceGetCount, &count);
  for (int device = 0; device < count; ++device) {
    if (uuid_of(device) == uuid)
      return device;
  }
  throw cuda_error{CUDA_ERROR_NO_DEVICE, name_of_gpu(uuid) + " is not among the visible GPUs"};
}

int capability_of(int device) {
  return (10 * attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
         attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

CUcontext primary_context(int device) {
  static std::mutex mutex;
  static std::map<int, CUcontext> retained;
  const std::scoped_lock lock{mutex};
  auto& context = retained[device];
  if (context == nullptr) {
    CUdevice handle = 0;
    REGROUP_CU(cuInit, 0);
    REGROUP_CU(cuDeviceGet, &handle, device);
    REGROUP_CU(cuDevicePrimaryCtxRetain, &context, handle);
  }
  return context;
}

CUcontext enter_context(int device) {
  auto* context = primary_context(device);
  REGROUP_CU(cuCtxSetCurrent, context);
  return context;
}

void ignore_captures() {
  auto mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver().cuThreadExchangeStreamCaptureMode(&mode);
}

std::string describe(CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (driver().cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      driver().cuGetErrorString(result, &meaning) != CUDA_SUCCESS)
    return fmt::format("CUDA error {}", static_cast<int>(result));
  return fmt::format("{} ({})", name, meaning);
}

void check(CUresult result, const char* call, std::source_location where) {
  if (result == CUDA_SUCCESS) [[likely]]
    return;
  const auto text =
      fmt::format("{} from {} at {}:{}", describe(result), call,
                  std::filesystem::path{where.file_name()}.filename().string(), where.line());
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    throw out_of_memory{text};
  throw cuda_error{result, text};
}

} // namespace regroup::runtime
