#pragma once

#include "runtime/base/os.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <stdexcept>
#include <vector>

namespace regroup::baseline {

/// Forks a process for each rank after the first, which can send them all values.
class ranks {
public:
  explicit ranks(std::size_t count) {
    for (std::size_t next = 1; next < count && own_ == 0; ++next) {
      auto ends = runtime::socket_pair();
      const int inherited = ends.second.release(); // a fork closes what a `unique_fd` holds
      const auto pid = ::fork();
      runtime::unique_fd child{inherited};
      if (pid < 0)
        runtime::throw_errno("fork");
      if (pid == 0) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        own_ = next;
        sockets_.clear();
      }
      sockets_.push_back(std::move(pid == 0 ? child : ends.first));
    }
  }

  std::size_t own() const { return own_; }

  /// Returns the first rank's `value`.
  template <class T>
  T share(T value) const {
    for (const auto& socket : sockets_) {
      const auto moved = own_ == 0 ? ::send(socket.get(), &value, sizeof value, MSG_NOSIGNAL)
                                   : ::recv(socket.get(), &value, sizeof value, 0);
      if (moved != sizeof value)
        throw std::runtime_error{"another rank has ended"};
    }
    return value;
  }

private:
  std::size_t own_ = 0;
  std::vector<runtime::unique_fd> sockets_;
};

} // namespace regroup::baseline
