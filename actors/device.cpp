#include "actors/device_clients.hpp"
#include "runtime/pool/restart_budget.hpp"

#include <regroup/error.hpp>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>

#include <map>
#include <vector>

namespace regroup::actors {
namespace {

using clock = std::chrono::steady_clock;

/// Owns one rank's worker, spares and retired workers, through their context actors, and its
/// restart budget.
class device final : public supervised_device::base {
public:
  device(caf::actor_config& cfg, caf::actor_addr parent, std::shared_ptr<runtime::worker_host> host,
         const regroup::config& settings, device_status last)
      : supervised_device::base{cfg}, parent_{std::move(parent)}, host_{std::move(host)},
        budget_{settings.max_restarts, settings.restart_window},
        revive_after_{settings.revive_after}, status_{std::move(last)},
        clients_{status_.rank, settings.timeout} {}

  const char* name() const override { return "regroup.device"; }

  behavior_type make_behavior() override {
    return {
        [this](const rebuild_context& request) {
          rebuild(make_response_promise(), request.timeout);
          return caf::delegated<device_status>{};
        },
        [this](const revive& request) {
          bring_up(make_response_promise(), request.timeout);
          return caf::delegated<device_status>{};
        },
        [this](const regroup::watch& request) {
          return clients_.watch(request.listener, counted());
        },
        [this](const unwatch& request) {
          clients_.unwatch(request.listener);
          return counted();
        },
        [this](status) { return counted(); },
        [this](const placed& news) {
          spec_ = news.spec;
          status_.state != device_state::down ? start() : revive_later();
        },
        [this](const child_ready& news) { on_ready(news.context, news.process); },
        [this](const child_lost& news) { on_lost(news.context, news.end); },
        [this](const child_ended& news) {
          if (news.context == last_lost_ &&
              std::exchange(status_.last_fault, news.end.cause) != news.end.cause)
            publish();
        },
        [this](start_context) { start(); },
        [this](start_spares) { refill(); },
        [this](promote_spare request) { promote(request.process); },
        [this](revive_itself due) {
          if (due.outage == outages_ && status_.state == device_state::down)
            come_back();
        },
        [this](crash injected) {
          if (injected.which == testing::supervisor::device)
            quit(caf::exit_reason::kill);
          else if (const auto known = children_.find(worker_); known != children_.end())
            caf::anon_send_exit(known->second.context, caf::exit_reason::kill);
        },
        [this](check_deadlines) { clients_.expire(this, "a worker was starting"); },
    };
  }

  void on_exit() override {
    clients_.dismiss(fail_state());
    dismiss_all();
    host_.reset();
  }

private:
  struct child {
    caf::actor context;
    /// Set once it is ready.
    process_ptr process{};
    /// This is its generation once it has retired.
    generation_id retired = 0;
  };

  process_ptr process() const {
    const auto known = children_.find(worker_);
    return known == children_.end() ? nullptr : known->second.process;
  }

  std::uint64_t spawn_child(bool spare) {
    auto spec = spec_;
    spec.setup.spare = spare;
    const auto number = ++contexts_;
    children_[number] = {spawn_context(system(), address(), host_, std::move(spec), number)};
    compat::monitor(this, children_[number].context, &device::on_down);
    return number;
  }

  void on_down(const caf::actor_addr& source, const caf::error& reason) {
    const auto ended = std::ranges::find(
        children_, source, [](const auto& each) { return each.second.context.address(); });
    if (ended != children_.end())
      on_lost(ended->first,
              {"its context actor ended: " + to_string(reason), fault_reason::supervisor_ended});
  }

  /// One that is dead may not have said so yet. One that has retired is as good as dead.
  enum class fitness : std::uint8_t { dead, starting, loading, warm, standby };

  static fitness readiness(const child& spare) {
    if (!spare.process)
      return fitness::starting;
    if (spare.process->state() != runtime::life::running || spare.retired != 0)
      return fitness::dead;
    if (spare.process->standby())
      return fitness::standby;
    return spare.process->warm() ? fitness::warm : fitness::loading;
  }

