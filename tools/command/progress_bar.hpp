#pragma once

#include <fmt/core.h>

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <utility>

namespace regroup::cli {

/// A bar on stderr if that is a terminal, and otherwise nothing. It is erased at the end.
class progress_bar {
public:
  explicit progress_bar(double total) : total_{total} { advance(0); }
  progress_bar(const progress_bar&) = delete;
  progress_bar& operator=(const progress_bar&) = delete;
  ~progress_bar() {
    if (visible_)
      static_cast<void>(std::fputs("\r\033[K", stderr));
  }

  bool visible() const { return visible_; }

  void advance(double amount) {
    constexpr std::size_t width = 40;
    done_ += amount;
    const auto percent =
        static_cast<std::size_t>(total_ > 0 ? 100 * std::min(done_ / total_, 1.0) : 0);
    if (visible_ && std::exchange(shown_, percent) != percent)
      fmt::print(stderr, "\r[{:<{}}] {:3}%", std::string(percent * width / 100, '#'), width,
                 percent);
  }

private:
  double total_;
  double done_ = 0;
  std::size_t shown_ = 101;
  bool visible_ = ::isatty(STDERR_FILENO) != 0;
};

} // namespace regroup::cli
