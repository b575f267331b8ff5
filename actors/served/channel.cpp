#include "actors/served/channel.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

namespace regroup::served {
namespace {

int socket_of(caf::io::connection_handle connection) {
  return static_cast<int>(connection.id());
}

} // namespace

channel::channel(caf::io::broker& owner, caf::io::connection_handle connection,
                 bool on_same_machine)
    : owner_{owner}, connection_{connection}, process_{::getpid()} {
  if (on_same_machine)
    direct_ = runtime::unique_fd::try_open(
        [&] { return ::fcntl(socket_of(connection), F_DUPFD_CLOEXEC, 0); });
  owner_.ack_writes(connection_, true);
  owner_.configure_read(connection_, caf::io::receive_policy::at_most(arriving_.next_read()));
}

void channel::receive(const caf::io::new_data_msg& news,
                      const std::function<void(const frame&)>& deliver) {
  arriving_.take(std::as_bytes(std::span{news.buf}), deliver);
  owner_.configure_read(connection_, caf::io::receive_policy::at_most(arriving_.next_read()));
}

void channel::note_written(const caf::io::data_transferred_msg& news) {
  buffered_ = news.remaining;
  pump();
}

void channel::close() {
  std::deque<frame> dropped;
  const std::scoped_lock lock{mutex_};
  closed_ = finishing_ = true;
  direct_ = {};
  dropped.swap(waiting_);
}

bool channel::send(frame next, bool alone) {
  if (is_inherited())
    return false;
  const std::scoped_lock lock{mutex_};
  if (finishing_)
    return false;
  backlog_ += next.size();
  waiting_.push_back(std::move(next));
  if (alone && direct_ && !pumping_)
    write_at_once();
  if (!waiting_.empty())
    wake_broker();
  return true;
}

void channel::run_in_broker(const std::function<void()>& job) {
  const std::scoped_lock lock{mutex_};
  if (!closed_)
    owner_.backend().post([self = shared_from_this(), job] {
      if (!self->closed_)
        job();
    });
}

std::size_t channel::backlog() const {
  const std::scoped_lock lock{mutex_};
  return backlog_;
}

void channel::finish() {
  const std::scoped_lock lock{mutex_};
  if (!std::exchange(finishing_, true))
    wake_broker();
}

void channel::hang_up() {
  std::deque<frame> dropped;
  const std::scoped_lock lock{mutex_};
  finishing_ = true;
  dropped.swap(waiting_);
  if (!closed_)
    ::shutdown(socket_of(connection_), SHUT_RDWR);
}

bool channel::is_inherited() const {
  return ::getpid() != process_;
}

/// An error is left for the broker to find.
void channel::write_at_once() {
  std::array<iovec, 2> parts{};
  std::ranges::transform(unsent(), parts.begin(), [](auto bytes) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): it only reads them
    return iovec{const_cast<std::byte*>(bytes.data()), bytes.size()};
  });
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  if (const auto written = ::sendmsg(direct_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
      written > 0)
    advance(static_cast<std::size_t>(written));
}

void channel::wake_broker() {
  if (!std::exchange(pumping_, true))
    owner_.backend().post([self = shared_from_this()] { self->pump(); });
}

/// The broker gets little at a time, so that a large frame is neither copied whole nor holds up
/// other connections.
void channel::pump() {
  constexpr std::size_t most_buffered = 512 * runtime::kib;
  std::vector<host_data> gone;
  const std::scoped_lock lock{mutex_};
  if (closed_ || buffered_ > most_buffered / 2)
    return;
  while (!waiting_.empty() && buffered_ < most_buffered) {
    const auto [head, tail] = unsent();
    const auto part = head.empty() ? tail : head;
    const auto bytes = std::min(part.size(), most_buffered - buffered_);
    owner_.write(connection_, bytes, part.data());
    buffered_ += bytes;
    if (const auto whole = advance(bytes); whole && whole->tail.owner())
      gone.push_back(whole->tail);
  }
  pumping_ = buffered_ != 0;
  if (pumping_)
    owner_.flush(connection_);
  else if (finishing_)
    ::shutdown(socket_of(connection_), SHUT_WR);
}

std::optional<frame> channel::advance(std::size_t bytes) {
  backlog_ -= bytes;
  sent_ += bytes;
  if (sent_ != waiting_.front().size())
    return std::nullopt;
  auto whole = std::move(waiting_.front());
  waiting_.pop_front();
  sent_ = 0;
  return whole;
}

/// Returns what is left of the first frame's head and tail.
std::array<std::span<const std::byte>, 2> channel::unsent() const {
  const auto& first = waiting_.front();
  const auto of_head = std::min(sent_, first.head.size());
  return {std::as_bytes(std::span{first.head}).subspan(of_head),
          first.tail.bytes().subspan(sent_ - of_head)};
}

} // namespace regroup::served
