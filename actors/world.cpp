#include "actors/world.hpp"

#include "runtime/base/names.hpp"

#include <regroup/error.hpp>
#include <regroup/world.hpp>

#include <caf/actor_system.hpp>

REGROUP_REGISTER_MESSAGES(regroup)
REGROUP_REGISTER_MESSAGES(regroup_supervision)

namespace regroup::actors {

using runtime::never;

/// The handler of a request that goes into the ledger.
template <class Request>
auto world::to_desk(const char* type) {
  return [this, &totals = statistics_.of_request(type)](const Request& request) {
    const auto now = std::chrono::steady_clock::now();
    catch_up(now);
    if (desk_) {
      desk_->count_in(totals);
      desk_->submit(request, make_response_promise());
    } else {
      refuse(request);
      totals.latency.add({});
      ++totals.errors[halted_by_.code];
    }
    end_turn(now);
    return caf::delegated<typename Request::reply>{};
  };
}

/// Going through the world puts a wait behind all that its sender has asked for before.
template <class Request>
auto world::to_barriers() {
  return [this](const Request& request) {
    if (!desk_)
      refuse(request);
    else if constexpr (std::same_as<Request, wait_at_barrier>)
      compat::pass_on(this, barriers_, barrier_arrival{request, desk_->ledger().begin_period()});
    else
      compat::pass_on(this, barriers_, request);
    return caf::delegated<regroup::done>{};
  };
}

template <class Request>
void world::refuse(const Request& request) {
  if constexpr (requires { request.options; })
    request.options.chain.break_with(halted_by_);
  if constexpr (std::same_as<Request, borrow>) {
    if (host_)
      host_->porter()->let_go(request.memory.take());
  }
  make_response_promise().deliver(make_error(halted_by_));
}

world::behavior_type world::make_behavior() {
  start();
  // CAF tries these in turn and compares the names of their types, so the most frequent are first.
  return {
      [this](poll_again) { turn([this] { polling_ = false; }); },
      to_desk<all_reduce>("all_reduce"),
      to_desk<regroup::launch>("launch"),
      to_desk<run_sequence>("run_sequence"),
      to_desk<task>("task"),
      to_desk<regroup::group>("group"),
      to_desk<allocate>("allocate"),
      to_desk<allocate_host>("allocate_host"),
      to_desk<copy>("copy"),
      to_desk<await_buffer>("await_buffer"),
      to_desk<upload>("upload"),
      to_desk<download>("download"),
      to_desk<lease>("lease"),
      to_desk<borrow>("borrow"),

      to_desk<reduce>("reduce"),
      to_desk<reduce_scatter>("reduce_scatter"),
      to_desk<broadcast>("broadcast"),
      to_desk<all_gather>("all_gather"),
      to_desk<gather>("gather"),
      to_desk<scatter>("scatter"),
      to_desk<all_to_all>("all_to_all"),
      to_desk<all_to_all_v>("all_to_all_v"),
      to_desk<send_recv>("send_recv"),

      to_desk<fill>("fill"),
      to_desk<cast>("cast"),
      to_desk<scale>("scale"),
      to_desk<axpy>("axpy"),
      to_desk<load_module>("load_module"),
      to_desk<compile_module>("compile_module"),
      to_desk<load_library>("load_library"),

      to_desk<regroup::join>("join"),
      to_desk<create_team>("create_team"),
      to_desk<destroy_team>("destroy_team"),
      to_desk<cancel>("cancel"),
      to_desk<capabilities>("capabilities"),
      to_desk<await_ready>("await_ready"),
      to_desk<flush_ranks>("wait_at_barrier"),
      to_barriers<create_barrier>(),
      to_barriers<wait_at_barrier>(),
      to_barriers<destroy_barrier>(),
      [this](status) { return describe(); },
      [this](health) { return check_health(); },
      [this](regroup::metrics) {
        auto report = statistics_.report(settings_, describe());
        report.dropped_logs = host_ ? host_->log().dropped() : 0;
        return report;
      },
      [this](const subscribe& request) -> caf::result<regroup::done> {
        if (auto problem = desk_ ? news_.subscribe(request.listener) : halted_by_)
          return make_error(std::move(*problem));
        return regroup::done{.attempts = 1};
      },
      [this](const unsubscribe& request) {
        news_.unsubscribe(request.listener);
        return regroup::done{.attempts = 1};
      },
      [this](dump_flight) {
        turn([] {});
        return news_.dump();
      },
      [this](get_device request) { return find_device(request.rank); },
      [this](shutdown request) {
        begin_shutdown(request.grace, make_response_promise());
        return caf::delegated<regroup::done>{};
      },
      [this](const device_context_changed& news) { turn([&] { follow_device(news); }); },
      [this](const device_changed& news) {
        turn([&] { follow(crew_[static_cast<std::size_t>(news.status.rank)], news, *here_); });
      },
      [this](const event& fault) { turn([&] { take_fault(fault); }); },
      [this](const machine_inspected& news) { turn([&] { place(news.found); }); },
      [this](const remote::device_wish& wish) { turn([&] { fleet_->tell(wish); }); },
      [this](wake_up) {
        turn([this] {
          desk_->workers().look_around();
          if (settings_.faults)
            serve_faults(*settings_.faults, crew_, *desk_);
        });
      },
  };
}

world::resume_result world::resume(compat::executor* context, std::size_t most_messages) {
  // Messages, polls included, that the world handles before others get its scheduler thread.
  constexpr std::size_t longest_run = 32;
  // A poll may copy megabytes for a transfer.
  const bool copying = desk_ && desk_->ledger().staged_bytes() != 0;
  return supervising_world::base::resume(context,
                                         copying ? 1 : std::min(most_messages, longest_run));
}

void world::catch_up(time_point now) try {
  if (desk_)
    desk_->catch_up(now);
} catch (const runtime::context_lost& fault) {
  lose_context(fault.rank, fault.what());
}

void world::end_turn(time_point now) {
  if (desk_)
    poll(now);
  if (const auto obstacle = fleet_ != nullptr ? fleet_->obstacle() : std::nullopt)
    halt(*obstacle);
  if (desk_ && !desk_->news().empty()) {
    for (const auto& news : std::exchange(desk_->news(), {}))
      publish(news);
  }
  if (!shutdowns_.empty())
    continue_shutdown(now);
  set_alarm(now);
}

/// A poll that is in the mailbox already will send the requests before it together.
void world::poll(time_point now) try {
  if (polling_)
    return;
  const auto& books = desk_->ledger();
  polling_ = pacer_.poll(
      desk_->workers(), placement_.backend, now, [&] { return books.open_entries() != 0; },
      [&] { return books.expects_reports(); });
  polling_ |= desk_->ledger().check_spares();
  if (polling_)
    compat::post(caf::actor_cast<supervising_world>(this), poll_again{});
  if (statistics_.recovering() && whole())
    statistics_.recovered(now);
} catch (const runtime::context_lost& fault) {
  lose_context(fault.rank, fault.what());
}

/// Ranks that are down are left out, and their team cannot connect.
bool world::whole() {
  const auto& books = desk_->ledger();
  bool any_down = false;
  for (const auto& member : crew_) {
    const auto& rank = books.rank(member.status.rank);
    if (member.status.state == device_state::starting || (!rank.up() && !rank.down()))
      return false;
    any_down |= rank.down();
  }
  return !desk_->workers().awaits_exit() &&
         (any_down ||
          books.team(runtime::whole_world).state == runtime::team_record::phase::connected);
}

/// A delayed message would keep the world alive after its last handle, so the machine keeps time.
void world::set_alarm(time_point now) {
  auto when = shutdown_due_;
  if (desk_)
    when = std::min({when, desk_->ledger().next_wakeup(), desk_->workers().next_wakeup()});
  if (alarm_ <= now)
    alarm_ = never;
  if (when < alarm_ && host_)
    host_->wake_at(alarm_ = when);
}

caf::result<device_actor> world::find_device(rank_id rank) const {
  if (!desk_)
    return make_error(halted_by_);
  if (auto wrong = runtime::check_rank_list({&rank, 1}, settings_.ranks))
    return make_error(std::move(*wrong));
  return crew_[static_cast<std::size_t>(rank)].device;
}

/// A communicator that has failed too often waits for a request, which a service that is not ready
/// would never get.
world_health world::check_health() {
  const auto now = describe();
  if (desk_ && desk_->ledger().team(runtime::whole_world).dormant)
    compat::post(caf::actor_cast<supervising_world>(this), await_ready{});
  return statistics_.judge(settings_, now);
}

world_status world::describe() {
  turn([] {});
  auto report = desk_ ? desk_->describe() : world_status{.state = world_state::stopping};
  report.placement = placement_;
  report.nodes = fleet_ != nullptr ? fleet_->describe() : last_nodes_;
  for (const auto& member : crew_)
    report.devices.emplace_back(member.status).spares = desk_->workers().spares(member.status.rank);
  if (!desk_ && halted_by_.code != errc::world_stopped) {
    report.state = world_state::failed;
    report.problem = halted_by_;
  } else if (!shutdowns_.empty()) {
    report.state = world_state::stopping;
  }
  return report;
}

} // namespace regroup::actors

regroup::world_actor regroup::spawn_world(caf::actor_system& system, config settings) {
  return system.spawn<actors::world>(std::move(settings));
}
