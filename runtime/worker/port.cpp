#include "runtime/worker/port.hpp"

#include <fmt/core.h>

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>

namespace regroup::runtime {
namespace {

unique_fd expect_descriptor(const unique_fd& socket) {
  auto fd = receive_descriptor(socket);
  if (!fd)
    throw std::runtime_error{"this program is started by the regroup library, not by hand"};
  return fd;
}

/// Linux closes a dead process's descriptors from the highest down, and those of the GPU's driver
/// take some 60 ms. The service hears of the death before that only if this one is above them.
unique_fd move_up(unique_fd socket) {
  constexpr long usual_limit = 1024;
  const auto last = std::min(::sysconf(_SC_OPEN_MAX), usual_limit) - 1;
  unique_fd moved{::fcntl(socket.get(), F_DUPFD_CLOEXEC, last)};
  return std::move(moved ? moved : socket);
}

} // namespace

port::port()
    : socket_{move_up(unique_fd{worker_socket_fd})},
      memory_{expect_descriptor(socket_), sizeof(link_memory)}, bell_{expect_descriptor(socket_)},
      service_bell_{expect_descriptor(socket_)}, setup_{shared().setup},
      end_{shared().worker, shared().service, socket_, service_bell_} {
  if (setup_.version != link_version)
    throw std::runtime_error{fmt::format("the library speaks link version {}, and this worker {}",
                                         setup_.version, link_version)};
  ::fcntl(socket_.get(), F_SETFD, FD_CLOEXEC);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != setup_.service_pid)
    die("its parent is not the service");
  // By default a nap may last 50 µs longer than asked.
  ::prctl(PR_SET_TIMERSLACK, 1000);
  // Engines write to sockets whose peers die.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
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
    die("the service hung up");
  if (watched[0].revents != 0)
    bell_.clear();
}

void port::die(std::string_view cause) {
  shared().last_words.assign(cause);
  std::_Exit(EXIT_FAILURE);
}

} // namespace regroup::runtime
