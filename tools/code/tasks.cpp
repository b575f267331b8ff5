// The command's own task library. It finds the driver that the worker has loaded, so that one file
// serves both backends.

#include "tools/code/formulas.hpp"
#include "tools/code/image.hpp"

#include <regroup/task.hpp>

#include <dlfcn.h>

#include <algorithm>
#include <stdexcept>
#include <string>

namespace {

using namespace regroup::code;

/// Owns the kernels in a worker that has a GPU.
class gpu_state {
public:
  explicit gpu_state(const regroup_call& given) {
    if (given.device < 0)
      return;
    driver_ = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    require(call("cuModuleLoadData", &module_, std::as_bytes(std::span{image()}).data()));
    require(call("cuModuleGetFunction", &mix_, module_, "mix"));
  }
  gpu_state(const gpu_state&) = delete;
  gpu_state& operator=(const gpu_state&) = delete;
  ~gpu_state() {
    if (driver_ == nullptr)
      return;
    call("cuModuleUnload", module_);
    ::dlclose(driver_);
  }

  void mix(void* stream, const void* from, void* to, std::uint64_t count, std::uint32_t key) const {
    std::array<void*, 4> parameters{static_cast<void*>(&from), static_cast<void*>(&to), &count,
                                    &key};
    require(call("cuLaunchKernel", mix_, blocks_for(count), 1U, 1U, block_threads, 1U, 1U, 0U,
                 stream, parameters.data(), static_cast<void**>(nullptr)));
  }

private:
  static void require(int result) {
    if (result != 0)
      throw std::runtime_error{"the driver has returned " + std::to_string(result)};
  }

  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(::dlsym(driver_, name))(arguments...);
  }

  void* driver_ = nullptr;
  void* module_ = nullptr;
  void* mix_ = nullptr;
};

void mix(const regroup_call& call, gpu_state& gpu, std::span<const std::uint32_t> from,
         std::span<std::uint32_t> to, std::uint32_t key) {
  if (call.device >= 0)
    gpu.mix(call.stream, from.data(), to.data(), to.size(), key);
  else
    std::ranges::transform(from.first(to.size()), to.begin(),
                           [key](std::uint32_t x) { return mixed(x, key); });
}

void toy_gradient(const regroup_call& call, std::span<const float> weights, std::span<float> slope,
                  std::uint32_t batch) {
  if (call.device >= 0)
    throw std::runtime_error{"on a GPU, launch the kernel of this name"};
  std::array<float, toy::batch_size> errors{};
  for (std::uint32_t i = 0; i < toy::batch_size; ++i)
    errors.at(i) = toy::error(weights.data(), toy::sample_of(batch, i));
  for (std::size_t at = 0; at < toy::parameters; at += toy::unit_size)
    toy::unit_gradient(&weights[at], errors.data(), batch, &slope[at]);
}

} // namespace

REGROUP_TASKS(gpu_state, regroup::task_of<mix>("mix", regroup::capture::allowed),
              regroup::task_of<toy_gradient>("toy_gradient"))
