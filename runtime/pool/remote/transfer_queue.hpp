#pragma once

#include "runtime/pool/remote/records.hpp"

#include <deque>

namespace regroup::remote {

/// Owns the open transfers between the service's memory and one worker on a node, and moves them in
/// pieces of which only `transfer_credit` are under way. So neither side ever holds more, and
/// commands get past.
class transfer_queue {
public:
  /// Adds an upload or a download. Any other item copies or zeroes within the service.
  void add(const runtime::work_item& what, const runtime::payload& data);

  /// Sends the pieces that there is credit for. Returns whether there were any.
  bool send(worker_id to, batch_writer& out);

  enum class outcome : std::uint8_t { not_a_piece, more_to_come, complete };

  /// Takes a report that may finish a piece. Throws `runtime::link_corrupt`.
  outcome take(const runtime::finished& done, runtime::byte_view downloaded);

  bool has_local_work() const { return !local_.transfers.empty(); }

  /// Does a little of the work within the service. Returns a ticket that it has completed.
  std::optional<runtime::ticket> work_locally();

private:
  struct transfer {
    runtime::work_item what;
    runtime::payload data;
    std::uint64_t sent = 0;
    std::uint64_t confirmed = 0;

    std::uint64_t piece_at(std::uint64_t offset) const {
      return std::min<std::uint64_t>(piece_bytes, data.bytes - offset);
    }
  };

  /// The transfers of one direction, which a worker finishes in order.
  struct direction {
    std::deque<transfer> transfers;
    /// How many transfers have been sent whole.
    std::size_t sent = 0;
    std::uint64_t under_way = 0;
  };

  direction uploads_;
  direction downloads_;
  direction local_;
};

} // namespace regroup::remote
