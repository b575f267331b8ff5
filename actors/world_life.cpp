// The world's start and its end.

#include "actors/world.hpp"
#include "runtime/base/limits.hpp"
#include "runtime/pool/placement.hpp"

#include <caf/actor_system.hpp>
#include <fmt/core.h>

namespace regroup::actors {

using runtime::never;

world::world(caf::actor_config& cfg, regroup::config settings)
    : supervising_world::base{cfg}, settings_{std::move(settings)},
      events_{settings_,
              [this] { return broker_ ? broker_->ledger().recent_requests() : last_requests_; }} {}

void world::start() {
  auto problem = runtime::check_startable(settings_);
  try {
    host_ = std::make_shared<runtime::worker_host>(
        settings_, [self = address()] { notify<supervising_world>(self, wake_up{}); });
    events_.write_on(host_->file_writer());
    if (!problem)
      open_ranks();
  } catch (const request_failed& refusal) {
    problem = refusal.error();
  } catch (const std::system_error& error) {
    problem = {errc::start_failed, no_rank, runtime::explain(error)};
  }
  if (host_)
    reaper_ = spawn_reaper(system(), [host = host_, ranks = ranks_] {
      if (ranks)
        ranks->join();
      host->join();
    });
  if (problem) {
    halt(*problem);
    return;
  }
  broker_ = std::make_unique<service::request_broker>(settings_, *host_, *workers_, statistics_);
  for (rank_id rank = 0; rank < settings_.ranks; ++rank)
    devices_.push_back({.rank = rank});
  start_barriers();
  ranks_->start(broker_->ledger());
  obstacle_ ? halt(*obstacle_) : set_alarm(std::chrono::steady_clock::now());
}

void world::open_ranks() {
  const auto make = settings_.nodes.empty() ? make_local_ranks : make_node_ranks;
  ranks_ =
      make({system(), address(), host_, settings_},
           {.placed = std::bind_front(&world::adopt, this),
            .cannot_start = [this](const failure& why) { obstacle_ = obstacle_.value_or(why); },
            .device_changed = std::bind_front(&world::note_device, this),
            .fault = std::bind_front(&world::note_fault, this)});
  workers_ = &ranks_->open();
}

void world::adopt(const placement& where) {
  placement_ = where;
  broker_->know_hardware(where);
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
  for (const auto& device : devices_)
    compat::post(barriers_, device);
}

void world::on_down(const caf::actor_addr& ended, const caf::error& /*reason*/) {
  if (barriers_ && ended == barriers_.address())
    start_barriers();
}

void world::lose_context(const runtime::context_lost& fault) {
  const std::string cause = fault.what();
  publish({.time = std::chrono::steady_clock::now(),
           .rank = fault.rank,
           .reason = fault_reason::context_lost,
           .cause = cause});
  halt({errc::context_lost, fault.rank,
        "a kernel has faulted in the service's own CUDA context, which a world of threads cannot "
        "survive: " +
            cause});
}

void world::begin_shutdown(duration grace, caf::response_promise promise) {
  shutdowns_.push_back(std::move(promise));
  turn([&] {
    broker_->refuse_new({errc::world_stopped, no_rank, "the world is shutting down"});
    if (settings_.faults)
      ranks_->strike_at_shutdown(*settings_.faults);
    shutdown_due_ =
        std::min(shutdown_due_, runtime::later(std::chrono::steady_clock::now(), grace));
  });
}

/// First the open requests get their grace, and then the workers the default timeout to be
/// reaped.
void world::continue_shutdown(time_point now) {
  if (broker_ && broker_->unanswered() != 0 && now < shutdown_due_)
    return;
  if (broker_ || shutdown_due_ == never) {
    halt({errc::world_stopped, no_rank, "the world was shut down"});
    shutdown_due_ = runtime::later(now, settings_.timeout);
  }
  const bool reaped = (!host_ || host_->stopped()) && (!ranks_ || ranks_->stopped());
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
  const bool has_run = broker_ != nullptr;
  if (const auto broker = std::move(broker_)) {
    broker->halt(why);
    last_requests_ = broker->ledger().recent_requests();
  }
  workers_ = nullptr;
  devices_.clear();
  if (ranks_)
    ranks_->stop(why);
  if (barriers_)
    dismiss(std::exchange(barriers_, {}), why);
  events_.close(has_run);
  if (host_)
    host_->stop();
}

void world::on_exit() {
  const failure stopped{errc::world_stopped, no_rank, "the world was made to end"};
  halt(stopped);
  for (auto& promise : std::exchange(shutdowns_, {}))
    promise.deliver(make_error(stopped));
  host_.reset();
  ranks_.reset();
  if (reaper_)
    compat::post(std::exchange(reaper_, {}), wake_up{});
}

} // namespace regroup::actors
