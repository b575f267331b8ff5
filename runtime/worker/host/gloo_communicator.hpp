#pragma once

#include "runtime/base/network.hpp"
#include "runtime/link/protocol.hpp"
#include "runtime/worker/host/gloo_device.hpp"
#include "runtime/worker/host/gloo_pair.hpp"

#include <gloo/context.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace regroup::runtime {

/// The system has no port left for a socket.
class out_of_ports : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// A Gloo context that another thread can abort. Each member calls those before it and answers
/// those after it, and Gloo is given the connected sockets.
class gloo_communicator {
public:
  explicit gloo_communicator(const connect& what) : what_{what} {}

  comm_id id() const { return what_.comm; }

  /// Blocks until all members are connected, and throws if they cannot be. `publish` is given what
  /// the other members must `learn`. After a failure its sockets stay open until `close`, so that
  /// no peer reports a broken connection before this member has reported the cause.
  const std::shared_ptr<gloo::Context>& open(gloo_device& device, const std::string& host,
                                             const std::function<void(byte_view)>& publish,
                                             duration limit);

  void learn(byte_view published);

  /// Makes `open` and every collective throw, now and later. Once a collective has thrown, no
  /// thread touches its memory.
  void abort();

  /// Follows `abort`, on the thread that called `open`. It may take a while.
  void close();

private:
  /// A member publishes this, followed by its host.
  struct invitation {
    /// A call repeats it. One that was meant for an earlier listener at this port does not.
    std::uint64_t key = 0;
    std::int32_t member = 0;
    std::uint32_t port = 0;
  };

  /// The first bytes of a call.
  struct greeting {
    std::uint64_t key = 0;
    std::int64_t member = 0;
  };

  invitation listen(const std::string& host);
  void await_invitations();
  void call(int peer, duration limit);
  void answer_calls(std::uint64_t key, duration limit);
  void make_context(gloo::transport::tcp::Device& device);

  connect what_;
  doorbell give_up_;
  unique_fd listener_;
  /// Each member's socket is kept here until Gloo is given it.
  std::map<int, unique_fd> sockets_;
  std::shared_ptr<gloo::Context> context_;

  /// It guards what follows.
  std::mutex mutex_;
  std::condition_variable changed_;
  bool aborted_ = false;
  std::map<int, std::pair<invitation, std::string>> learned_;
  /// The context owns them.
  std::vector<gloo_pair*> pairs_;
};

} // namespace regroup::runtime
