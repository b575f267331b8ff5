#include "tools/command/training.hpp"

#include "tools/code/formulas.hpp"

#include <regroup/client.hpp>
#include <regroup/error.hpp>

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>
#include <fmt/core.h>

#include <csignal>
#include <future>

namespace regroup::cli {
namespace {

/// Coach to trainer, and back when it is done: compute this step's gradient.
struct compute {
  int step = 0;
};

/// Coach to trainer, and back when it is done: the buffer holds the average, so learn from it.
struct learn {};

} // namespace
} // namespace regroup::cli

REGROUP_BEGIN_MESSAGES(regroup_training, 210)
REGROUP_MESSAGE(regroup_training, regroup::cli::compute)
REGROUP_MESSAGE(regroup_training, regroup::cli::learn)
REGROUP_END_MESSAGES(regroup_training)
REGROUP_REGISTER_MESSAGES(regroup_training)

namespace regroup::cli {
namespace {

namespace toy = code::toy;

constexpr float learning_rate = 0.1F;

/// One replica of the model. It knows nothing of faults.
class trainer final : public caf::event_based_actor {
public:
  trainer(caf::actor_config& cfg, world_actor world, code::own_code code, any_buffer weights,
          any_buffer gradient)
      : event_based_actor{cfg}, world_{std::move(world)}, code_{std::move(code)},
        weights_{std::move(weights)}, gradient_{std::move(gradient)} {}

  caf::behavior make_behavior() override {
    return {
        [this](compute order) {
          const auto rank = weights_.rank();
          const auto batch = static_cast<std::uint32_t>(1 + (order.step * max_ranks) + rank);
          const std::vector<argument> given{reads(weights_), writes(gradient_), batch};
          if (code_.has_kernels())
            ask(regroup::launch{code_.kernels()["toy_gradient"], rank, 1, toy::batch_size, given},
                order);
          else
            ask(task{code_.tasks()["toy_gradient"], rank, given}, order);
        },
        [this](learn order) { ask(axpy{-learning_rate, gradient_, weights_}, order); },
    };
  }

private:
  /// Answers the current message with `order` once the world has done as asked.
  template <class Request, class Order>
  void ask(Request request, Order order) {
    auto promise = make_response_promise();
    request.options.replayable = true;
    compat::request(this, world_, std::move(request))
        .then([=](const Request::reply&) mutable { promise.deliver(order); },
              [=](const caf::error& problem) mutable { promise.deliver(problem); });
  }

  world_actor world_;
  code::own_code code_;
  any_buffer weights_;
  any_buffer gradient_;
};

struct plan {
  world_actor world;
  code::own_code code;
  buffer_list weights;
  buffer_list gradients;
  int steps;
  bool disturbed;
  testing::harness* faults;
  device_actor victim;
  std::shared_ptr<std::promise<result<training_outcome>>> outcome;
};

/// Keeps the trainers in step, averages their gradients, and causes and records the faults.
class coach final : public caf::event_based_actor {
public:
  coach(caf::actor_config& cfg, plan todo) : event_based_actor{cfg}, plan_{std::move(todo)} {}

  caf::behavior make_behavior() override {
    for (std::size_t i = 0; i < plan_.weights.size(); ++i)
      trainers_.push_back(
          system().spawn<trainer>(plan_.world, plan_.code, plan_.weights[i], plan_.gradients[i]));
    ask<device_status>(plan_.victim, regroup::watch{address()}, [this](const device_status& now) {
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
  void ask(const Handle& whom, Request request, Next next) {
    compat::request(this, whom, std::move(request))
        .then([next](const Reply& reply) { next(reply); },
              [this](const caf::error& problem) { finish(failure_of(problem)); });
  }

  /// Sends `order` to every trainer, and calls `next` when all have answered.
  template <class Order, class Next>
  void ask_trainers(const Order& order, Next next) {
    unanswered_ = trainers_.size();
    for (const auto& one : trainers_) {
      ask<Order>(one, order, [this, next](const Order&) {
        if (--unanswered_ == 0)
          next();
      });
    }
  }

  void begin_step() {
    if (step_ == plan_.steps)
      finish(outcome_);
    else if (plan_.disturbed && plan_.faults == nullptr && plan_.code.has_kernels() &&
             step_ == plan_.steps * 3 / 4)
      launch_bad_kernel();
    else
      compute_gradients();
  }

  void compute_gradients() {
    ask_trainers(compute{step_}, [this] { average(); });
  }

  /// Its output is lost with it, and the next gradient overwrites that.
  void launch_bad_kernel() {
    constexpr std::uint64_t far_away = std::uint64_t{1} << 40U;
    const auto& target = plan_.gradients[static_cast<std::size_t>(victim_.rank)];
    note("kernel", fmt::format("a kernel on rank {} writes far past its buffer", victim_.rank));
    compat::request(
        this, plan_.world,
        regroup::launch{
            plan_.code.kernels()["poke"], victim_.rank, 1, 1, {writes(target), far_away}})
        .then(
            [this](regroup::done) {
              finish(failure{errc::unsupported, victim_.rank, "the bad kernel did not fault"});
            },
            [this](const caf::error& problem) {
              const auto why = failure_of(problem);
              if (why.code != errc::faulted) {
                finish(why);
                return;
              }
              note("blame", fmt::format("that launch alone fails, as {}, and loses its output",
                                        name_of(why.code)));
              compute_gradients();
            });
  }

  void average() {
    const bool due = plan_.disturbed && step_ == plan_.steps / 2;
    if (due && plan_.faults != nullptr) {
      note("kill", fmt::format("rank {}'s worker is made to end in step {}'s all-reduce",
                               victim_.rank, step_));
      plan_.faults->inject({testing::fault_kind::kill, victim_.rank, testing::point::in_flight});
    }
    const bool sabotage = due && plan_.faults == nullptr && victim_.pid != 0;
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

toy_weights initial_weights() {
  toy_weights weights(toy::parameters);
  for (std::size_t i = 0; i < weights.size(); ++i)
    weights[i] = 0.3F * toy::noise(i);
  return weights;
}

float loss_of(const toy_weights& weights) {
  float sum = 0;
  for (std::uint32_t i = 0; i < toy::batch_size; ++i)
    sum += std::pow(toy::error(weights.data(), toy::sample_of(0, i)), 2.0F);
  return sum / toy::batch_size;
}

training_outcome train(running_world& world, const code::own_code& code, int steps, bool disturbed,
                       testing::harness* faults) {
  const auto& front = world.actor_client();
  const auto ranks = static_cast<rank_id>(front.call(status{}).devices.size());
  // On the direct engine, the first worker does all of so small an all-reduce.
  const rank_id victim = world.engine() == engine_kind::direct ? 0 : ranks - 1;
  buffer_list weights;
  buffer_list gradients;
  for (rank_id rank = 0; rank < ranks; ++rank) {
    weights.push_back(front.call(allocate{rank, dtype::f32, toy::parameters}));
    gradients.push_back(front.call(allocate{rank, dtype::f32, toy::parameters}));
    front.call(upload{weights.back(), initial_weights()});
  }
  const auto promise = std::make_shared<std::promise<result<training_outcome>>>();
  const auto running =
      world.system().spawn<coach>(plan{front.world(), code, weights, gradients, steps, disturbed,
                                       faults, front.call(get_device{victim}), promise});
  auto outcome = promise->get_future().get().value();
  for (const auto& replica : weights)
    outcome.models.push_back(front.call(download{replica}).to_vector<float>());
  return outcome;
}

} // namespace regroup::cli
