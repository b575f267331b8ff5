#pragma once

#include <functional>
#include <string_view>

namespace regroup::test {

/// Returns what one of regroup's own GPU kernels would do, for the CPU. It copies the launch's
/// parameter. Only the kernel for segments is given that as one block, in `extra`.
std::function<void()> launch_on_cpu(std::string_view kernel, void** parameters, void** extra);

} // namespace regroup::test
