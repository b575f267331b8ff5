// The world's start, its children and its end.

#include "actors/world.hpp"
#include "runtime/base/limits.hpp"
#include "runtime/placement.hpp"
#include "runtime/worker_needs.hpp"

#include <regroup/error.hpp>

#include <caf/actor_system.hpp>
#include <fmt/core.h>

namespace regroup::actors {

using runtime::never;

world::world(caf::actor_config& cfg, regroup::config settings)
    : supervising_world::base{cfg}, settings_{std::move(settings)},
      news_{settings_,
            [this] { return desk_ ? desk_->ledger().recent_requests() : last_requests_; }} {}

void world::start() {
  auto problem = runtime::check_startable(settings_);
  if (!problem && !settings_.nodes.empty()) {
    if (auto cause = remote::credentials{settings_.certs, "world"}.check())
      problem = {errc::start_failed, no_rank, std::move(*cause)};
  }
  try {
    const auto wake = [self = address()] { notify<supervising_world>(self, wake_up{}); };
    host_ = std::make_shared<runtime::machine>(settings_, wake);
    news_.write_on(host_->file_writer());
    for (std::size_t i = 0; !problem && i < settings_.nodes.size(); ++i)
      lines_.push_back(std::make_shared<remote::line>(
          runtime::parse_address(settings_.nodes[i]).value(), settings_, wake));
  } catch (const std::system_error& error) {
    problem = {errc::start_failed, no_rank, runtime::explain(error)};
  }
  if (host_)
    reaper_ = spawn_reaper(system(), [host = host_, lines = lines_] {
      std::ranges::for_each(lines, &remote::line::join);
      host->join();
    });
  if (problem)
    halt(*problem);
  else
    lines_.empty() ? start_here() : start_on_nodes();
}

void world::start_here() {
  auto workers = std::make_unique<runtime::dispatcher>(0, settings_.ranks, settings_);
  here_ = workers.get();
  desk_ = std::make_unique<front_desk>(settings_, *host_, std::move(workers));
  here_->report_to(desk_->ledger());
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
  const auto outcome = runtime::place_ranks(settings_, std::get<machine_info>(found));
  if (const auto* problem = std::get_if<failure>(&outcome)) {
    halt(*problem);
    return;
  }
  const auto& where = std::get<placement>(outcome);
  if (const auto lack = runtime::check_resources(settings_, where, crew_.size())) {
    halt(*lack);
    return;
  }
  here_->know_placement(where);
  adopt(where);
  for (rank_id rank = 0; rank < settings_.ranks; ++rank)
    start_device(rank);
}

void world::adopt(const placement& where) {
  placement_ = where;
  desk_->know_hardware(where);
  write_log(log_level::info, no_rank,
            fmt::format("starting: ranks {}, backend {}, engine {}, isolation {} ({})",
                        settings_.ranks, name_of(placement_.backend), name_of(placement_.engine),
                        name_of(settings_.isolation), placement_.reason));
  for (const auto& caveat : where.caveats)
    write_log(log_level::warning, no_rank, caveat);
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
  compat::post(caf::actor_cast<supervised_device>(crew_[static_cast<std::size_t>(rank)].device),
               placed{runtime::spec_for(settings_, placement_, rank)});
}

void world::on_down(const caf::actor_addr& ended, const caf::error& reason) {
  if (barriers_ && ended == barriers_.address())
    start_barriers();
  auto* member = find_by_device(crew_, ended);
  if (member == nullptr)
    return;
  if (fleet_ != nullptr) {
    member->device = make_stand_in(member->status);
    return;
  }
  const auto after = after_crash(member->status, reason);
  member->device = make_device(after.first);
  if (placement_.backend != backend_kind::automatic)
    start_device(after.first.rank);
  turn([&] {
    publish(after.second);
    follow_device({after.first, nullptr});
  });
}

void world::note_device(const device_status& now) {
  auto& known = crew_[static_cast<std::size_t>(now.rank)].status;
  for (const auto& change : news_.compare(std::exchange(known, now), now))
    publish(change);
  compat::post(barriers_, now);
}

void world::follow_device(const device_context_changed& news) {
  const auto& device = news.status;
  note_device(device);
  follow(crew_[static_cast<std::size_t>(device.rank)], news, *here_);
  if (device.state == device_state::down)
    desk_->ledger().rank_down(device.rank, device.down_cause);
  else
    desk_->ledger().rank_revived(device.rank);
}

void world::take_fault(const event& fault) try {
  if (fault.reason == fault_reason::context_lost) {
    lose_context(fault.rank, fault.cause);
    return;
  }
  // The device may have seen the loss first, and the event's flight record has to show it.
  here_->poll(desk_->ledger().now());
  if (fault.reason == fault_reason::device_lost && !fault.spare)
    here_->lose_device(fault.rank, fault.cause);
  publish(fault);
  if (stops_start(fault, crew_[static_cast<std::size_t>(fault.rank)].status))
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
  const bool reaped =
      (!host_ || host_->stopped()) && std::ranges::all_of(lines_, &remote::line::ended);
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
  if (fleet_ != nullptr)
    last_nodes_ = fleet_->describe();
  here_ = nullptr;
  fleet_ = nullptr;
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
  std::ranges::for_each(lines_, &remote::line::finish);
  if (host_)
    host_->stop();
}

void world::on_exit() {
  const failure stopped{errc::world_stopped, no_rank, "the world was made to end"};
  halt(stopped);
  for (auto& promise : std::exchange(shutdowns_, {}))
    promise.deliver(make_error(stopped));
  host_.reset();
  lines_.clear();
  if (reaper_)
    compat::post(std::exchange(reaper_, {}), wake_up{});
}

} // namespace regroup::actors
