#pragma once

#include "runtime/link/link.hpp"
#include "runtime/pool/process/worker_output.hpp"
#include "runtime/pool/process/worker_template.hpp"

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace regroup::runtime {

/// What to run, and whom to tell. The callbacks run on the worker host's thread.
struct worker_spec {
  /// `NAME=value` entries that hold unless the service's environment has that name.
  std::vector<std::string> defaults{};
  std::vector<std::string> environment{};
  worker_setup setup{};
  /// How many spares the worker's rank keeps.
  int spares = 0;
  /// Whether work that the worker has queued outlives it, as under MPS, so that its exit is no
  /// fence.
  bool work_outlives_it = false;
  std::function<void()> on_ready{};
  /// This is called exactly once, as soon as the worker is known to be ending. The cause may still
  /// be vague.
  std::function<void(const exit_cause&)> on_lost{};
  /// This is called exactly once, after the process has been reaped or has failed to start.
  std::function<void(const exit_cause&)> on_exit{};
};

/// The shared memory, socket and doorbell between the service and one worker.
struct channel {
  mapping memory;
  unique_fd socket;
  doorbell worker_bell;

  link_memory& shared() const { return *reinterpret_cast<link_memory*>(memory.bytes().data()); }
};

/// Owns one worker's life, as a process or a thread. The worker host's thread starts, watches and
/// reaps it; any thread may kill it.
class worker_process {
public:
  /// `service_bell` wakes the worker host's thread.
  worker_process(worker_spec spec, std::shared_ptr<const doorbell> service_bell);

  /// Unlike a pid, the id is never reused.
  std::uint64_t id() const { return id_; }
  life state() const { return state_.load(); }
  fault_reason reason() const { return reason_.load(); }
  /// Returns 0 until the process has started, and for a thread.
  int pid() const { return pid_.load(); }

  /// The channel is valid from `on_ready` on.
  const channel& link_channel() const { return *channel_; }

  /// The exit_cause is valid once the worker has exited, or has lost its device or the service's
  /// context.
  exit_cause end();

  /// Says whether the worker holds users' code, which a fault of its own is then blamed on.
  void entrust(bool user_code) {
    if (state_.load(std::memory_order_relaxed) == life::running)
      user_code_.store(user_code, std::memory_order_relaxed);
  }

  /// Counts a command that the worker is about to be sent.
  void count_command() {
    commands_.store(commands_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  /// Whether the worker has done all that a spare is given to do beforehand.
  bool warm() const { return warm_.load(); }
  void set_warm(bool warm) { warm_ = warm; }
  /// Whether the worker has been chosen for the standby set.
  bool standby() const { return standby_.load(); }
  void set_standby() { standby_ = true; }

  /// The first cause given is the one reported.
  void kill(exit_cause why);

  /// Sends a signal as if from outside.
  void signal(int number);

private:
  friend class worker_host;

  void start(time_point now, const worker_source& source, worker_template& forks,
             testing::injector* faults, std::shared_ptr<const void> keeper);
  void hang_up();
  void check_ready();
  void check_liveness(time_point now, const config& settings);
  void check_lost();
  void try_reap();
  void finish(const exit_cause& end);
  exit_cause natural_end(std::optional<exit_status> exit) const;
  /// Adds what the worker has printed, and what it was running.
  exit_cause with_traces(exit_cause end) const;
  exit_cause heeding_queued_work(exit_cause end) const;
  void begin_to_end(const exit_cause& why);
  void end_body();

  worker_spec spec_;
  std::shared_ptr<const doorbell> service_bell_;
  std::uint64_t id_;
  std::unique_ptr<channel> channel_;
  std::atomic<fault_reason> reason_{fault_reason::died};
  std::atomic<life> state_{life::running};
  std::atomic<int> pid_{0};
  std::atomic<bool> user_code_{false};
  std::atomic<bool> warm_{false};
  std::atomic<bool> standby_{false};
  std::atomic<std::uint64_t> commands_{0};

  /// This lock keeps a kill from racing the start and the reaping.
  std::mutex mutex_;
  std::unique_ptr<worker_body> body_;
  std::optional<exit_cause> kill_cause_;
  /// Whether the worker had work on the GPU when it began to end, and that may go on.
  bool left_work_ = false;
  exit_cause end_;

  // The worker host's thread alone uses these.
  worker_output output_;
  bool ready_ = false;
  bool hung_up_ = false;
  /// How the worker seemed to end when its socket closed.
  std::optional<exit_status> exit_;
  time_point started_at_{};
  time_point stopped_since_ = never;
};

} // namespace regroup::runtime
