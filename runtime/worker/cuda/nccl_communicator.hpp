#pragma once

#include "runtime/worker/backend.hpp"
#include "runtime/worker/cuda/api.hpp"

#include <atomic>
#include <functional>
#include <future>
#include <string>

namespace regroup::runtime {

/// A non-blocking NCCL communicator. No call waits for a peer, so the thread that drives it is
/// never inside NCCL when it must be aborted, which is the only time that an abort is safe.
class nccl_communicator {
public:
  enum class state : std::uint8_t { in_progress, ok, failed };

  explicit nccl_communicator(const connect& what) : what_{what} {}

  comm_id id() const { return what_.comm; }
  int member() const { return what_.member; }
  int members() const { return what_.members; }
  ncclComm_t get() const { return comm_; }

  /// Makes the id that every member must `join`. It starts a thread that never ends if set-up is
  /// not completed, which is why a worker does this and not the service.
  ncclUniqueId create_id();

  void join(const ncclUniqueId& id);

  /// Records the result of a call on this communicator. The first error stays.
  void note(ncclResult_t result, const char* call);

  /// The state of the set-up or launch that was last begun, and of the connections.
  state poll();

  /// Takes the result of a task's call, and waits until NCCL is done with the stream. Returns the
  /// problem, if there is one.
  std::string await(int result);

  const std::string& problem() const { return problem_; }

  /// Returns whether the problem is a wrong call, and no fault of a connection.
  bool misused() const { return result_ == ncclInvalidArgument || result_ == ncclInvalidUsage; }

  /// NCCL reports a lack of GPU memory as it does any error of CUDA's, so this looks what is left.
  shortage lacks() const;

  /// Frees the stream of this communicator's kernels within tens of milliseconds. NCCL takes up to
  /// a second to return, so it is called on a thread of its own, which then rings `bell`.
  ///
  /// NCCL leaks three sockets if it is aborted while it sets up. That may first go on for
  /// `patience`. The abort cannot end before this has called `destroy_graphs`.
  void abort(CUcontext context, const doorbell& bell, duration patience,
             const std::function<void()>& destroy_graphs);

  /// Returns whether NCCL has returned from `abort`, and so has no thread left that could launch.
  bool abort_returned() const { return abort_returned_.load(); }

private:
  /// Returns whether all is well and NCCL's threads have room: it crashes if it gets none.
  bool can_start();

  connect what_;
  ncclComm_t comm_ = nullptr;
  std::string problem_;
  ncclResult_t result_ = ncclSuccess;
  std::atomic<bool> abort_returned_{false};
  /// Its destructor waits for the thread.
  std::future<void> aborting_;
};

} // namespace regroup::runtime
