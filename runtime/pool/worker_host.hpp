#pragma once

#include "runtime/pool/memory_mapper.hpp"
#include "runtime/pool/process/worker_files.hpp"
#include "runtime/pool/process/worker_process.hpp"

#include <regroup/config.hpp>

#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace regroup::runtime {

/// Owns a world's workers and threads on this machine, and outlives its actors.
///
/// One long-lived thread starts every worker, because the signal that kills a worker with the
/// service follows the thread that started it. That thread also sleeps on behalf of the world.
class worker_host {
public:
  /// `wake` runs on the worker host's thread when the doorbell rings, the alarm goes off, or a
  /// worker's life changes. Without a `source`, workers come from the files as they are now. Throws
  /// `std::system_error` at a limit.
  worker_host(config settings, std::function<void()> wake,
              std::shared_ptr<const worker_source> source = {});
  worker_host(const worker_host&) = delete;
  worker_host& operator=(const worker_host&) = delete;
  ~worker_host();

  /// Returns at once. A failure to start is reported through `on_exit`.
  std::shared_ptr<worker_process> spawn(worker_spec spec);

  std::shared_ptr<const doorbell> bell() const { return bell_; }
  const std::shared_ptr<runtime::memory_mapper>& mapper() const { return mapper_; }
  log_writer& log() { return log_; }
  /// This thread runs if `settings` names a file for flight records or traces.
  side_thread& file_writer() { return file_writer_; }
  /// This thread is started for the first `save` or `load`.
  side_thread& checkpointer() { return checkpointer_; }

  /// Sets the one alarm, replacing any other.
  void wake_at(time_point when);

  /// Kills every worker and starts no more. `wake` runs once more when all have been reaped.
  void stop();
  bool stopped() const { return stopped_.load(); }

  /// Stops, and blocks until that is done. It must not be called from `wake` or a worker's
  /// callback. A worker's thread that has not ended within `fence_grace` is left behind, and so is
  /// a log sink or a file that takes as long again.
  void join();

private:
  void run();
  bool take_requests();
  bool wind_down();
  bool wait(time_point until);

  config settings_;
  std::function<void()> wake_;
  std::shared_ptr<const doorbell> bell_;
  unique_fd alarm_;
  std::shared_ptr<const worker_source> source_;
  log_writer log_;
  side_thread file_writer_{"regroup-files"};
  side_thread checkpointer_{"regroup-ckpt"};
  std::shared_ptr<runtime::memory_mapper> mapper_ =
      std::make_shared<runtime::memory_mapper>(source_);
  std::atomic<time_point> give_up_at_{never};
  std::atomic<bool> returned_{false};
  std::atomic<bool> stopped_{false};

  std::mutex mutex_;
  std::vector<std::shared_ptr<worker_process>> requested_;
  bool stopping_ = false;

  worker_template template_{settings_.worker_template};
  std::vector<std::shared_ptr<worker_process>> children_;
  bool returning_ = false;
  std::thread thread_;
};

} // namespace regroup::runtime
