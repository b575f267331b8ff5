#pragma once

#include "runtime/worker/modules.hpp"

namespace regroup::runtime {

/// Runs the instructions that need no communicator. The comm thread alone calls it. An exception
/// ends the worker.
class processor {
public:
  virtual ~processor() = default;

  /// Takes the steps of one ticket. Those of a lane run in order.
  virtual void run(std::span<const bound_step> steps) = 0;

  virtual activity poll(reporter& out) = 0;

  /// The CUDA stream of a lane, if it has one.
  virtual void* stream(lane_id /*lane*/) { return nullptr; }
};

/// Runs all lanes as one, on the CPU and on a thread of its own, so that the comm thread goes on
/// however long a task or a compiler takes. That thread calls `prepare` first.
std::unique_ptr<processor> make_thread_processor(modules& code, const doorbell& bell,
                                                 std::function<void()> prepare = {});

} // namespace regroup::runtime
