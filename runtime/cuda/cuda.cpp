#include "runtime/cuda/cuda.hpp"

#include "runtime/cuda/cuda_backend.hpp"
#include "runtime/cuda/device_nodes.hpp"
#include "runtime/cuda/nccl_engine.hpp"

#include <fmt/core.h>

#include <array>

namespace regroup::runtime {
namespace {

/// The first with fp8 types.
constexpr int oldest_nccl = NCCL_VERSION(2, 24, 0);

/// Returns what stands in the way of using NCCL, if anything.
std::string inspect_nccl(machine_info& info) {
  try {
    int version = 0;
    nccl().ncclGetVersion(&version);
    info.nccl_version =
        fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
    if (version < oldest_nccl)
      return fmt::format("NCCL {} is too old: install 2.24 or later", info.nccl_version);
    return {};
  } catch (const std::exception& error) {
    return fmt::format("NCCL cannot be loaded ({}): install it, or add its folder to "
                       "LD_LIBRARY_PATH",
                       error.what());
  }
}

/// Returns what stands in the way of using the GPUs, if anything.
std::string inspect_driver(machine_info& info) {
  constexpr const char* no_driver = "there is no NVIDIA driver: install one, or give this "
                                    "container access to the GPU";
  try {
    const auto started = driver().cuInit(0);
    if (started == CUDA_ERROR_STUB_LIBRARY)
      return no_driver;
    int version = 0;
    if (driver().cuDriverGetVersion(&version) == CUDA_SUCCESS)
      info.driver_version = fmt::format("{}.{}", version / 1000, version % 1000 / 10);
    if (started == CUDA_ERROR_NO_DEVICE)
      return "the driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES";
    info.gpu_present = true;
    check(started, "cuInit");
    int count = 0;
    REGROUP_CU(cuDeviceGetCount, &count);
    for (int i = 0; i < count; ++i) {
      CUdevice device = 0;
      std::array<char, 96> name{};
      std::size_t bytes = 0;
      REGROUP_CU(cuDeviceGet, &device, i);
      REGROUP_CU(cuDeviceGetName, name.data(), name.size(), device);
      REGROUP_CU(cuDeviceTotalMem, &bytes, device);
      CUuuid id{};
      REGROUP_CU(cuDeviceGetUuid, &id, device);
      auto& gpu = info.gpus.emplace_back(gpu_info{name.data(), bytes, capability_of(i)});
      for (const char byte : id.bytes)
        gpu.uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
      if (attribute_of(i, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) == 0)
        return fmt::format("GPU {} cannot share its memory by descriptor: hide it with "
                           "CUDA_VISIBLE_DEVICES",
                           i);
    }
    return {};
  } catch (const library_missing&) {
    return no_driver;
  } catch (const std::exception& error) {
    info.gpu_present = true;
    return fmt::format("the driver does not work ({}): check nvidia-smi", error.what());
  }
}

} // namespace

machine_info inspect_gpus() {
  machine_info info{.built_with_cuda = true, .gpu_present = gpu_node_present()};
  const auto driver_problem = inspect_driver(info);
  const auto nccl_problem = inspect_nccl(info);
  info.cuda_problem = driver_problem.empty() ? nccl_problem : driver_problem;
  return info;
}

std::unique_ptr<backend> start_cuda(port& link) {
  enter_context(link.setup().device);
  return make_cuda_backend(link.setup().device,
                           {link.shared().service.chunks, link.shared().worker.chunks});
}

std::unique_ptr<engine> start_nccl(port& link, modules& code) {
  auto* context = enter_context(link.setup().device);
  if (link.setup().spare)
    warm_nccl(context, link.bell());
  return make_nccl_engine(context, link.bell(), code, link.on_thread());
}

} // namespace regroup::runtime
