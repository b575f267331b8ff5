#pragma once

#include "runtime/worker/cuda/stream.hpp"

#include <map>

namespace regroup::runtime {

/// Owns a graph of one node for each kernel that is often launched on an empty stream. The GPU
/// begins such a graph sooner than a launch.
class lone_launcher {
public:
  /// `module` tells the kernel from an earlier one that had the same address.
  CUresult launch(std::uint64_t module, const kernel_call& call, CUstream on) {
    constexpr std::size_t most_kernels = 256;
    constexpr std::uint64_t least_launches = 16;
    if (kernels_.size() > most_kernels)
      kernels_.clear();
    auto& own = kernels_[{module, call.func}];
    if (++own.launches == least_launches)
      build(own, call);
    if (own.executable && driver().cuGraphExecKernelNodeSetParams(own.executable.get(), own.node,
                                                                  &call) == CUDA_SUCCESS)
      return driver().cuGraphLaunch(own.executable.get(), on);
    return launch_on(on, call);
  }

private:
  struct kernel {
    std::uint64_t launches = 0;
    graph_ptr source{};
    CUgraphNode node = nullptr;
    executable_ptr executable{};
  };

  static void build(kernel& own, const kernel_call& call) {
    CUgraph source = nullptr;
    CUgraphExec executable = nullptr;
    if (driver().cuGraphCreate(&source, 0) == CUDA_SUCCESS &&
        driver().cuGraphAddKernelNode(&own.node, source, nullptr, 0, &call) == CUDA_SUCCESS)
      driver().cuGraphInstantiate(&executable, source, 0);
    own.source.reset(source);
    own.executable.reset(executable);
  }

  std::map<std::pair<std::uint64_t, CUfunction>, kernel> kernels_;
};

} // namespace regroup::runtime
