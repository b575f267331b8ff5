#pragma once

#include "actors/served/wire.hpp"

#include <regroup/failure.hpp>

#include <fmt/core.h>

namespace regroup::served {

/// What a server tells a new client of its world.
struct world_terms {
  duration timeout{};
  duration fence_grace{};
  std::size_t max_open_requests = 0;
  std::size_t max_staged_bytes = 0;
  bool on_nodes = false;
};

/// What an open request takes of its client's share.
struct cost {
  /// A request counts as work or as control, so that a client with too much work can still cancel
  /// some, and a join still counts as its rank's arrival.
  std::size_t work = 0;
  std::size_t control = 0;
  std::uint64_t staged_bytes = 0;
  std::uint64_t head_bytes = 0;
};

/// Owns the sum of what one client has open, which leaves room for the others. A client keeps one,
/// so that its queue is bounded, and its server another.
class allowance {
public:
  explicit allowance(const world_terms& world = {})
      : most_work_{std::max<std::size_t>(world.max_open_requests / 2, 1)},
        most_staged_{world.max_staged_bytes / 2} {}

  /// Adds the request, or says why not. One that is alone may have any size.
  std::optional<failure> add(const cost& more) {
    const auto past = [](std::uint64_t used, std::uint64_t next, std::uint64_t most) {
      return used != 0 && next != 0 && (used > most || next > most - used);
    };
    if (past(used_.work, more.work, most_work_))
      return refusal("requests", most_work_);
    if (past(used_.control, more.control, most_control))
      return refusal("requests without options, or joins,", most_control);
    if (past(used_.staged_bytes, more.staged_bytes, most_staged_))
      return refusal("bytes of uploads and downloads", most_staged_);
    if (past(used_.head_bytes, more.head_bytes, 2 * largest_request))
      return refusal("bytes of requests", 2 * largest_request);
    used_ = {used_.work + more.work, used_.control + more.control,
             used_.staged_bytes + more.staged_bytes, used_.head_bytes + more.head_bytes};
    return std::nullopt;
  }

  void remove(const cost& less) {
    used_ = {used_.work - less.work, used_.control - less.control,
             used_.staged_bytes - less.staged_bytes, used_.head_bytes - less.head_bytes};
  }

private:
  static constexpr std::size_t most_control = 65536;

  static failure refusal(std::string_view what, std::uint64_t most) {
    return {errc::overloaded, no_rank,
            fmt::format("one client may have {} {} open, which this would exceed", most, what)};
  }

  std::size_t most_work_;
  std::uint64_t most_staged_;
  cost used_;
};

} // namespace regroup::served
