#include "tools/command/training.hpp"

#include <regroup/error.hpp>

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>
#include <fmt/core.h>

#include <csignal>
#include <future>

namespace regroup::cli {
namespace {

/// Coach to trainer, and back when it is done: upload this step's gradient.
struct compute {
  int step = 0;
};

/// Coach to trainer, and back when it is done: the buffer holds the average, so learn from it.
struct learn {
  rank_id rank = no_rank;
  toy_model model{};
};

} // namespace
} // namespace regroup::cli

REGROUP_LOCAL_MESSAGE(regroup::cli::compute)
REGROUP_LOCAL_MESSAGE(regroup::cli::learn)

namespace regroup::cli {
namespace {

/// One replica of the model. It knows nothing of faults.
class trainer final : public caf::event_based_actor {
public:
  trainer(caf::actor_config& cfg, world_actor world, any_buffer gradient)
      : event_based_actor{cfg}, world_{std::move(world)}, gradient_{std::move(gradient)} {}

  caf::behavior make_behavior() override {
    return {
        [this](compute order) {
          ask(upload{gradient_, model_.gradient(gradient_.rank(), order.step)},
              [order](regroup::done) { return order; });
        },
        [this](const learn&) {
          ask(download{gradient_}, [this](const host_data& average) {
            model_.descend(average.as<float>());
            return learn{gradient_.rank(), model_};
          });
        },
    };
  }

private:
  /// Answers the current message with what `next` makes of the world's reply.
  template <class Request, class Next>
  void ask(Request wish, Next next) {
    auto promise = make_response_promise();
    compat::request(this, world_, std::move(wish))
        .then([=](const Request::reply& reply) mutable { promise.deliver(next(reply)); },
              [=](const caf::error& problem) mutable { promise.deliver(problem); });
  }

  world_actor world_;
  any_buffer gradient_;
  toy_model model_;
};

struct plan {
  world_actor world;
  buffer_list gradients;
  int steps;
  std::optional<int> fault_step;
  device_actor victim;
  std::shared_ptr<std::promise<result<training_outcome>>> outcome;
};

/// Keeps the trainers in step, averages their gradients, and causes and records the fault.
class coach final : public caf::event_based_actor {
public:
  coach(caf::actor_config& cfg, plan todo) : event_based_actor{cfg}, plan_{std::move(todo)} {}

  caf::behavior make_behavior() override {
    for (const auto& gradient : plan_.gradients)
      trainers_.push_back(system().spawn<trainer>(plan_.world, gradient));
    outcome_.models.resize(trainers_.size());
    ask<device_status>(plan_.victim, watch{address()}, [this](const device_status& now) {
      victim_ = now;
      begin_step();
    });
    return {[this](const device_status& now) { on_device_changed(now); }};
  }

  void on_exit() override {
    trainers_.clear();
    plan_ = {};
  }

private:
  template <class Reply, class Handle, class Request, class Next>
  void ask(const Handle& whom, Request wish, Next next) {
    compat::request(this, whom, std::move(wish))
        .then([next](const Reply& reply) { next(reply); },
              [this](const caf::error& problem) { finish(failure_of(problem)); });
  }

  /// Sends `order` to every trainer, and calls `next` when all have answered.
  template <class Order, class Next>
  void ask_trainers(const Order& order, Next next) {
    unanswered_ = trainers_.size();
    for (const auto& one : trainers_) {
      ask<Order>(one, order, [this, next](const Order& answer) {
        if constexpr (std::is_same_v<Order, learn>)
          outcome_.models[static_cast<std::size_t>(answer.rank)] = answer.model;
        if (--unanswered_ == 0)
          next();
      });
    }
  }

  void begin_step() {
    if (step_ == plan_.steps)
      finish(outcome_);
    else
      ask_trainers(compute{step_}, [this] { average(); });
  }

  void average() {

    const bool sabotage = step_ == plan_.fault_step && victim_.pid != 0;
    if (sabotage)
      stop_worker(victim_.pid);
    ask<regroup::done>(
        plan_.world, all_reduce{plan_.gradients, op::avg}, [this](regroup::done reply) {
          if (reply.attempts > 1)
            note("replay", fmt::format("step {}'s all-reduce is done, once, on attempt {}", step_,
                                       reply.attempts));
          ask_trainers(learn{}, [this] {
            ++step_;
            begin_step();
          });
        });
    if (sabotage)
      ask<world_status>(plan_.world, status{}, [this](const world_status&) { kill_victim(); });
  }

  void kill_victim() {
    if (victim_.pid == 0)
      return;
    note("kill", fmt::format("SIGKILL to rank {}'s worker, with step {}'s all-reduce in flight",
                             victim_.rank, step_));
    ::kill(victim_.pid, SIGKILL);
  }

  void on_device_changed(const device_status& now) {
    victim_ = now;
    if (now.state != device_state::up) {
      note("fault", fmt::format("rank {} lost its worker: {}", now.rank, now.last_fault));
      return;
    }
    note("generation", fmt::format("rank {} is up with generation {}", now.rank, now.generation));
    ask<regroup::done>(plan_.world, await_ready{}, [this](regroup::done reply) {
      note("rebuild", fmt::format("the communicator is connected, epoch {}", reply.epoch));
    });
  }

  void note(std::string kind, std::string detail) {
    const std::chrono::duration<double, std::milli> since =
        std::chrono::steady_clock::now() - began_;
    outcome_.timeline.push_back({since.count(), std::move(kind), std::move(detail)});
  }

  void finish(result<training_outcome> outcome) {
    plan_.outcome->set_value(std::move(outcome));
    quit();
  }

  plan plan_;
  std::vector<caf::actor> trainers_;
  std::size_t unanswered_ = 0;
  int step_ = 0;
  device_status victim_;
  time_point began_ = std::chrono::steady_clock::now();
  training_outcome outcome_;
};

} // namespace

training_outcome train(running_world& world, int steps, std::optional<int> fault_step) {
  const auto& front = world.client();
  const auto ranks = static_cast<rank_id>(front.call(status{}).devices.size());
  // On the direct engine, the first worker does all of so small an all-reduce.
  const rank_id victim = world.engine() == engine_kind::direct ? 0 : ranks - 1;
  plan todo{front.world(),
            {},
            steps,
            fault_step,
            front.call(get_device{victim}),
            std::make_shared<std::promise<result<training_outcome>>>()};
  for (rank_id rank = 0; rank < ranks; ++rank)
    todo.gradients.push_back(front.call(allocate{rank, dtype::f32, toy_model::parameters}));
  auto outcome = todo.outcome->get_future();
  const auto running = world.system().spawn<coach>(std::move(todo));
  return outcome.get().value();
}

} // namespace regroup::cli
