#include "runtime/worker/port.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

namespace regroup::runtime {
namespace {

unique_fd expect_descriptor(const unique_fd& socket) {
  auto fd = receive_descriptor(socket);
  if (!fd)
    throw std::runtime_error{"this program is started by the regroup library, not by hand"};
  return fd;
}

} // namespace

/// Linux closes a dead process's descriptors from the highest down, and those of the GPU's driver
/// take some 60 ms. The service hears of the death before that only if this one is above them.
unique_fd inherited_socket() {
  constexpr long usual_limit = 1024;
  unique_fd socket{worker_socket_fd};
  ::fcntl(socket.get(), F_SETFD, FD_CLOEXEC);
  const auto last = std::min(::sysconf(_SC_OPEN_MAX), usual_limit) - 1;
  unique_fd moved{::fcntl(socket.get(), F_DUPFD_CLOEXEC, last)};
  return std::move(moved ? moved : socket);
}

void tie_to_service(int service_pid) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != service_pid)
    throw std::runtime_error{"its parent is not the service"};
  // Engines write to sockets whose peers die. A worker's thread has that signal blocked.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
}

port::port(unique_fd socket)
    : socket_{std::move(socket)}, memory_{expect_descriptor(socket_), sizeof(link_memory)},
      bell_{expect_descriptor(socket_)}, service_bell_{expect_descriptor(socket_)},
      setup_{shared().setup}, end_{shared().worker, shared().service, socket_, service_bell_} {
  // By default this thread's naps may last 50 µs longer than asked.
  ::prctl(PR_SET_TIMERSLACK, 1000);
}

unique_fd port::take_descriptor() const {
  return expect_descriptor(socket_);
}

void port::announce_ready() {
  shared().ready = 1;
  service_bell_.ring();
}

void port::sleep(std::optional<duration> limit) {
  using namespace std::chrono_literals;
  std::array<pollfd, 2> watched{{{bell_.fd().get(), POLLIN, 0}, {socket_.get(), 0, 0}}};
  const timespec timeout{limit.value_or(0s) / 1s, (limit.value_or(0s) % 1s).count()};
  ::ppoll(watched.data(), watched.size(), limit ? &timeout : nullptr, nullptr);
  if (watched[1].revents != 0)
    throw std::runtime_error{"the service hung up"};
  if (watched[0].revents != 0)
    bell_.clear();
}

void port::hang_up() const {
  ::shutdown(socket_.get(), SHUT_RDWR);
}

} // namespace regroup::runtime
