#include "actors/device_clients.hpp"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>

namespace regroup::actors {
namespace {

using remote::device_command;

/// Owns the watchers and waiters of a device actor that is on a node. Its address stays while
/// incarnations come and go, and it answers for them by its deadlines, whatever becomes of the
/// network.
class device_proxy final : public proxy_actor::base {
public:
  device_proxy(caf::actor_config& cfg, caf::actor_addr world, duration timeout, device_status last)
      : proxy_actor::base{cfg}, world_{std::move(world)}, last_{std::move(last)},
        clients_{last_.rank, timeout} {}

  const char* name() const override { return "regroup.device_proxy"; }

  behavior_type make_behavior() override {
    return {
        [this](const rebuild_context& request) {
          if (state() == device_state::down)
            make_response_promise().deliver(make_error(down_failure(last_)));
          else if (clients_.await_worker(this, make_response_promise(), request.timeout) &&
                   state() == device_state::up)
            pass_on(device_command::kind::rebuild);
          return caf::delegated<device_status>{};
        },
        [this](const revive& request) {
          // A rank that is up here may be down on its node, which therefore hears of this too.
          const bool up = state() == device_state::up;
          if (up)
            make_response_promise().deliver(last_);
          if (up || clients_.await_worker(this, make_response_promise(), request.timeout))
            pass_on(device_command::kind::revive);
          return caf::delegated<device_status>{};
        },
        [this](const regroup::watch& request) { return clients_.watch(request.listener, last_); },
        [this](const unwatch& request) {
          clients_.unwatch(request.listener);
          return last_;
        },
        [this](status) { return last_; },
        [this](const device_status& news) { follow(news); },
        [this](crash injected) {
          pass_on(injected.which == testing::supervisor::device
                      ? device_command::kind::crash_device
                      : device_command::kind::crash_context);
        },
        [this](check_deadlines) {
          clients_.expire(this, state() == device_state::down ? "its node was away"
                                                              : "a worker was starting");
        },
    };
  }

  void on_exit() override { clients_.dismiss(fail_state()); }

private:
  device_state state() const { return last_.state; }

  void pass_on(device_command::kind what) const {
    notify<supervising_world>(world_, rank_news{device_command{last_.rank, what}});
  }

  void follow(const device_status& news) {
    const auto before = std::exchange(last_, news);
    if (before.state == state() && before.generation == news.generation)
      return;
    clients_.announce(news);
    if (state() == device_state::down)
      clients_.fail_waiting(down_failure(last_));
  }

  caf::actor_addr world_;
  device_status last_;
  device_clients clients_;
};

} // namespace

proxy_actor spawn_device_proxy(caf::actor_system& system, const caf::actor_addr& world,
                               duration timeout, device_status last) {
  return system.spawn<device_proxy>(world, timeout, std::move(last));
}

} // namespace regroup::actors