  /// Takes the spare that is readiest and has had the most time, or else a new worker.
  void start() {
    status_.restarts += contexts_ != 0 ? 1 : 0;
    const auto spare = std::ranges::max_element(
        children_, {}, [](const auto& each) { return readiness(each.second); });
    const bool usable = spare != children_.end() && readiness(spare->second) != fitness::dead;
    worker_ = usable ? spare->first : spawn_child(false);
    if (process())
      take_over();
  }

  void on_ready(std::uint64_t number, const process_ptr& ready) {
    const auto known = children_.find(number);
    if (known == children_.end())
      return;
    known->second.process = ready;
    if (number == worker_)
      take_over();
    else
      publish(ready);
  }

  /// If the rank has lost its worker meanwhile, it takes the spare by itself.
  void promote(std::uint64_t id) {
    const auto spare = std::ranges::find_if(children_, [&](const auto& each) {
      return readiness(each.second) == fitness::standby && each.second.process->id() == id;
    });
    if (status_.state != device_state::up || spare == children_.end() || spare->first == worker_ ||
        process()->state() != runtime::life::running)
      return;
    children_.at(std::exchange(worker_, spare->first)).retired = status_.generation;
    ++status_.restarts;
    take_over(true);
  }

  void take_over(bool retires = false) {
    budget_.worker_started();
    failed_spares_ = 0;
    ++status_.generation;
    change_to(device_state::up, retires);
    refill_later();
  }

  /// `number` is a copy, since it may be a key of `children_`.
  void on_lost(std::uint64_t number, const runtime::exit_cause& end) {
    const auto gone = children_.extract(number);
    if (!gone)
      return;
    const auto retired = gone.mapped().retired;
    if (retired != 0 && end.reason == fault_reason::requested)
      return;
    const bool was_ready = gone.mapped().process != nullptr;
    const bool spare = number != worker_ && retired == 0;
    tell_parent({event{.time = clock::now(),
                       .rank = status_.rank,
                       .generation = was_ready && number == worker_ ? status_.generation : retired,
                       .spare = spare,
                       .reason = end.reason,
                       .cause = end.cause}});
    if (spare) {
      ++failed_spares_;
      publish();
      refill_later();
      return;
    }
    last_lost_ = number;
    status_.last_fault = end.cause;
    retired != 0 ? publish() : replace_worker(end, was_ready);
  }

  void replace_worker(const runtime::exit_cause& end, bool was_ready) {
    worker_ = 0;
    const auto delay = pause_after(end, was_ready);
    down_because_ = end.reason == fault_reason::device_lost
                        ? "the memory of its GPU was lost, as a worker there ended because "
                        : "its restart budget is spent, and its last worker ended because ";
    if (!delay)
      dismiss_all();
    change_to(delay ? device_state::starting : device_state::down);
    if (std::exchange(revived_early_, false) && !delay) {
      come_back();
    } else if (!delay) {
      clients_.fail_waiting(down_failure(status_));
      revive_later();
    } else if (*delay == duration::zero()) {
      start();
    } else {
      compat::post_after(this, *delay, start_context{});
    }
  }

  void revive_later() {
    if (revive_after_ != duration::zero())
      compat::post_after(this, budget_.pause_while_down(clock::now(), revive_after_),
                         revive_itself{++outages_});
  }

  void come_back() {
    budget_.refill();
    change_to(device_state::starting);
    start();
  }

  /// Nothing if the rank goes down.
  std::optional<duration> pause_after(const runtime::exit_cause& end, bool was_ready) {
    if (end.reason == fault_reason::device_lost)
      return std::nullopt;
    if (end.reason == fault_reason::resource_limit)
      return budget_.wait_out_limit(clock::now());
    return end.whom == runtime::blame::worker ? budget_.spend(clock::now(), !was_ready)
                                              : duration::zero();
  }

