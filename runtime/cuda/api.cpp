#include "runtime/cuda/api.hpp"

#include "runtime/worker/backend.hpp"

#include <fmt/core.h>

#include <dlfcn.h>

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

} // namespace

const driver_api& driver() {
  static const auto loaded = [] {
    void* library = open_library({"libcuda.so.1"});
    driver_api api{};
    REGROUP_DRIVER_FUNCTIONS(REGROUP_LOAD)
    return api;
  }();
  return loaded;
}

const nccl_api& nccl() {
  static const auto loaded = [] {
    void* library = open_library({"libnccl.so.2", REGROUP_CUDA_ROOT "/lib64/libnccl.so.2"});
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
  throw std::runtime_error{text};
}

} // namespace regroup::runtime
