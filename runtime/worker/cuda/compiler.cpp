// CUDA source to an image, through NVRTC.

#include "runtime/worker/cuda/api.hpp"
#include "runtime/worker/cuda/cuda.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

struct destroy_program {
  void operator()(nvrtcProgram program) const { nvrtc().nvrtcDestroyProgram(&program); }
};

template <class Size, class Get>
std::string fetch(nvrtcProgram program, Size size_of_it, Get get) {
  std::size_t bytes = 0;
  size_of_it(program, &bytes);
  std::string text(bytes, '\0');
  if (bytes != 0)
    get(program, text.data());
  return text;
}

/// Machine code if all GPUs are alike, and else PTX that each can take.
std::string architecture_flag() {
  int count = 0;
  REGROUP_CU(cuDeviceGetCount, &count);
  std::vector<int> all(static_cast<std::size_t>(count));
  std::ranges::generate(all, [device = 0]() mutable { return capability_of(device++); });
  const auto [least, most] = std::ranges::minmax(all);
  return fmt::format("--gpu-architecture={}_{}", least == most ? "sm" : "compute", least);
}

const nvrtc_api& compiler() try { return nvrtc(); } catch (const std::runtime_error& error) {
  throw instruction_error{
      errc::unsupported,
      fmt::format("NVRTC cannot be loaded ({}): install it, or load compiled code", error.what())};
}

} // namespace

std::string compile_for_gpu(std::string_view text) {
  const auto& api = compiler();
  // A zero follows the text, and each flag in it.
  const auto* source = text.data() + (text.rfind('\0') + 1);
  std::vector<const char*> flags;
  for (const auto* next = text.begin(); next != source; next = std::find(next, source, '\0') + 1)
    flags.push_back(next);
  const auto architecture = architecture_flag();
  if (std::ranges::none_of(flags, [](std::string_view flag) {
        return flag.starts_with("-arch") || flag.starts_with("--gpu-architecture");
      }))
    flags.push_back(architecture.c_str());
  flags.push_back("-I" REGROUP_CUDA_ROOT "/include");
  flags.push_back("-I" REGROUP_CUDA_ROOT "/include/cccl");

  nvrtcProgram program = nullptr;
  auto result = api.nvrtcCreateProgram(&program, source, "source.cu", 0, nullptr, nullptr);
  const std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, destroy_program> owner{program};
  if (result == NVRTC_SUCCESS)
    result = api.nvrtcCompileProgram(program, static_cast<int>(flags.size()), flags.data());
  if (result != NVRTC_SUCCESS) {
    auto log = fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
    std::erase(log, '\0');
    throw instruction_error{errc::load_failed,
                            fmt::format("{}:\n{}", api.nvrtcGetErrorString(result), log)};
  }
  auto image = fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
  return image.empty() ? fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX) : image;
}

} // namespace regroup::runtime
