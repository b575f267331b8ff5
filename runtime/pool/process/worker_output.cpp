#include "runtime/pool/process/worker_output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace regroup::runtime {
namespace {

/// A longer line is broken.
constexpr std::size_t longest_line = 1024;
constexpr std::size_t kept_lines = 5;

} // namespace

unique_fd worker_output::open() {
  auto ends = unique_fd::open_pair("pipe2", [](int* both) { return ::pipe2(both, O_CLOEXEC); });
  pipe_ = std::move(ends.first);
  ::fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
  return std::move(ends.second);
}

void worker_output::read(log_writer& log) {
  std::array<char, 65536> block;
  const auto bytes = pipe_ ? ::read(pipe_.get(), block.data(), block.size()) : -1;
  for (const char c : std::span{block}.first(bytes > 0 ? static_cast<std::size_t>(bytes) : 0)) {
    if (c != '\n')
      partial_ += c;
    if (c == '\n' || partial_.size() == longest_line)
      end_line(log);
  }
  if (bytes == 0) {
    end_line(log);
    pipe_ = {};
  }
}

void worker_output::end_line(log_writer& log) {
  if (partial_.empty())
    return;
  log.write(log_level::info, rank_, partial_, true);
  if (last_.size() == kept_lines)
    last_.pop_front();
  last_.push_back(std::exchange(partial_, {}));
}

std::string worker_output::last_lines() const {
  std::string all;
  const auto add = [&](const std::string& line) {
    all += (all.empty() || line.empty() ? "" : " | ") + one_line(line);
  };
  std::ranges::for_each(last_, add);
  add(partial_);
  return all;
}

} // namespace regroup::runtime
