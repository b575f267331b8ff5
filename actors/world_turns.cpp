// What the world does around each message: it polls its workers, and publishes what has happened.

#include "actors/world.hpp"
#include "runtime/pool/injector.hpp"

namespace regroup::actors {

using runtime::never;

world::resume_result world::resume(compat::executor* context, std::size_t most_messages) {
  // The world handles this many messages, polls included, before others get its scheduler thread.
  constexpr std::size_t longest_run = 32;
  // A poll may copy megabytes for a transfer.
  const bool copying = broker_ && broker_->ledger().staged_bytes() != 0;
  return supervising_world::base::resume(context,
                                         copying ? 1 : std::min(most_messages, longest_run));
}

void world::catch_up(time_point now) try {
  if (broker_)
    broker_->catch_up(now);
} catch (const runtime::context_lost& fault) {
  lose_context(fault);
}

void world::end_turn(time_point now) {
  if (broker_)
    poll(now);
  while (broker_ && broker_->serve_actors())
    poll(now);
  if (obstacle_)
    halt(*obstacle_);
  if (broker_ && !broker_->news().empty()) {
    for (const auto& news : std::exchange(broker_->news(), {}))
      publish(news);
  }
  if (!shutdowns_.empty())
    continue_shutdown(now);
  set_alarm(now);
}

/// A poll that is in the mailbox already will send the requests before it together. If they are
/// many, the workers are not left idle until then.
void world::poll(time_point now) try {
  constexpr std::chrono::microseconds longest_pause{25};
  if (polling_ && now - polled_ < longest_pause)
    return;
  polled_ = now;
  if (polling_) {
    workers_->poll(now);
    return;
  }
  const auto& ledger = broker_->ledger();
  // A Python actor's call is long. So the world spins only briefly after its start, when it is
  // due, and for the call that tends to follow.
  for_call_ = never;
  if (ledger.open_calls() != 0) {
    called_ = now;
    for_call_ = runtime::start_of_polling(workers_->actors()->call_due(), now);
  }
  const auto busy = [&](duration quiet) {
    constexpr std::chrono::microseconds call_spin{500};
    return ledger.open_entries() > ledger.open_calls() ||
           std::max<duration>(quiet, now - called_) < call_spin;
  };
  polling_ = pacer_.poll(*workers_, placement_.backend, now, busy,
                         [&] { return ledger.expects_reports(); });
  polling_ |= broker_->ledger().check_spares() || for_call_ <= now;
  if (polling_)
    compat::post(caf::actor_cast<supervising_world>(this), poll_again{});
  if (statistics_.recovering() && whole())
    statistics_.recovered(now);
} catch (const runtime::context_lost& fault) {
  lose_context(fault);
}

/// Ranks that are down are left out, and their team cannot connect.
bool world::whole() {
  const auto& ledger = broker_->ledger();
  bool any_down = false;
  for (const auto& device : devices_) {
    const auto& rank = ledger.rank(device.rank);
    if (device.state == device_state::starting || (!rank.up() && !rank.down()))
      return false;
    any_down |= rank.down();
  }
  return !workers_->awaits_exit() && (any_down || ledger.team(runtime::whole_world).state ==
                                                      runtime::team_record::phase::connected);
}

/// A delayed message would keep the world alive after its last handle, so the worker host keeps
/// time.
void world::set_alarm(time_point now) {
  auto when = shutdown_due_;
  if (broker_)
    when = std::min(
        {when, broker_->next_wakeup(), workers_->next_wakeup(), polling_ ? never : for_call_});
  if (alarm_ <= now)
    alarm_ = never;
  if (when < alarm_ && host_)
    host_->wake_at(alarm_ = when);
}

void world::take(const rank_news& news) try {
  ranks_->take(news, broker_->ledger().now());
} catch (const runtime::context_lost& fault) {
  lose_context(fault);
}

/// Carries out the injected faults that a worker has reached and cannot carry out itself.
void world::serve_faults() {
  if (!settings_.faults)
    return;
  settings_.faults->serve([this](const testing::fault& what, rank_id rank, std::uint32_t entry) {
    if (what.what == testing::fault_kind::client_exit)
      return broker_->end_sender_of(entry);
    const bool known = rank >= 0 && rank < settings_.ranks;
    if (known)
      compat::post(caf::actor_cast<caf::actor>(ranks_->device(rank)), crash{what.actor});
    return known;
  });
}

void world::note_device(const device_status& now) {
  auto& known = devices_[static_cast<std::size_t>(now.rank)];
  for (const auto& change : events_.compare(std::exchange(known, now), now))
    publish(change);
  compat::post(barriers_, now);
}

/// Once the rank has had a worker, a wrong version or a limit may pass, so the world goes on.
void world::note_fault(const event& fault) {
  publish(fault);
  const bool lasting =
      fault.reason == fault_reason::wrong_version || fault.reason == fault_reason::resource_limit;
  if (lasting && !obstacle_ && devices_[static_cast<std::size_t>(fault.rank)].generation == 0)
    obstacle_ = {errc::start_failed, fault.rank, fault.cause};
}

void world::publish(const event& news) {
  statistics_.note(news);
  if (settings_.log) {
    const auto level = news.kind == event_kind::fault ? log_level::warning : log_level::info;
    write_log(news.kind == event_kind::rank_down ? log_level::error : level, news.rank,
              to_string(news));
  }
  const std::function tell = [this](const event& told) {
    for (const auto& subscriber : subscribers_)
      notify<caf::actor>(subscriber, told);
  };
  events_.publish(news, subscribers_.empty() ? nullptr : tell);
}

void world::write_log(log_level level, rank_id rank, std::string_view text) {
  if (host_)
    host_->log().write(level, rank, text);
}

} // namespace regroup::actors
