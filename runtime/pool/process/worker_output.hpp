#pragma once

#include "runtime/base/os.hpp"
#include "runtime/pool/log_writer.hpp"

#include <deque>
#include <string>

namespace regroup::runtime {

/// What a worker's process prints. It goes to the log line by line, and the last lines are kept.
class worker_output {
public:
  explicit worker_output(rank_id rank) : rank_{rank} {}

  /// Returns the end that the worker writes to.
  unique_fd open();

  /// -1 once there is no more.
  int fd() const { return pipe_.get(); }

  /// Takes what is waiting, up to a pipe's worth, without blocking.
  void read(log_writer& log);

  /// As one line, or empty.
  std::string last_lines() const;

private:
  void end_line(log_writer& log);

  rank_id rank_;
  unique_fd pipe_;
  std::string partial_;
  std::deque<std::string> last_;
};

} // namespace regroup::runtime
