#pragma once

#include "runtime/base/os.hpp"
#include "runtime/link/layout.hpp"
#include "runtime/pool/process/worker_files.hpp"

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace regroup::runtime {

/// How a worker has ended: by this signal, or with this status.
struct exit_status {
  bool signalled = false;
  int number = 0;
};

/// Owns the process or the thread that a worker runs as. Calls must not overlap.
class worker_body {
public:
  virtual ~worker_body() = default;

  /// Returns 0 for a thread, and for a forked process until `read_reports` has found it.
  virtual int pid() const { return 0; }
  /// Takes what a template has said of the worker.
  virtual void read_reports() {}

  /// A descriptor that is readable once the worker has ended. Some sandboxes have none for a
  /// process, and then this is -1.
  virtual int exit_fd() const = 0;

  /// A process ends at once, and a thread when it next looks and its work has drained.
  virtual void end() = 0;
  virtual void signal(int /*number*/) {}

  virtual bool is_stopped() const { return false; }

  /// Returns whether the worker has ended, after which nothing that it started can write.
  virtual bool reap() = 0;

  /// How the worker has ended or is ending, if that can be known.
  virtual std::optional<exit_status> status() const { return std::nullopt; }
};

/// `output` becomes the process's standard output and error.
std::unique_ptr<worker_body> start_process(const launch_plan& plan, const unique_fd& socket,
                                           const unique_fd& output);

/// `shared` is the link, which must outlive the result. The thread holds `keeper` for as long as
/// it can touch memory, even if the result is destroyed first.
std::unique_ptr<worker_body> start_thread(const in_service& code, link_memory& shared,
                                          unique_fd socket, std::shared_ptr<const void> keeper);

} // namespace regroup::runtime
