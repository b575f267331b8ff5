#pragma once

#include "actors/remote/certificates.hpp"
#include "runtime/base/network.hpp"

#include <regroup/config.hpp>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <variant>

namespace regroup::remote {

class network;

/// A world's line to one node. A thread of its own connects, sends heartbeats, and connects again,
/// so a world that is slow to be scheduled loses no node. No call but `join` blocks.
///
/// Its actor system is made once, since CAF ends the process if that meets a limit. Each connection
/// has a new receiver, so nothing that was sent on an earlier one can arrive.
class line {
public:
  struct opened {
    /// For `send` and `hang_up`.
    std::uint64_t connection = 0;
    /// The node's IP address.
    std::string address;
  };

  struct broken {
    std::string cause;
    /// The node is there, and trying again will not help unless someone changes something.
    bool refused = false;
  };

  /// A string is a batch.
  using arrival = std::variant<opened, std::string, broken>;

  /// `wake` runs on any thread: for an arrival after `try_sleep`, and when the line has ended.
  line(runtime::host_port node, const config& settings, std::function<void()> wake);
  line(const line&) = delete;
  line& operator=(const line&) = delete;
  ~line() { join(); }

  std::vector<arrival> take();

  /// Returns false if something has arrived.
  bool try_sleep();

  /// These do nothing if that connection is over.
  void send(std::uint64_t connection, std::string batch);
  void hang_up(std::uint64_t connection, broken why);

  /// Lets the node end its workers, for at most `fence_grace`, and connects no more.
  void finish();
  bool ended() const { return ended_.load(); }
  void join();

private:
  class receiver;

  void run();
  void converse(network& net);
  broken keep_alive();
  void arrive(arrival what);
  void break_with(broken why);

  runtime::host_port node_;
  credentials own_;
  duration timeout_;
  duration grace_;
  std::function<void()> wake_;
  runtime::doorbell give_up_;
  std::atomic<bool> any_arrivals_{false};
  std::atomic<bool> ended_{false};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<arrival> arrivals_;
  std::size_t unread_bytes_ = 0;
  bool asleep_ = true;
  bool finishing_ = false;
  std::uint64_t connection_ = 0;
  /// Of this connection: what sends the node's session a batch, or else the word to end, and why it
  /// is over.
  std::function<void(std::optional<std::string>)> to_session_;
  std::optional<broken> end_;
  bool heard_ = false;
  /// Its receiver has not ended yet.
  bool receiving_ = false;

  std::thread thread_;
};

} // namespace regroup::remote
