// What a worker finds on its machine, and what it makes of an error of the driver's.

#include "runtime/base/names.hpp"
#include "runtime/worker/cuda/api.hpp"
#include "runtime/worker/cuda/cuda.hpp"
#include "runtime/worker/cuda/device_nodes.hpp"

#include <fmt/core.h>

#include <dlfcn.h>

#include <algorithm>
#include <array>

namespace regroup::runtime {
namespace {

/// Before this version, one job serves all of a thread's non-blocking communicators.
constexpr int oldest_nccl = NCCL_VERSION(2, 27, 3);

/// The compute capabilities for which the kernels have machine code. The first also has PTX.
constexpr std::array built_for{REGROUP_GPU_IMAGES};

std::string inspect_nccl(machine_info& info) {
  try {
    const int version = installed_nccl();
    info.nccl_version =
        fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
    if (version < oldest_nccl)
      return fmt::format("NCCL {} is too old: install 2.27.3 or later", info.nccl_version);
    nccl();
    return {};
  } catch (const std::exception& error) {
    return fmt::format("NCCL cannot be loaded ({}): install it, or add its folder to "
                       "LD_LIBRARY_PATH",
                       error.what());
  }
}

/// Machine code runs on later cards of its major version, and PTX needs the toolkit's own driver.
std::string missing_image(int capability, int driver_version) {
  const auto runs = [&](int image) { return image / 10 == capability / 10 && image <= capability; };
  if (capability < built_for.front())
    return fmt::format("it is sm_{}, and regroup has no kernel image for cards before sm_{}",
                       capability, built_for.front());
  if (std::ranges::none_of(built_for, runs) && driver_version < CUDA_VERSION)
    return fmt::format("regroup has no kernel image for sm_{}, and compiling its PTX takes a "
                       "driver for CUDA {}",
                       capability, cuda_version_name(CUDA_VERSION));
  return {};
}

gpu_info inspect_gpu(int number, int driver_version) {
  CUdevice device = 0;
  std::array<char, 96> name{};
  std::size_t bytes = 0;
  REGROUP_CU(cuDeviceGet, &device, number);
  REGROUP_CU(cuDeviceGetName, name.data(), name.size(), device);
  REGROUP_CU(cuDeviceTotalMem, &bytes, device);
  gpu_info gpu{name.data(), bytes, capability_of(number), uuid_of(number)};
  const int mode = attribute_of(number, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
  gpu.mps = attribute_of(number, CU_DEVICE_ATTRIBUTE_MPS_ENABLED) != 0;
  // Under MPS that mode binds the server, and not its clients.
  gpu.exclusive = mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS && !gpu.mps;
  if (mode == CU_COMPUTEMODE_PROHIBITED)
    gpu.problem = "its compute mode is prohibited";
  else if (attribute_of(number, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) ==
           0)
    gpu.problem = "it cannot share its memory by descriptor";
  else
    gpu.problem = missing_image(gpu.compute_capability, driver_version);
  return gpu;
}

/// Returns what stands in the way of using the GPUs, if anything.
std::string inspect_driver(machine_info& info) {
  constexpr const char* no_driver = "there is no NVIDIA driver: install one, or give this "
                                    "container access to the GPU";
  try {
    const int version = installed_driver();
    if (version == 0)
      return no_driver;
    info.driver_version = cuda_version_name(version);
    const auto started = driver().cuInit(0);
    if (started == CUDA_ERROR_NO_DEVICE)
      return "the driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES";
    info.gpu_present = true;
    check(started, "cuInit");
    int count = 0;
    REGROUP_CU(cuDeviceGetCount, &count);
    for (int i = 0; i < count; ++i)
      info.gpus.push_back(inspect_gpu(i, version));
    return {};
  } catch (const library_missing&) {
    return no_driver;
  } catch (const driver_too_old& error) {
    info.gpu_present = true;
    return error.what();
  } catch (const std::exception& error) {
    info.gpu_present = true;
    return fmt::format("the driver does not work ({}): check nvidia-smi", error.what());
  }
}

/// To CUDA, a card that has fallen off the bus looks like a kernel that has failed. NVML, which
/// comes with the driver, tells them apart.
bool nvml_has_lost(const std::string& uuid) {
  constexpr std::array lost_or_needs_reset{15, 16};
  void* nvml = ::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  const auto call = [&]<class... Arguments>(const char* name, Arguments... arguments) {
    void* function = nvml != nullptr ? ::dlsym(nvml, name) : nullptr;
    return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...)
                               : -1;
  };
  void* device = nullptr;
  std::array<unsigned long long, 3> memory{};
  int result = call("nvmlInit_v2");
  if (result == 0)
    result = call("nvmlDeviceGetHandleByUUID", name_of_gpu(uuid).c_str(), &device);
  if (result == 0)
    result = call("nvmlDeviceGetMemoryInfo", device, memory.data());
  return std::ranges::count(lost_or_needs_reset, result) != 0;
}

} // namespace

machine_info inspect_gpus() {
  machine_info info{.built_with_cuda = true, .gpu_present = gpu_node_present()};
  info.cuda_problem = inspect_driver(info);
  info.nccl_problem = inspect_nccl(info);
  return info;
}

worker_trouble trouble_with_gpu(const std::exception& error, const worker_setup& setup) {
  const auto* refused = dynamic_cast<const cuda_error*>(&error);
  if (refused == nullptr)
    return worker_trouble::other;
  switch (refused->result) {
  case CUDA_ERROR_ECC_UNCORRECTABLE:
  case CUDA_ERROR_NVLINK_UNCORRECTABLE:
  case CUDA_ERROR_NO_DEVICE: return worker_trouble::device_lost;
  case CUDA_ERROR_DEVICE_UNAVAILABLE:
  case CUDA_ERROR_MPS_SERVER_NOT_READY:
  case CUDA_ERROR_MPS_MAX_CLIENTS_REACHED:
  case CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED: return worker_trouble::limit;
  case CUDA_ERROR_ASSERT:
  case CUDA_ERROR_HARDWARE_STACK_ERROR:
  case CUDA_ERROR_ILLEGAL_ADDRESS:
  case CUDA_ERROR_ILLEGAL_INSTRUCTION:
  case CUDA_ERROR_INVALID_ADDRESS_SPACE:
  case CUDA_ERROR_INVALID_PC:
  case CUDA_ERROR_MISALIGNED_ADDRESS:
  case CUDA_ERROR_MPS_CLIENT_TERMINATED: return worker_trouble::context_dead;
  default: break;
  }
  if (nvml_has_lost(setup.gpu.str()))
    return worker_trouble::device_lost;
  return refused->result == CUDA_ERROR_LAUNCH_FAILED ? worker_trouble::context_dead
                                                     : worker_trouble::other;
}

} // namespace regroup::runtime
