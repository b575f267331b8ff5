#pragma once

#include "runtime/base/os.hpp"

#include <gloo/transport/tcp/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/tcp/pair.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>
#include <mutex>
#include <optional>
#include <utility>

namespace regroup::runtime {

/// Gloo's connection to one peer, over a socket that is already connected. When the socket ends,
/// every transfer on it throws.
///
/// Gloo's own way to connect cannot be aborted: its event loop calls back into a pair that has been
/// closed or destroyed. It also throws on that loop if a peer dies or descriptors run out.
class gloo_pair final : public gloo::transport::tcp::Pair {
public:
  /// It takes the socket unless it throws.
  gloo_pair(gloo::transport::tcp::Context& context, gloo::transport::tcp::Device& device, int peer,
            unique_fd& socket) try
      : Pair{&context, &device, peer, context.getTimeout()} {
    const std::scoped_lock lock{m_};
    peer_ = gloo::transport::tcp::Address::fromPeerName(socket.get());
    // Before 2023, a new pair listens. To unregister that socket would wait for the loop to turn.
    if (fd_ >= 0)
      device.registerDescriptor(fd_, 0, this);
    device.registerDescriptor(socket.get(), EPOLLIN, this);
    const unique_fd listener{std::exchange(fd_, socket.get())};
    open_socket_.emplace(std::move(socket));
    state_ = CONNECTED;
  } catch (const std::exception&) {
    if (errno == EADDRINUSE) // Gloo's own error has only text
      throw_errno("bind");
  }
  gloo_pair(const gloo_pair&) = delete;
  gloo_pair& operator=(const gloo_pair&) = delete;

  /// The loop must let go while the pair is still whole.
  ~gloo_pair() override {
    const std::scoped_lock lock{m_};
    changeState(CLOSED);
  }

  /// Ends the socket without waiting. Any thread may call it.
  void hang_up() {
    const std::scoped_lock lock{socket_mutex_};
    if (open_socket_)
      ::shutdown(open_socket_->get(), SHUT_RDWR);
  }

private:
  void changeState(state next) noexcept override {
    if (next == CLOSED) {
      const std::scoped_lock lock{socket_mutex_};
      open_socket_.reset();
    }
    Pair::changeState(next);
  }

  /// This runs on Gloo's loop, where an exception would end the process.
  void handleReadWrite(int events) override {
    try {
      Pair::handleReadWrite(events);
    } catch (const std::exception&) {
      ex_ = std::current_exception();
    }
    if (!ex_)
      return;
    // Gloo fails only the transfers that have not begun, so the others are put among those.
    localPendingRecv_[0].emplace_back(rx_.ubuf, 0, 0);
    for (const auto& unsent : tx_)
      localPendingSend_[0].emplace_back(unsent.ubuf, 0, 0);
    signalException(std::exchange(ex_, nullptr));
  }

  /// Gloo's own mutex is held for as long as data flows, so `hang_up` has another.
  std::mutex socket_mutex_;
  std::optional<lent_fd> open_socket_;
};

} // namespace regroup::runtime
