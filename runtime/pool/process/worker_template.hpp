#pragma once

#include "runtime/pool/process/worker_body.hpp"

namespace regroup::runtime {

/// Owns the process from which workers are forked, and starts it when one is needed. Its workers
/// end with it. Only the worker host's thread may use it.
///
/// For each worker the template is sent one socket. On that it finds the worker's socket, its
/// output and a file with its environment, and answers with two records of two 32-bit integers: 0
/// and the process id, and once the worker has exited, 1 and the status.
class worker_template {
public:
  explicit worker_template(std::vector<std::string> words) : command_{std::move(words)} {}
  worker_template(const worker_template&) = delete;
  worker_template& operator=(const worker_template&) = delete;
  ~worker_template() { stop(); }

  bool is_wanted() const { return !command_.empty(); }

  /// Returns at once. The worker has the environment of `plan`, and no process id at first.
  std::unique_ptr<worker_body> fork(launch_plan plan, const unique_fd& socket,
                                    const unique_fd& output);

  /// Ends the process, and reaps it.
  void stop();

private:
  std::vector<std::string> command_;
  std::unique_ptr<worker_body> process_;
  unique_fd socket_;
};

} // namespace regroup::runtime
