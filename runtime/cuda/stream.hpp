#pragma once

#include "runtime/cuda/api.hpp"

#include <deque>
#include <memory>
#include <vector>

namespace regroup::runtime {

inline CUdeviceptr device_pointer(const std::byte* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

/// A CUDA stream in the current context, with marks that show how far it has got.
class stream {
public:
  stream();

  CUstream get() const { return stream_.get(); }

  /// Puts a mark behind all that is queued.
  void mark();

  /// Removes the oldest mark if the stream has passed it. Throws if the context has faulted, which
  /// is why marks are polled: a host callback is never called after a fault.
  bool pass_mark();

  void synchronize() const;

  /// Throws if the context has faulted.
  void check_context() const;

private:
  struct destroy {
    void operator()(CUstream handle) const { driver().cuStreamDestroy(handle); }
    void operator()(CUevent handle) const { driver().cuEventDestroy(handle); }
  };
  using event = std::unique_ptr<CUevent_st, destroy>;

  std::unique_ptr<CUstream_st, destroy> stream_;
  std::deque<event> marks_;
  std::vector<event> spare_;
};

} // namespace regroup::runtime
