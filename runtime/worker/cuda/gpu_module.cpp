// A user's PTX, cubin or fatbin in this worker's context.

#include "runtime/base/names.hpp"
#include "runtime/worker/cuda/cuda.hpp"
#include "runtime/worker/cuda/own_module.hpp"
#include "runtime/worker/cuda/stream.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

std::uint32_t function_attribute(CUfunction function, CUfunction_attribute which) {
  int value = 0;
  REGROUP_CU(cuFuncGetAttribute, &value, which, function);
  return static_cast<std::uint32_t>(value);
}

std::string_view name_of(CUfunction function) {
  const char* name = nullptr;
  REGROUP_CU(cuFuncGetName, &name, function);
  return name;
}

/// Lets the kernel have all the shared memory that a block can.
routine prepare(CUfunction function, int device) {
  REGROUP_CU(cuFuncLoad, function);
  const auto shared_bytes = static_cast<std::uint32_t>(attribute_of(
                                device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)) -
                            function_attribute(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  REGROUP_CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
             static_cast<int>(shared_bytes));
  routine made{std::string{name_of(function)},
               function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK), shared_bytes};
  // Only an error says how many there are.
  for (std::size_t offset = 0, bytes = 0;
       driver().cuFuncGetParamInfo(function, made.parameters.size(), &offset, &bytes) ==
       CUDA_SUCCESS;)
    made.parameters.push_back(
        {static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(bytes)});
  return made;
}

/// Owns a CUDA module, and the list of its kernels.
class gpu_module final : public loaded_module {
public:
  gpu_module(byte_view image, int device) {
    std::array<char, 16 * kib> log{};
    std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a number as a pointer
    std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
    CUmodule module = nullptr;
    const auto result = driver().cuModuleLoadDataEx(&module, image.data(), options.size(),
                                                    options.data(), values.data());
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
      throw out_of_memory{describe(result)};
    if (result != CUDA_SUCCESS)
      throw std::runtime_error{describe(result) + (log[0] == '\0' ? "" : ":\n") + log.data()};
    module_.reset(module);
    unsigned count = 0;
    REGROUP_CU(cuModuleGetFunctionCount, &count, module);
    functions_.resize(count);
    if (count != 0)
      REGROUP_CU(cuModuleEnumerateFunctions, functions_.data(), count, module);
    std::ranges::sort(functions_, {}, [](CUfunction each) { return name_of(each); });
    for (auto* each : functions_)
      routines_.push_back(prepare(each, device));
  }

  std::span<const routine> routines() const override { return routines_; }

  /// If the error is a dead context's, the stream shows that before it is reported.
  void run(const bound_item& call, surroundings& around) override {
    const auto& kernel = routines_.at(call.code.routine);
    const auto& [grid, block, shared_bytes, cooperative] = call.code.shape;
    auto* function = functions_[call.code.routine];
    auto* queue = static_cast<CUstream>(around.stream);
    parameters_.clear();
    for (const auto& each : kernel.parameters)
      parameters_.push_back(const_cast<std::byte*>(&call.arguments.at(each.offset)));
    const auto result =
        cooperative ? driver().cuLaunchCooperativeKernel(function, grid[0], grid[1], grid[2],
                                                         block[0], block[1], block[2], shared_bytes,
                                                         queue, parameters_.data())
                    : around.queue->launch({function, grid[0], grid[1], grid[2], block[0], block[1],
                                            block[2], shared_bytes, parameters_.data(), nullptr,
                                            nullptr, nullptr});
    if (result != CUDA_SUCCESS)
      throw instruction_error{
          result == CUDA_ERROR_OUT_OF_MEMORY ? errc::out_of_memory : errc::invalid_argument,
          fmt::format("the driver does not launch {}: {}", quote(kernel.name), describe(result))};
  }

private:
  std::unique_ptr<CUmod_st, unload_module> module_;
  /// These are sorted by name.
  std::vector<CUfunction> functions_;
  std::vector<routine> routines_;
  std::vector<void*> parameters_;
};

} // namespace

std::unique_ptr<loaded_module> load_on_gpu(byte_view image, int device) try {
  return std::make_unique<gpu_module>(image, device);
} catch (const std::runtime_error& error) {
  REGROUP_CU(cuStreamSynchronize, nullptr); // a context that is dead is no fault of the image's
  throw instruction_error{is_limit(error) ? errc::out_of_memory : errc::load_failed, error.what()};
}

} // namespace regroup::runtime
