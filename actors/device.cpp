#include "actors/restart_budget.hpp"
#include "actors/supervision.hpp"

#include <regroup/error.hpp>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <fmt/core.h>

#include <map>
#include <vector>

namespace regroup::actors {
namespace {

using clock = std::chrono::steady_clock;

/// The most listeners, and the most requests that wait for a worker.
constexpr std::size_t most_clients = 4096;

class device final : public supervised_device::base {
public:
  device(caf::actor_config& cfg, caf::actor_addr world, std::shared_ptr<runtime::machine> host,
         const regroup::config& settings, device_status last)
      : supervised_device::base{cfg}, world_{std::move(world)}, host_{std::move(host)},
        settings_{settings}, budget_{settings.max_restarts, settings.restart_window},
        status_{std::move(last)} {}

  const char* name() const override { return "regroup.device"; }

  behavior_type make_behavior() override {
    compat::on_down(this, [this](const caf::actor_addr& source, const caf::error& reason) {
      if (context_ && source == context_.address())
        on_worker_ended({"its context actor ended: " + to_string(reason)});
    });
    return {
        [this](const rebuild_context& request) {
          rebuild(make_response_promise(), request.timeout);
          return caf::delegated<device_status>{};
        },
        [this](const revive& request) {
          bring_up(make_response_promise(), request.timeout);
          return caf::delegated<device_status>{};
        },
        [this](const watch& request) { return add_listener(request.listener); },
        [this](const unwatch& request) {
          std::erase(listeners_, request.listener);
          return status_;
        },
        [this](status) { return status_; },
        [this](const placed& news) {
          spec_ = news.spec;
          start();
        },
        [this](const child_ready& news) {
          if (context_ && news.context == contexts_)
            on_worker_ready(news.process);
        },
        [this](const child_ended& news) {
          if (context_ && news.context == contexts_)
            on_worker_ended(news.end);
        },
        [this](start_context) { start(); },
        [this](check_deadlines) { expire(); },
    };
  }

  void on_exit() override {
    fail_waiting({errc::world_stopped, status_.rank, "the device actor has ended"});
    if (context_)
      caf::anon_send_exit(std::exchange(context_, {}), caf::exit_reason::user_shutdown);
    process_.reset();
    host_.reset();
  }

private:
  void start() {
    status_.restarts += contexts_ != 0 ? 1 : 0;
    context_ = spawn_context(system(), address(), host_, spec_, ++contexts_);
    monitor(context_);
  }

  void on_worker_ready(process_ptr process) {
    budget_.worker_started();
    process_ = std::move(process);
    ++status_.generation;
    change_to(device_state::up);
    for (auto& [deadline, promise] : std::exchange(waiting_, {}))
      promise.deliver(status_);
  }

  void on_worker_ended(const runtime::epitaph& end) {
    const bool start_failed = process_ == nullptr;
    context_ = nullptr;
    process_.reset();
    status_.last_fault = end.cause;
    const auto delay = end.whom == runtime::blame::nobody
                           ? duration::zero()
                           : budget_.spend(clock::now(), start_failed);
    change_to(delay ? device_state::starting : device_state::down);
    if (!delay)
      fail_waiting(down_failure(status_));
    else if (*delay == duration::zero())
      start();
    else
      compat::post_after(this, *delay, start_context{});
  }

  /// The world hears first, so that a client which reacts to the news finds the world up to date.
  void change_to(device_state state) {
    status_.state = state;
    status_.pid = process_ ? process_->pid() : 0;
    notify<supervising_world>(world_, device_context_changed{status_, process_});
    for (const auto& listener : listeners_)
      notify<caf::actor>(listener, status_);
  }

  void rebuild(caf::response_promise promise, std::optional<duration> timeout) {
    if (status_.state == device_state::down)
      promise.deliver(make_error(down_failure(status_)));
    else if (await_worker(std::move(promise), timeout) && process_)
      process_->kill("rebuild_context asked for another", runtime::blame::nobody);
  }

  void bring_up(caf::response_promise promise, std::optional<duration> timeout) {
    if (status_.state == device_state::up) {
      promise.deliver(status_);
    } else if (await_worker(std::move(promise), timeout) && status_.state == device_state::down) {
      budget_.refill();
      change_to(device_state::starting);
      start();
    }
  }

  /// Returns whether the request was accepted.
  bool await_worker(caf::response_promise promise, std::optional<duration> timeout) {
    const auto limit = timeout.value_or(settings_.timeout);
    if (waiting_.size() >= most_clients) {
      promise.deliver(make_error({errc::overloaded, status_.rank,
                                  fmt::format("{} requests wait for this rank", most_clients)}));
      return false;
    }
    if (limit <= duration::zero()) {
      promise.deliver(make_error({errc::deadline_exceeded, status_.rank,
                                  "the deadline passed before the request arrived"}));
      return false;
    }
    waiting_.emplace(runtime::later(clock::now(), limit), std::move(promise));
    arm_timer();
    return true;
  }

  void arm_timer() {
    if (!waiting_.empty())
      timer_.ring_by(this, waiting_.begin()->first);
  }

  void expire() {
    while (!waiting_.empty() && waiting_.begin()->first <= clock::now()) {
      waiting_.begin()->second.deliver(
          make_error({errc::deadline_exceeded, status_.rank,
                      "the deadline passed while a worker was starting", effect::committed}));
      waiting_.erase(waiting_.begin());
    }
    arm_timer();
  }

  void fail_waiting(const failure& why) {
    for (auto& [deadline, promise] : std::exchange(waiting_, {}))
      promise.deliver(make_error(why));
  }

  caf::result<device_status> add_listener(const caf::actor_addr& listener) {
    if (!listener)
      return make_error({errc::invalid_argument, status_.rank, "listener is an empty address"});
    std::erase_if(listeners_, [&](const caf::actor_addr& known) {
      return known == listener || !caf::actor_cast<caf::strong_actor_ptr>(known);
    });
    if (listeners_.size() >= most_clients)
      return make_error({errc::overloaded, status_.rank,
                         fmt::format("{} listeners watch this rank", most_clients)});
    listeners_.push_back(listener);
    return status_;
  }

  caf::actor_addr world_;
  std::shared_ptr<runtime::machine> host_;
  regroup::config settings_;
  restart_budget budget_;
  runtime::worker_spec spec_;
  device_status status_;

  caf::actor context_;
  /// Numbers the current context, so that the last words of an earlier one are ignored.
  std::uint64_t contexts_ = 0;
  /// Set while the rank is up.
  process_ptr process_;

  std::vector<caf::actor_addr> listeners_;
  /// Requests that the next ready worker answers, by deadline.
  std::multimap<time_point, caf::response_promise> waiting_;
  deadline_timer timer_;
};

} // namespace

supervised_device spawn_device(caf::actor_system& system, const caf::actor_addr& world,
                               std::shared_ptr<runtime::machine> host, const config& settings,
                               device_status last) {
  return system.spawn<device>(world, std::move(host), settings, std::move(last));
}

} // namespace regroup::actors
