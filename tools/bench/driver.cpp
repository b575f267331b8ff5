#include "tools/bench/driver.hpp"

#include <regroup/client.hpp>
#include <regroup/error.hpp>

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>

#include <algorithm>
#include <future>

namespace regroup::bench {
namespace {

using clock = std::chrono::steady_clock;

struct load {
  world_actor world;
  const std::vector<bench::request>* requests;
  std::size_t count;
  std::size_t open;
  asking how;
  /// This says whether there is a time for each request, or one for all.
  bool each;
};

class driver final : public caf::event_based_actor {
public:
  driver(caf::actor_config& cfg, load plan, std::shared_ptr<std::promise<times>> outcome)
      : event_based_actor{cfg}, plan_{std::move(plan)}, outcome_{std::move(outcome)} {}

  caf::behavior make_behavior() override {
    times_.reserve(plan_.each ? plan_.count : 1);
    start_ = clock::now();
    while (sent_ < std::min(plan_.open, plan_.count))
      send_next();
    return compat::with_errors(
        this, [this](regroup::done) { answered(); },
        [this](const caf::error& error) { give_up(error); });
  }

private:
  void send_next() {
    std::visit([this](const auto& next) { ask(next); },
               (*plan_.requests)[sent_++ % plan_.requests->size()]);
  }

  void ask(const collective& next) {
    std::visit([this](const auto& held) { ask(held); }, next);
  }

  template <class Request>
  void ask(const Request& model) {
    auto next = model;
    if (plan_.each)
      start_ = clock::now();
    if (plan_.how == asking::by_message)
      compat::send(this, plan_.world, std::move(next));
    else
      compat::request(this, plan_.world, std::move(next))
          .then([this](const Request::reply&) { answered(); },
                [this](const caf::error& error) { give_up(error); });
  }

  void answered() {
    const bool last = ++answered_ == plan_.count;
    if (plan_.each || last)
      times_.push_back(std::chrono::duration<double, std::micro>{clock::now() - start_}.count());
    if (last) {
      outcome_->set_value(std::move(times_));
      quit();
    } else if (sent_ < plan_.count) {
      send_next();
    }
  }

  void give_up(const caf::error& error) {
    outcome_->set_exception(std::make_exception_ptr(request_failed{failure_of(error)}));
    quit();
  }

  load plan_;
  std::shared_ptr<std::promise<times>> outcome_;
  std::size_t sent_ = 0;
  std::size_t answered_ = 0;
  clock::time_point start_;
  times times_;
};

times drive(cli::running_world& world, load plan) {
  if (plan.count == 0)
    return {};
  world.await_spares();
  const auto outcome = std::make_shared<std::promise<times>>();
  auto result = outcome->get_future();
  // The handle keeps the actor alive while it waits for plain messages.
  const auto handle = world.system().spawn<driver>(std::move(plan), outcome);
  return result.get();
}

} // namespace

times time_each(cli::running_world& world, const std::vector<request>& requests,
                std::size_t count) {
  return drive(world,
               {world.actor_client().world(), &requests, count, 1, asking::by_request, true});
}

double time_pipelined(cli::running_world& world, const std::vector<request>& requests,
                      std::size_t count, std::size_t open, asking how) {
  return drive(world, {world.actor_client().world(), &requests, count, open, how, false}).at(0) /
         static_cast<double>(count);
}

double quantile(times all, double part) {
  std::ranges::sort(all);
  return all.at(static_cast<std::size_t>(part * static_cast<double>(all.size())));
}

} // namespace regroup::bench
