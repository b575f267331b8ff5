// The world's requests.

#include "actors/world.hpp"

#include "actors/promised_reply.hpp"
#include "runtime/base/names.hpp"

#include <regroup/world.hpp>

#include <caf/actor_system.hpp>

REGROUP_REGISTER_MESSAGES(regroup)
REGROUP_REGISTER_MESSAGES(regroup_supervision)

namespace regroup::actors {

template <class Request>
caf::result<typename Request::reply> world::answer(const Request& request) {
  if (turn([&] { broker_->submit(request, promised_reply{make_response_promise()}); }))
    return caf::delegated<typename Request::reply>{};
  if constexpr (requires { request.options; })
    request.options.chain.break_with(halted_by_);
  if constexpr (std::same_as<Request, borrow>) {
    if (host_)
      host_->mapper()->let_go(request.memory.take());
  }
  return refuse(
      statistics_
          .of<std::conditional_t<std::same_as<Request, service::export_lease>, lease, Request>>());
}

caf::result<regroup::done> world::answer(const flush_ranks& request) {
  if (turn([&] {
        broker_->flush(request.ranks, request.before, request.deadline,
                       promised_reply{make_response_promise()});
      }))
    return caf::delegated<regroup::done>{};
  return refuse(statistics_.of<wait_at_barrier>());
}

caf::error world::refuse(request_metrics& totals) const {
  totals.latency.add({});
  ++totals.errors[halted_by_.code];
  return make_error(halted_by_);
}

/// Going through the world puts a wait behind all that its sender has asked for before.
template <class Request>
caf::result<regroup::done> world::pass_to_barriers(Request request) {
  if (!broker_)
    return make_error(halted_by_);
  compat::pass_on(this, barriers_, std::move(request));
  return caf::delegated<regroup::done>{};
}

caf::result<regroup::done> world::answer(const create_barrier& request) {
  return pass_to_barriers(request);
}

caf::result<regroup::done> world::answer(const wait_at_barrier& request) {
  return pass_to_barriers(barrier_arrival{request, broker_ ? broker_->ledger().begin_period() : 0});
}

caf::result<regroup::done> world::answer(const destroy_barrier& request) {
  return pass_to_barriers(request);
}

caf::result<regroup::done> world::answer(const subscribe& request) {
  if (auto problem = broker_ ? add_listener(subscribers_, request.listener, no_rank) : halted_by_)
    return make_error(std::move(*problem));
  return regroup::done{.attempts = 1};
}

caf::result<regroup::done> world::answer(const unsubscribe& request) {
  std::erase(subscribers_, request.listener);
  return regroup::done{.attempts = 1};
}

caf::result<regroup::done> world::answer(const shutdown& request) {
  begin_shutdown(request.grace, make_response_promise());
  return caf::delegated<regroup::done>{};
}

caf::result<device_actor> world::answer(const get_device& request) {
  if (!broker_)
    return make_error(halted_by_);
  if (auto wrong = runtime::check_rank_list({&request.rank, 1}, settings_.ranks))
    return make_error(std::move(*wrong));
  return ranks_->device(request.rank);
}

world_status world::answer(const status& /*request*/) {
  turn([] {});
  auto report = broker_ ? broker_->describe() : world_status{.state = world_state::stopping};
  report.placement = placement_;
  report.nodes = ranks_ ? ranks_->nodes() : std::vector<node_status>{};
  for (const auto& device : devices_)
    report.devices.emplace_back(device).spares = workers_->spares(device.rank);
  if (!broker_ && halted_by_.code != errc::world_stopped) {
    report.state = world_state::failed;
    report.problem = halted_by_;
  } else if (!shutdowns_.empty()) {
    report.state = world_state::stopping;
  }
  return report;
}

/// A communicator that has failed too often waits for a request, which a service that is not ready
/// would never get.
world_health world::answer(const health& /*request*/) {
  const auto now = answer(status{});
  if (broker_ && broker_->ledger().team(runtime::whole_world).dormant)
    compat::post(caf::actor_cast<supervising_world>(this), await_ready{});
  return statistics_.judge(settings_, now);
}

world_metrics world::answer(const regroup::metrics& /*request*/) {
  auto report = statistics_.report(settings_, answer(status{}));
  report.dropped_logs = host_ ? host_->log().dropped() : 0;
  return report;
}

flight_record world::answer(const dump_flight& /*request*/) {
  turn([] {});
  return events_.dump();
}

template <class... Requests>
world::behavior_type world::handlers_for(detail::type_list<Requests...> /*all*/) {
  return {
      [this](poll_again) { turn([this] { polling_ = false; }); },
      [this](const Requests& request) { return this->answer(request); }...,
      [this](const rank_news& news) { turn([&] { take(news); }); },
      [this](wake_up) {
        turn([this] {
          workers_->look_around();
          serve_faults();
        });
      },
  };
}

namespace {

/// Appends the types that the list does not have yet.
template <class... Have, class Next>
auto operator+(detail::type_list<Have...> list, std::type_identity<Next> /*next*/) {
  if constexpr (decltype(list)::template has<Next>)
    return list;
  else
    return detail::type_list<Have..., Next>{};
}

/// CAF tries handlers in turn and compares the names of their types, so the most frequent go first.
template <class... All>
auto frequent_first(detail::type_list<All...> /*all*/) {
  const detail::type_list<all_reduce, regroup::launch, run_sequence, task, call_actor,
                          regroup::group, allocate, copy, upload, download, lease,
                          service::export_lease, flush_ranks>
      first;
  return (first + ... + std::type_identity<All>{});
}

} // namespace

world::behavior_type world::make_behavior() {
  start();
  return handlers_for(frequent_first(detail::world_requests{}));
}

} // namespace regroup::actors

regroup::world_actor regroup::spawn_world(caf::actor_system& system, config settings) {
  return system.spawn<actors::world>(std::move(settings));
}