  /// Making a context holds up other processes' calls to the driver, so a new spare waits until a
  /// recovery is likely over. A spare's death spends no budget, and doubles that wait until the
  /// next worker takes over.
  void refill_later() {
    using namespace std::chrono_literals;
    if (spec_.spares == 0 || std::exchange(refilling_, true))
      return;
    const auto pause = spec_.setup.backend == backend_kind::cuda ? 400ms : 50ms;
    compat::post_after(this, pause * (1 << std::min(failed_spares_, 7)), start_spares{});
  }

  void refill() {
    refilling_ = false;
    const auto serves = [](const auto& each) { return each.second.retired == 0; };
    while (status_.state == device_state::up &&
           std::ranges::count_if(children_, serves) <= spec_.spares)
      spawn_child(true);
  }

  void dismiss_all() {
    for (const auto& [number, each] : std::exchange(children_, {}))
      caf::anon_send_exit(each.context, caf::exit_reason::user_shutdown);
  }

  /// The status, with the spares as they are now.
  const device_status& counted() {
    status_.spares = static_cast<int>(std::ranges::count_if(children_, [&](const auto& each) {
      return each.first != worker_ && readiness(each.second) >= fitness::warm &&
             each.second.process->warm();
    }));
    return status_;
  }

  void tell_parent(rank_news news) const { notify<caf::actor>(parent_, std::move(news)); }

  void publish(process_ptr new_spare = {}) {
    tell_parent({device_changed{counted(), std::move(new_spare)}});
  }

  /// The world hears first, so that a client which reacts to the news finds the world up to date.
  void change_to(device_state state, bool retires = false) {
    status_.state = state;
    status_.down_cause = state == device_state::down ? down_because_ + status_.last_fault : "";
    const auto worker = process();
    status_.pid = worker ? worker->pid() : 0;
    tell_parent({device_context_changed{counted(), worker, retires}});
    clients_.announce(status_);
  }

  void rebuild(caf::response_promise promise, std::optional<duration> timeout) {
    if (status_.state == device_state::down)
      promise.deliver(make_error(down_failure(status_)));
    else if (clients_.await_worker(this, std::move(promise), timeout) && process())
      process()->kill(
          {"rebuild_context asked for another", fault_reason::requested, runtime::blame::nobody});
  }

  /// The world may tell a client of a lost GPU before this actor has heard of its worker's end.
  void bring_up(caf::response_promise promise, std::optional<duration> timeout) {
    const bool up = status_.state == device_state::up;
    if (up && process()->state() == runtime::life::running) {
      promise.deliver(counted());
    } else if (clients_.await_worker(this, std::move(promise), timeout)) {
      revived_early_ |= up;
      if (status_.state == device_state::down)
        come_back();
    }
  }

  caf::actor_addr parent_;
  std::shared_ptr<runtime::worker_host> host_;
  runtime::restart_budget budget_;
  duration revive_after_;
  std::uint64_t outages_ = 0;
  runtime::worker_spec spec_;
  device_status status_;

  /// The workers and the spares, by their numbers. The last words of any other are ignored.
  std::map<std::uint64_t, child> children_;
  std::uint64_t contexts_ = 0;
  /// The number of the rank's worker, or 0, and of the last one that it has lost.
  std::uint64_t worker_ = 0;
  std::uint64_t last_lost_ = 0;
  const char* down_because_ = "";
  /// A `revive` has come for a worker that is dead, and has not been reported yet.
  bool revived_early_ = false;
  bool refilling_ = false;
  int failed_spares_ = 0;
  device_clients clients_;
};

} // namespace

supervised_device spawn_device(caf::actor_system& system, const caf::actor_addr& parent,
                               std::shared_ptr<runtime::worker_host> host, const config& settings,
                               device_status last) {
  return system.spawn<device>(parent, std::move(host), settings, std::move(last));
}

} // namespace regroup::actors
