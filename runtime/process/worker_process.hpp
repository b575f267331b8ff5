#pragma once

#include "runtime/link/link.hpp"

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace regroup::runtime {

/// How a worker ended.
struct epitaph {
  std::string cause;
  blame whom = blame::worker;
  /// Whether a signal ended it.
  bool signalled = false;
};

/// What to run, and whom to tell. The callbacks run on the machine's thread.
struct worker_spec {
  std::string executable{};
  std::vector<std::string> environment{};
  worker_setup setup{};
  std::function<void()> on_ready{};
  /// Called exactly once, after the process has been reaped or has failed to start.
  std::function<void(const epitaph&)> on_exit{};
};

/// The shared memory, socket and doorbell between the service and one worker.
struct channel {
  mapping memory;
  unique_fd socket;
  doorbell worker_bell;

  link_memory& shared() const { return *reinterpret_cast<link_memory*>(memory.bytes().data()); }
};

/// One child process. The machine's thread starts, watches and reaps it; any thread may kill it.
class worker_process {
public:
  explicit worker_process(worker_spec spec) : spec_{std::move(spec)} {}

  life state() const { return state_.load(); }

  /// 0 until the process has started.
  int pid() const { return pid_.load(); }

  /// Valid from `on_ready` on.
  const channel& wires() const { return *channel_; }

  /// The first cause given is the one reported.
  void kill(std::string cause, blame whom);

private:
  friend class machine;

  void start(const doorbell& service_bell, time_point now);
  void hang_up();
  void check_ready();
  void check_liveness(time_point now, const config& settings);
  void try_reap();
  void finish(const epitaph& end);
  void send_sigkill();

  worker_spec spec_;
  std::unique_ptr<channel> channel_;
  std::atomic<life> state_{life::running};
  std::atomic<int> pid_{0};

  /// Keeps a kill from racing the reaping, after which the id may be another process's.
  std::mutex mutex_;
  unique_fd pidfd_;
  std::optional<epitaph> sentence_;

  // The machine's thread alone uses these.
  bool ready_ = false;
  bool hung_up_ = false;
  time_point started_at_{};
  time_point stopped_since_ = never;
};

} // namespace regroup::runtime
