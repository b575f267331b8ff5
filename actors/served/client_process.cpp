#include "actors/served/client_process.hpp"

#include "runtime/pool/process/process_stat.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace regroup::served {
namespace {

/// A message that has a descriptor holds 0.
constexpr char farewell = 1;

bool becomes_readable(const runtime::unique_fd& file, duration limit) {
  using namespace std::chrono_literals;
  const auto end = std::chrono::steady_clock::now() + std::min<duration>(limit, 24h);
  for (pollfd watched{file.get(), POLLIN, 0};;) {
    const auto left = std::max(end - std::chrono::steady_clock::now(), duration{});
    const timespec timeout{left / 1s, (left % 1s).count()};
    if (const int ready = ::ppoll(&watched, 1, &timeout, nullptr); ready >= 0 || errno != EINTR)
      return ready == 1;
  }
}

} // namespace

client_process::client_process(int connection) {
  auto [own, other] = runtime::socket_pair();
  socket_ = std::move(own);
  const auto over =
      runtime::unique_fd::open("dup", [&] { return ::fcntl(connection, F_DUPFD_CLOEXEC, 0); });
  if (!runtime::send_descriptor(over, other))
    runtime::throw_errno("sendmsg");
  ucred peer{};
  socklen_t size = sizeof peer;
  ::getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  pid_ = peer.pid;
}

/// A process closes its sockets before the driver has stopped its kernels, so that is not its end.
bool client_process::has_let_go() {
  char next = 0;
  const auto peek = [&] { return ::recv(socket_.get(), &next, 1, MSG_PEEK | MSG_DONTWAIT); };
  if (peek() == 1 && next != farewell)
    process_ = runtime::receive_descriptor(socket_);
  const auto waiting = peek();
  if (waiting == 1)
    return next == farewell;
  if (process_)
    return becomes_readable(process_, {});
  const auto known = runtime::stat_of(pid_); // some kernels have no descriptors for processes
  return waiting == 0 && (!known || (known->state == 'Z' && known->threads <= 1));
}

client_presence::client_presence(const runtime::unique_fd& connection, duration limit) {
  if (!becomes_readable(connection, limit))
    throw std::runtime_error{"it has not answered in time"};
  socket_ = runtime::receive_descriptor(connection);
  if (!socket_)
    throw std::runtime_error{"it has hung up, or is no server of regroup"};
  if (const auto own =
          runtime::unique_fd::try_open([] { return ::syscall(SYS_pidfd_open, ::getpid(), 0); }))
    runtime::send_descriptor(socket_, own);
}

client_presence::~client_presence() {
  ::send(socket_.get(), &farewell, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

} // namespace regroup::served
