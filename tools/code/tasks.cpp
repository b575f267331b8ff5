// The command's own task library. It finds the driver that the worker has loaded, so that one file
// serves both backends.

#include "tools/code/formulas.hpp"
#include "tools/code/image.hpp"

#include <regroup/task.h>

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>

namespace {

using namespace regroup::code;

class gpu_state {
public:
  gpu_state() = default;
  gpu_state(const gpu_state&) = delete;
  gpu_state& operator=(const gpu_state&) = delete;
  ~gpu_state() {
    call("cuModuleUnload", module_);
    ::dlclose(driver_);
  }

  int load() {
    const int result = call("cuModuleLoadData", &module_, std::as_bytes(std::span{image()}).data());
    return result != 0 ? result : call("cuModuleGetFunction", &mix_, module_, "mix");
  }

  int mix(const regroup_call& given, std::uint32_t key) const {
    auto from = given.buffers[0];
    auto to = given.buffers[1];
    std::array<void*, 4> parameters{static_cast<void*>(&from.data), static_cast<void*>(&to.data),
                                    &to.count, &key};
    return call("cuLaunchKernel", mix_, blocks_for(to.count), 1U, 1U, block_threads, 1U, 1U, 0U,
                given.stream, parameters.data(), static_cast<void**>(nullptr));
  }

private:
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(::dlsym(driver_, name))(arguments...);
  }

  void* driver_ = ::dlopen("libcuda.so.1", RTLD_NOW);
  void* module_ = nullptr;
  void* mix_ = nullptr;
};

int set_up(const regroup_call* call, void** state) {
  if (call->device < 0)
    return 0;
  auto made = std::make_unique<gpu_state>();
  const int result = made->load();
  *state = result == 0 ? made.release() : nullptr;
  return result;
}

void tear_down(void* state) {
  delete static_cast<gpu_state*>(state);
}

/// Both tasks take two buffers and a number.
std::uint32_t number_in(const regroup_call* call) {
  std::uint32_t number = 0;
  std::memcpy(&number, call->arguments, sizeof number);
  return number;
}

int mix(const regroup_call* call) {
  const auto key = number_in(call);
  if (call->state != nullptr)
    return static_cast<const gpu_state*>(call->state)->mix(*call, key);
  const auto* from = static_cast<const std::uint32_t*>(call->buffers[0].data);
  std::transform(from, from + call->buffers[1].count,
                 static_cast<std::uint32_t*>(call->buffers[1].data),
                 [key](std::uint32_t x) { return mixed(x, key); });
  return 0;
}

int toy_gradient(const regroup_call* call) {
  if (call->device >= 0)
    return call->fail(call, "on a GPU, launch the kernel of this name");
  const auto* weights = static_cast<const float*>(call->buffers[0].data);
  auto* slope = static_cast<float*>(call->buffers[1].data);
  const auto batch = number_in(call);
  std::array<float, toy::batch_size> errors{};
  for (std::uint32_t i = 0; i < toy::batch_size; ++i)
    errors.at(i) = toy::error(weights, toy::sample_of(batch, i));
  for (std::size_t at = 0; at < toy::parameters; at += toy::unit_size)
    toy::unit_gradient(weights + at, errors.data(), batch, slope + at);
  return 0;
}

} // namespace

const regroup_library* regroup_tasks() {
  static constexpr std::array tasks{regroup_task{"mix", mix},
                                    regroup_task{"toy_gradient", toy_gradient}};
  static constexpr regroup_library library{REGROUP_TASK_VERSION, tasks.data(), tasks.size(), set_up,
                                           tear_down};
  return &library;
}
