#pragma once

#include "actors/served/allowance.hpp"

#include <regroup/protocol.hpp>

#include <set>
#include <unordered_map>

namespace regroup::served {

/// Whoever waits for a reply, and the actor that is to give it.
struct asker {
  caf::strong_actor_ptr sender{};
  caf::message_id id{};
  caf::strong_actor_ptr proxy{};
  /// The world's proxy keeps the connection open.
  caf::strong_actor_ptr world{};

  /// Call this with no lock held, since the sender may run at once.
  void answer(caf::message reply) const {
    if (sender)
      compat::respond(sender, proxy, id, std::move(reply));
  }
};

/// Owns the requests that a client has sent, in the order of their deadlines. One that has expired
/// stays until the server answers it, since it may still be there.
class open_requests {
public:
  struct request {
    asker who{};
    served::cost cost{};
    regroup::chain chain{};
    time_point sent{};
    time_point due{};
    /// The buffer of a `lease`.
    any_buffer leased{};
    /// Only the server knows the deadline, so this waits for as long as the server answers.
    bool patient = false;
  };

  void add(std::uint64_t id, request next) {
    if (next.chain)
      ++chains_[next.chain.id()];
    by_deadline_.emplace(next.due, id);
    all_.emplace(id, std::move(next));
  }

  /// Throws `bad_frame` for an id that is not open.
  request& at(std::uint64_t id) {
    const auto known = all_.find(id);
    if (known == all_.end())
      throw bad_frame{"it has answered a request that is not open"};
    return known->second;
  }

  bool has(std::uint64_t id) const { return all_.contains(id); }
  bool has_chain(const chain& which) const { return chains_.contains(which.id()); }
  bool empty() const { return all_.empty(); }
  std::uint64_t any() const { return all_.begin()->first; }

  request remove(std::uint64_t id) {
    postpone(id, std::nullopt);
    auto gone = std::move(all_.extract(id).mapped());
    if (gone.chain && --chains_.at(gone.chain.id()) == 0)
      chains_.erase(gone.chain.id());
    return gone;
  }

  /// Gives the request another time at which it is due, or none.
  void postpone(std::uint64_t id, std::optional<time_point> due) {
    auto& own = at(id);
    by_deadline_.erase({own.due, id});
    if (due)
      by_deadline_.emplace(own.due = *due, id);
  }

  /// Returns the earliest time at which a request is due, and that request.
  std::pair<time_point, std::uint64_t> first_due() const {
    return by_deadline_.empty() ? std::pair{runtime::never, std::uint64_t{0}}
                                : *by_deadline_.begin();
  }

private:
  std::unordered_map<std::uint64_t, request> all_;
  std::set<std::pair<time_point, std::uint64_t>> by_deadline_;
  /// This counts the requests of each chain.
  std::unordered_map<std::uint64_t, std::size_t> chains_;
};

} // namespace regroup::served
