#pragma once

#include "runtime/worker/cuda/api.hpp"

#include <regroup/ids.hpp>

#include <functional>
#include <memory>
#include <optional>

namespace regroup::runtime {

inline CUdeviceptr device_pointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

struct free_pinned {
  void operator()(void* memory) const { driver().cuMemFreeHost(memory); }
};

template <class T>
using pinned_ptr = std::unique_ptr<T, free_pinned>;

/// Returns host memory that kernels can reach at the same address.
template <class T>
pinned_ptr<T> make_pinned() {
  void* memory = nullptr;
  REGROUP_CU(cuMemHostAlloc, &memory, sizeof(T), CU_MEMHOSTALLOC_DEVICEMAP);
  return pinned_ptr<T>{new (memory) T{}};
}

/// A launch, as a graph's node has it too.
using kernel_call = CUDA_KERNEL_NODE_PARAMS;

inline kernel_call call_of(CUfunction kernel, unsigned blocks, unsigned threads, void** parameters,
                           void** extra = nullptr) {
  return {kernel, blocks, 1, 1, threads, 1, 1, 0, parameters, extra, nullptr, nullptr};
}

inline CUresult launch_on(CUstream queue, const kernel_call& call) {
  return driver().cuLaunchKernel(call.func, call.gridDimX, call.gridDimY, call.gridDimZ,
                                 call.blockDimX, call.blockDimY, call.blockDimZ,
                                 call.sharedMemBytes, queue, call.kernelParams, call.extra);
}

struct destroy_graph {
  void operator()(CUgraph handle) const { driver().cuGraphDestroy(handle); }
  void operator()(CUgraphExec handle) const { driver().cuGraphExecDestroy(handle); }
};
using graph_ptr = std::unique_ptr<CUgraph_st, destroy_graph>;
using executable_ptr = std::unique_ptr<CUgraphExec_st, destroy_graph>;

/// A CUDA stream in the current context, with numbered marks that show how far it has got. The GPU
/// writes them to host memory, so looking costs no call. Its destructor waits for its work.
class stream {
public:
  using mark_id = std::uint32_t;

  /// Blocks of a `high` one are scheduled first.
  explicit stream(priority urgency = priority::normal);

  CUstream get() const { return stream_.get(); }

  CUresult launch(const kernel_call& call) const;
  /// Until this is called again with nothing, `launch` gives its kernels to `instead`.
  void divert(std::function<CUresult(const kernel_call&)> instead) {
    diverted_ = std::move(instead);
  }

  /// Puts a mark behind all that is queued.
  mark_id mark();

  /// A mark that the next kernel will itself write to `progress`.
  mark_id promise_mark();
  mark_id* progress() const { return progress_.get(); }

  /// Throws if the context has faulted, which is why marks are polled: a host callback is never
  /// called after a fault.
  bool passed(mark_id which);

  void synchronize() const;

  /// Throws if the context has faulted.
  void check_context() const;

private:
  struct destroy {
    void operator()(CUstream handle) const {
      driver().cuStreamSynchronize(handle);
      driver().cuStreamDestroy(handle);
    }
  };

  pinned_ptr<mark_id> progress_ = make_pinned<mark_id>();
  std::unique_ptr<CUstream_st, destroy> stream_;
  std::function<CUresult(const kernel_call&)> diverted_;
  mark_id last_mark_ = 0;
  /// How far the stream had got when `passed` last said no, and when that will ask the driver why.
  std::optional<mark_id> stalled_at_;
  time_point next_check_{};
};

/// Times work on a stream, from its construction.
class stopwatch {
public:
  explicit stopwatch(const stream& queue) : queue_{queue.get()}, start_{record()} {}

  void stop() { stop_ = record(); }

  /// Call this when the stream has got past `stop`.
  duration elapsed() const;

private:
  struct destroy {
    void operator()(CUevent handle) const { driver().cuEventDestroy(handle); }
  };
  using event = std::unique_ptr<CUevent_st, destroy>;

  event record() const;

  CUstream queue_;
  event start_;
  event stop_;
};

inline duration time_on(const std::optional<stopwatch>& watch) {
  return watch ? watch->elapsed() : duration{};
}

} // namespace regroup::runtime
