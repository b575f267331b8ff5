#pragma once

#include "actors/served/held_handles.hpp"
#include "actors/served/listeners.hpp"
#include "actors/served/mapped_memory.hpp"
#include "actors/served/open_requests.hpp"

namespace regroup::served {

/// Owns a client's side of its session. It sends requests from the thread of whoever asks, and
/// answers each exactly once: as the server does, or else when it is overdue or the server is lost.
class connection : public std::enable_shared_from_this<connection> {
public:
  /// The connection calls these on the network's thread, with no lock held.
  struct hooks {
    /// Gives the actor that stands for a rank's device.
    std::function<caf::actor(rank_id)> device;
    /// Calls `expire`, now and when that says.
    std::function<void()> keep_time;
  };

  /// A connection within the machine has `memory`.
  connection(std::shared_ptr<channel> link, std::shared_ptr<mapped_memory> memory, hooks owner);

  /// Any thread may call this, once `terms` is known. `device` is `no_rank` for the world.
  void submit(const asker& who, rank_id device, caf::message request);

  // The network's thread makes these calls.

  /// Throws `bad_frame`, and `request_failed` if the server turns this client away.
  void take(const frame& next);
  /// Answers what is overdue, and returns when to call this again.
  time_point expire();
  /// Fails all that is open, and all that is submitted from now on.
  void lose(const std::string& cause);
  /// These are known once the server has welcomed the client.
  const std::optional<world_terms>& terms() const { return terms_; }

private:
  /// Returns why the request has not been sent.
  std::optional<failure> send(const asker& who, rank_id device, caf::message& request);
  void take_answer(read_reply& read);
  void take_news(const any_reply& news);
  void answer(std::uint64_t id, caf::message reply);
  void note_clock(time_point sent, time_point written, time_point received);

  std::shared_ptr<channel> link_;
  std::shared_ptr<mapped_memory> memory_;
  std::shared_ptr<held_handles> handles_ = std::make_shared<held_handles>(link_);
  hooks owner_;
  time_point began_ = std::chrono::steady_clock::now();
  bool greeted_ = false;
  std::optional<world_terms> terms_;
  /// When the server was last heard from.
  time_point heard_{};

  std::mutex mutex_;
  /// The server's clock is ahead by this. Only the network's thread changes it.
  duration clock_offset_{};
  allowance allowance_;
  open_requests open_;
  listeners listeners_;
  std::uint64_t last_id_ = 0;
  /// `expire` is going to be called by this time.
  time_point alarm_ = runtime::never;
  std::string lost_because_ = "the connection to the server has been closed";
};

} // namespace regroup::served
