#pragma once

#include "actors/served/wire.hpp"
#include "runtime/base/descriptor.hpp"

#include <deque>
#include <mutex>

namespace regroup::served {

/// Owns the frames that wait to be sent over one connection of a broker, and the one that is
/// arriving. A tail's owner may send when it is destroyed, so no frame that has waited ends under
/// the lock.
class channel : public std::enable_shared_from_this<channel> {
public:
  // The broker's thread makes these calls.

  channel(caf::io::broker& owner, caf::io::connection_handle connection, bool on_same_machine);

  frame_assembler& arriving() { return arriving_; }
  /// Throws `bad_frame`.
  void receive(const caf::io::new_data_msg& news, const std::function<void(const frame&)>& deliver);
  void note_written(const caf::io::data_transferred_msg& news);
  /// The broker calls this before it lets go of the connection.
  void close();

  // Any thread may make these calls.

  /// A frame that is `alone` is written by this thread if it can be, which saves waking the
  /// broker's. Others are gathered into fewer writes. Returns false if the frame is dropped.
  bool send(frame next, bool alone = false);
  /// Has the broker's thread call `job`, unless the channel is closed by then.
  void run_in_broker(const std::function<void()>& job);
  /// Counts the bytes that wait.
  std::size_t backlog() const;
  /// Sends what waits and no more, and then lets the peer see the end.
  void finish();
  /// Drops what waits, and has the broker see the end.
  void hang_up();

  /// A forked child has handles, but must leave the connection alone.
  bool is_inherited() const;

private:
  void write_at_once();
  void wake_broker();
  void pump();
  /// Returns the first frame if all of it has gone.
  std::optional<frame> advance(std::size_t bytes);
  std::array<std::span<const std::byte>, 2> unsent() const;

  caf::io::broker& owner_;
  caf::io::connection_handle connection_;
  frame_assembler arriving_;
  int process_;

  mutable std::mutex mutex_;
  /// A copy of the socket's descriptor, or nothing if the connection has TLS.
  runtime::unique_fd direct_;
  std::deque<frame> waiting_;
  /// This much of the first frame has gone.
  std::size_t sent_ = 0;
  std::size_t backlog_ = 0;
  /// The broker holds this much that it has not written.
  std::size_t buffered_ = 0;
  /// The broker is going to call `pump`.
  bool pumping_ = false;
  bool finishing_ = false;
  bool closed_ = false;
};

} // namespace regroup::served
