#include "runtime/worker/port.hpp"

#include "runtime/base/spin.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>

namespace regroup::runtime {
namespace {

unique_fd expect_descriptor(const unique_fd& socket) {
  errno = 0;
  auto fd = receive_descriptor(socket);
  if (!fd && errno == 0) // the message has come without it
    throw std::system_error{EMFILE, std::generic_category(), "recvmsg"};
  if (!fd)
    throw std::runtime_error{"this program is started by the regroup library, not by hand"};
  return fd;
}

} // namespace

port::port(const unique_fd& socket)
    : socket_{socket}, memory_{expect_descriptor(socket_), sizeof(link_memory)},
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

duration port::idle_spin() const {
  using namespace std::chrono_literals;
  if (setup_.backend == backend_kind::cuda)
    return 1ms;
  constexpr duration on_host = 200us; // Other workers need the core.
  return setup_.address.str().empty() ? on_host : spin_across_network(on_host);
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
