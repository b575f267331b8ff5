#pragma once

#include "tools/bench/driver.hpp"

#include <cstdio>
#include <memory>
#include <string>

namespace regroup::bench {

/// What a measurement needs is not on this machine.
class unavailable : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// A hand-written loop of regroup-baseline, in processes of its own. It sleeps between calls, so
/// that it can take turns with regroup.
class baseline {
public:
  /// tools/baseline/loop.hpp lists the loops and their arguments, and client_main.cpp two more.
  baseline(const std::string& loop, const std::vector<std::size_t>& arguments,
           const std::string& path = {});
  baseline(const baseline&) = delete;
  baseline& operator=(const baseline&) = delete;
  ~baseline();

  times run(std::size_t count);

private:
  struct close_file {
    void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
  };

  std::string loop_;
  std::unique_ptr<std::FILE, close_file> socket_;
  int pid_ = 0;
};

} // namespace regroup::bench
