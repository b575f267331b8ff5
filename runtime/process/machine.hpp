#pragma once

#include "runtime/process/worker_process.hpp"

#include <regroup/config.hpp>

#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace regroup::runtime {

/// Owns a world's processes on this machine, and outlives its actors.
///
/// One long-lived thread starts every worker, because the signal that kills a worker with the
/// service follows the thread that started it. That thread also sleeps on behalf of the world.
class machine {
public:
  /// `wake` runs on the machine's thread when the doorbell rings, the alarm goes off, or a worker's
  /// life changes.
  machine(config settings, std::function<void()> wake);
  machine(const machine&) = delete;
  machine& operator=(const machine&) = delete;
  ~machine();

  /// Returns at once. A failure to start is reported through `on_exit`.
  std::shared_ptr<worker_process> spawn(worker_spec spec);

  std::shared_ptr<const doorbell> bell() const { return bell_; }

  /// Sets the one alarm, replacing any other.
  void wake_at(time_point when);

  /// Kills every worker and starts no more. `wake` runs once more when all have been reaped.
  void stop();
  bool stopped() const { return stopped_.load(); }

  /// Stops, and blocks until that is done. Not to be called from `wake` or a worker's callback.
  void join();

private:
  void run();
  bool take_requests();
  bool wait(time_point until);

  config settings_;
  std::function<void()> wake_;
  std::shared_ptr<const doorbell> bell_;
  unique_fd alarm_;
  std::atomic<bool> stopped_{false};

  std::mutex mutex_;
  std::vector<std::shared_ptr<worker_process>> requested_;
  bool stopping_ = false;

  std::vector<std::shared_ptr<worker_process>> children_;
  std::thread thread_;
};

} // namespace regroup::runtime
