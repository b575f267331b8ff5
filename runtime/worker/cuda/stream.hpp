#pragma once

#include "runtime/worker/cuda/api.hpp"

#include <regroup/ids.hpp>

#include <memory>
#include <optional>

namespace regroup::runtime {

inline CUdeviceptr device_pointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

/// A CUDA stream in the current context, with numbered marks that show how far it has got. The GPU
/// writes them to host memory, so looking costs no call. Its destructor waits for its work.
class stream {
public:
  using mark_id = std::uint32_t;

  /// Blocks of a `high` one are scheduled first.
  explicit stream(priority urgency = priority::normal);

  CUstream get() const { return stream_.get(); }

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
    void operator()(mark_id* pinned) const { driver().cuMemFreeHost(pinned); }
  };

  std::unique_ptr<mark_id, destroy> progress_;
  std::unique_ptr<CUstream_st, destroy> stream_;
  mark_id last_mark_ = 0;
  /// The mark that `passed` last had to refuse, and when it will next ask the driver why.
  mark_id awaited_ = 0;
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
