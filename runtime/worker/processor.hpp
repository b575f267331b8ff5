#pragma once

#include "runtime/worker/modules.hpp"
#include "runtime/worker/port.hpp"

namespace regroup::runtime {

/// Runs the instructions that need no communicator. The comm thread alone calls it. An exception
/// ends the worker.
class processor {
public:
  virtual ~processor() = default;

  /// Takes the items of one ticket. Those of a queue begin in order, the urgent first.
  virtual void run(std::span<const bound_item> items) = 0;

  virtual activity poll(reporter& out) = 0;

  /// The CUDA stream of a queue, if it has one.
  virtual void* stream(queue_id /*queue*/) { return nullptr; }
};

/// Runs all queues as one, on the CPU and on a thread of its own, so that the comm thread goes on
/// however long a task or a compiler takes. That thread calls `prepare` first.
std::unique_ptr<processor> make_thread_processor(modules& code, port& link,
                                                 std::function<void()> prepare = {});

} // namespace regroup::runtime
