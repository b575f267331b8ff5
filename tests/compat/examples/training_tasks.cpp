// The task library of training.cpp, for the host backend.

#include <regroup/task.h>

#include <array>
#include <cstddef>

namespace {

/// Its buffers are the samples, their targets, the weights and the gradient.
int gradient(const regroup_call* call) {
  if (call->buffer_count != 4 || call->device >= 0)
    return call->fail(call, "it takes four buffers, on the host backend");
  const auto floats = [&](int index) { return static_cast<float*>(call->buffers[index].data); };
  const std::size_t samples = call->buffers[1].count;
  const std::size_t width = call->buffers[2].count;
  for (std::size_t i = 0; i < width; ++i)
    floats(3)[i] = 0;
  for (std::size_t sample = 0; sample < samples; ++sample) {
    const float* x = floats(0) + (sample * width);
    float error = -floats(1)[sample];
    for (std::size_t i = 0; i < width; ++i)
      error += floats(2)[i] * x[i];
    for (std::size_t i = 0; i < width; ++i)
      floats(3)[i] += error * x[i] / static_cast<float>(samples);
  }
  return 0;
}

} // namespace

const regroup_library* regroup_tasks() {
  static constexpr std::array tasks{regroup_task{"gradient", gradient}};
  static constexpr regroup_library library{REGROUP_TASK_VERSION, tasks.data(), tasks.size(),
                                           nullptr, nullptr};
  return &library;
}
