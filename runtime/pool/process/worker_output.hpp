#pragma once

#include "runtime/base/os.hpp"
#include "runtime/pool/log_writer.hpp"

#include <deque>
#include <string>

namespace regroup::runtime {

/// Owns the pipe that a worker's process prints to. The text goes to the log line by line, and the
/// last lines are kept.
class worker_output {
public:
  explicit worker_output(rank_id rank) : rank_{rank} {}

  /// Returns the end that the worker writes to.
  unique_fd open();

  /// Returns -1 once there is no more output.
  int fd() const { return pipe_.get(); }

  /// Takes what is waiting, up to a pipe's worth, without blocking.
  void read(log_writer& log);

  /// Returns the kept lines joined into one, which is empty if there are none.
  std::string last_lines() const;

private:
  void end_line(log_writer& log);

  rank_id rank_;
  unique_fd pipe_;
  std::string partial_;
  std::deque<std::string> last_;
};

} // namespace regroup::runtime
