#pragma once

// How regroup's actors start, tell and end each other.

#include "actors/messages.hpp"

#include <regroup/error.hpp>

#include <caf/actor.hpp>

#include <algorithm>

namespace regroup::actors {

/// Sends to an actor if it still exists.
template <class Handle, class Message>
void notify(const caf::actor_addr& receiver, Message message) {
  if (const auto handle = caf::actor_cast<Handle>(receiver))
    compat::post(handle, std::move(message));
}

/// Has `parent` told when the device or proxy of this rank ends.
template <class Handle>
void report_end_of(const Handle& device, rank_id rank, const caf::actor_addr& parent) {
  device->attach_functor([rank, parent](const caf::error& reason) {
    notify<caf::actor>(parent, rank_news{device_ended{rank, to_string(reason)}});
  });
}

/// Ends a child of the world, which gives `why` to those who wait for it.
template <class Handle>
void dismiss(const Handle& child, const failure& why) {
  compat::post(caf::actor_cast<caf::actor>(child), caf::exit_msg{child.address(), make_error(why)});
}

/// What `dismiss` has said, or else `otherwise`.
inline failure reason_for_end(const caf::error& reason, failure otherwise) {
  auto given = failure_of(reason);
  return given.code != errc::world_stopped ? std::move(given) : std::move(otherwise);
}

/// Forgets the listeners that have ended, and adds this one unless it is there.
inline std::optional<failure> add_listener(std::vector<caf::actor_addr>& all,
                                           const caf::actor_addr& listener, rank_id rank) {
  constexpr std::size_t most = 4096;
  if (!listener)
    return failure{errc::invalid_argument, rank, "listener is an empty address"};
  std::erase_if(all, [&](const caf::actor_addr& known) {
    return known == listener || !caf::actor_cast<caf::strong_actor_ptr>(known);
  });
  if (all.size() >= most)
    return failure{errc::overloaded, rank,
                   "there are " + std::to_string(most) + " listeners, which is the limit"};
  all.push_back(listener);
  return std::nullopt;
}

/// Owns an actor's one timer. CAF cannot cancel a delayed message, so one is sent only if none
/// would come in time. The actor must ask again for its earliest deadline after each
/// `check_deadlines`.
class deadline_timer {
public:
  template <class Self>
  void ring_by(Self* self, time_point deadline) {
    const auto now = std::chrono::steady_clock::now();
    if (due_ > now && due_ <= deadline)
      return;
    due_ = std::clamp<time_point>(deadline, now, now + std::chrono::hours{1});
    compat::post_after(self, due_ - now, check_deadlines{});
  }

  /// Returns false for a message that an earlier deadline has overtaken.
  bool is_due() const { return due_ <= std::chrono::steady_clock::now(); }

private:
  time_point due_{};
};

/// The error for requests that need a rank which is down.
inline failure down_failure(const device_status& device) {
  return {errc::rank_down, device.rank, device.down_cause};
}

/// `last` is where a predecessor left off, or a fresh status with the rank.
supervised_device spawn_device(caf::actor_system& system, const caf::actor_addr& parent,
                               std::shared_ptr<runtime::worker_host> host, const config& settings,
                               device_status last);

proxy_actor spawn_device_proxy(caf::actor_system& system, const caf::actor_addr& world,
                               duration timeout, device_status last);

/// Lives as long as one worker. If it is made to end first, it kills the worker.
caf::actor spawn_context(caf::actor_system& system, const caf::actor_addr& device,
                         std::shared_ptr<runtime::worker_host> host, runtime::worker_spec spec,
                         std::uint64_t number);

/// Once it is sent `wake_up`, it has a thread `wait` for the last worker. The actor
/// system's destructor waits for that, so no worker outlives the system. It must exist from the
/// start, since CAF 1 stops waiting for a world before it calls its `on_exit`.
caf::actor spawn_reaper(caf::actor_system& system, std::function<void()> wait);

} // namespace regroup::actors
