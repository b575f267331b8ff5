// The world's start, its children and its end.

#include "actors/world.hpp"
#include "runtime/placement.hpp"

#include <regroup/error.hpp>

#include <caf/actor_system.hpp>
#include <fmt/core.h>

namespace regroup::actors {

using runtime::never;

world::world(caf::actor_config& cfg, regroup::config settings)
    : supervising_world::base{cfg}, settings_{std::move(settings)},
      news_{system(), settings_,
            [this] { return desk_ ? desk_->ledger().recent_requests() : last_requests_; }} {}

void world::start() {
  try {
    host_ = std::make_shared<runtime::machine>(
        settings_, [self = address()] { notify<supervising_world>(self, wake_up{}); });
  } catch (const std::system_error& error) {
    halt({errc::start_failed, no_rank, error.what()});
    return;
  }
  reaper_ = spawn_reaper(system(), host_);
  if (const auto problem = runtime::check_startable(settings_)) {
    halt(*problem);
    return;
  }
  if (settings_.isolation == isolation_kind::thread)
    settings_.spares = 0;
  desk_ = std::make_unique<front_desk>(settings_, *host_);
  for (rank_id rank = 0; rank < settings_.ranks; ++rank)
    crew_.push_back({make_device({.rank = rank}), {.rank = rank}});
  start_barriers();
  if (!runtime::needs_probe(settings_)) {
    place(machine_info{});
    return;
  }
  runtime::probe(*host_, settings_, [self = address()](runtime::probe_result found) {
    notify<supervising_world>(self, machine_inspected{std::move(found)});
  });
}

void world::place(const runtime::probe_result& found) {
  if (const auto* problem = std::get_if<failure>(&found)) {
    halt(*problem);
    return;
  }
  const auto& machine = std::get<machine_info>(found);
  const auto outcome = runtime::place_ranks(settings_, machine);
  if (const auto* problem = std::get_if<failure>(&outcome)) {
    halt(*problem);
    return;
  }
  placement_ = std::get<placement>(outcome);
  desk_->know_hardware(placement_, machine);
  write_log(log_level::info, no_rank,
            fmt::format("starting: ranks {}, backend {}, engine {}, isolation {} ({})",
                        settings_.ranks, name_of(placement_.backend), name_of(placement_.engine),
                        name_of(settings_.isolation), placement_.reason));
  for (rank_id rank = 0; rank < settings_.ranks; ++rank)
    start_device(rank);
}

void world::start_barriers() {
  barriers_ = spawn_barriers(system(), address(), settings_, barrier_definitions_);
  compat::monitor(this, barriers_, &world::on_down);
  for (const auto& member : crew_)
    compat::post(barriers_, member.status);
}

supervised_device world::make_device(const device_status& last) {
  auto device = spawn_device(system(), address(), host_, settings_, last);
  compat::monitor(this, device, &world::on_down);
  return device;
}

void world::start_device(rank_id rank) {
  compat::post(crew_[static_cast<std::size_t>(rank)].device,
               placed{runtime::spec_for(settings_, placement_, rank)});
}

/// A device actor ends only if it crashes or is sent an exit. Its worker goes with it, and the
/// rank's memory does not.
void world::on_down(const caf::actor_addr& ended, const caf::error& reason) {
  if (barriers_ && ended == barriers_.address())
    start_barriers();
  const auto member =
      std::ranges::find(crew_, ended, [](const auto& m) { return m.device.address(); });
  if (member == crew_.end())
    return;
  auto last = member->status;
  last.state = device_state::starting;
  last.pid = last.spares = 0;
  last.last_fault = "its device actor ended: " + to_string(reason);
  member->device = make_device(last);
  if (placement_.backend != backend_kind::automatic)
    start_device(last.rank);
  turn([&] {
    publish({.time = std::chrono::steady_clock::now(),
             .rank = last.rank,
             .generation = last.generation,
             .reason = fault_reason::supervisor_ended,
             .cause = last.last_fault});
    follow_device({last, nullptr});
  });
}

void world::follow_device(const device_context_changed& news) {
  for (const auto& change :
       news_.compare(crew_[static_cast<std::size_t>(news.status.rank)].status, news.status))
    publish(change);
  compat::post(barriers_, news.status);
  follow(crew_, news, desk_->dispatcher());
}

void world::take_fault(const event& fault) try {
  if (fault.reason == fault_reason::context_lost) {
    lose_context(fault.rank, fault.cause);
    return;
  }
  // The device may have seen the loss first, and the event's flight record has to show it.
  desk_->dispatcher().poll();
  publish(fault);
  // Later on, the worker's file may be in the middle of an upgrade.
  if (fault.reason == fault_reason::wrong_version &&
      crew_[static_cast<std::size_t>(fault.rank)].status.generation == 0)
    halt({errc::start_failed, fault.rank, fault.cause});
} catch (const runtime::context_lost& lost) {
  lose_context(lost.rank, lost.what());
}

void world::publish(const event& news) {
  statistics_.note(news);
  if (settings_.log) {
    const auto level = news.kind == event_kind::fault ? log_level::warning : log_level::info;
    write_log(news.kind == event_kind::rank_down ? log_level::error : level, news.rank,
              to_string(news));
  }
  news_.publish(news);
}

void world::write_log(log_level level, rank_id rank, std::string_view text) {
  if (host_)
    host_->log().write(level, rank, text);
}

void world::lose_context(rank_id rank, const std::string& cause) {
  publish({.time = std::chrono::steady_clock::now(),
           .rank = rank,
           .reason = fault_reason::context_lost,
           .cause = cause});
  halt({errc::context_lost, rank,
        "a kernel has faulted in the service's own CUDA context, which a world of threads cannot "
        "survive: " +
            cause});
}

void world::begin_shutdown(duration grace, caf::response_promise promise) {
  shutdowns_.push_back(std::move(promise));
  turn([&] {
    desk_->ledger().close({errc::world_stopped, no_rank, "the world is shutting down"});
    if (settings_.faults)
      strike_at_shutdown(*settings_.faults, crew_);
    shutdown_due_ =
        std::min(shutdown_due_, runtime::later(std::chrono::steady_clock::now(), grace));
  });
}

/// First the open requests get their grace, and then the workers the default timeout to be
/// reaped.
void world::continue_shutdown(time_point now) {
  if (desk_ && desk_->ledger().unanswered() != 0 && now < shutdown_due_)
    return;
  if (desk_ || shutdown_due_ == never) {
    halt({errc::world_stopped, no_rank, "the world was shut down"});
    shutdown_due_ = runtime::later(now, settings_.timeout);
  }
  const bool reaped = !host_ || host_->stopped();
  if (!reaped && now < shutdown_due_)
    return;
  for (auto& promise : std::exchange(shutdowns_, {})) {
    if (reaped)
      promise.deliver(regroup::done{.attempts = 1});
    else
      promise.deliver(make_error({errc::deadline_exceeded, no_rank,
                                  "a worker that was killed has not exited", effect::committed}));
  }
  quit();
}

/// Fails all that is open, and lets go of the devices, their workers and all memory.
void world::halt(const failure& why) {
  if (!halted_by_.cause.empty())
    return;
  halted_by_ = why;
  write_log(why.code == errc::world_stopped ? log_level::info : log_level::error, why.rank,
            why.cause);
  const auto desk = std::move(desk_);
  if (desk) {
    desk->halt(why);
    last_requests_ = desk->ledger().recent_requests();
  }
  for (const auto& member : std::exchange(crew_, {}))
    dismiss(member.device, why);
  if (barriers_)
    dismiss(std::exchange(barriers_, {}), why);
  news_.close(desk != nullptr);
  if (host_)
    host_->stop();
}

void world::on_exit() {
  const failure stopped{errc::world_stopped, no_rank, "the world was made to end"};
  halt(stopped);
  for (auto& promise : std::exchange(shutdowns_, {}))
    promise.deliver(make_error(stopped));
  host_.reset();
  if (reaper_)
    compat::post(std::exchange(reaper_, {}), wake_up{});
}

} // namespace regroup::actors
