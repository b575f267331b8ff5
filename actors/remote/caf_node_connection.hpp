#pragma once

#include "actors/remote/certificates.hpp"
#include "runtime/base/network.hpp"
#include "runtime/pool/remote/node_connection.hpp"

#include <regroup/config.hpp>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace regroup::remote {

class network;

/// Owns the actor system and the thread of a world's connection to one node. The thread connects,
/// sends heartbeats and connects again, so a world that is slow to be scheduled loses no node.
///
/// Its actor system is made once, since CAF ends the process if that meets a limit. Each connection
/// has a new receiver, so nothing that was sent on an earlier one can arrive.
class caf_node_connection final : public node_connection {
public:
  /// `wake` runs on any thread: for an arrival after `try_sleep`, and when this has ended.
  caf_node_connection(runtime::host_port node, const config& settings, std::function<void()> wake);
  caf_node_connection(const caf_node_connection&) = delete;
  caf_node_connection& operator=(const caf_node_connection&) = delete;
  ~caf_node_connection() override { join(); }

  std::vector<arrival> take() override;
  bool try_sleep() override;
  void send(std::uint64_t connection, std::string batch) override;
  void hang_up(std::uint64_t connection, broken why) override;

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
  /// This sends the node's session a batch, or without one the word to end.
  std::function<void(std::optional<std::string>)> to_session_;
  /// This says why the current connection is over, once it is.
  std::optional<broken> end_;
  bool heard_ = false;
  /// Its receiver has not ended yet.
  bool receiving_ = false;

  std::thread thread_;
};

} // namespace regroup::remote
