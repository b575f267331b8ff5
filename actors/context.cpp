#include "actors/supervision.hpp"

#include <caf/actor_system.hpp>
#include <caf/blocking_actor.hpp>
#include <caf/event_based_actor.hpp>

namespace regroup::actors {
namespace {

class context final : public caf::event_based_actor {
public:
  context(caf::actor_config& cfg, caf::actor_addr device, std::shared_ptr<runtime::machine> host,
          runtime::worker_spec spec, std::uint64_t number)
      : event_based_actor{cfg}, device_{std::move(device)}, host_{std::move(host)},
        spec_{std::move(spec)}, number_{number} {}

  const char* name() const override { return "regroup.context"; }

  caf::behavior make_behavior() override {
    spec_.on_ready = [self = address()] { notify<caf::actor>(self, child_ready{}); };
    spec_.on_lost = [self = address()](const runtime::epitaph& end) {
      notify<caf::actor>(self, child_lost{.end = end});
    };
    spec_.on_exit = [self = address()](const runtime::epitaph& end) {
      notify<caf::actor>(self, child_ended{.end = end});
    };
    process_ = host_->spawn(std::move(spec_));
    return {
        [this](const child_ready&) {
          notify<supervised_device>(device_, child_ready{number_, process_});
        },
        [this](const child_lost& news) {
          notify<supervised_device>(device_, child_lost{number_, news.end});
        },
        [this](const child_ended& news) {
          notify<supervised_device>(device_, child_ended{number_, news.end});
          quit();
        },
    };
  }

  void on_exit() override {
    if (const auto process = std::move(process_))
      process->kill(
          {"its context actor ended", fault_reason::supervisor_ended, runtime::blame::nobody});
    host_.reset();
  }

private:
  caf::actor_addr device_;
  std::shared_ptr<runtime::machine> host_;
  runtime::worker_spec spec_;
  std::uint64_t number_;
  process_ptr process_;
};

class reaper final : public caf::blocking_actor {
public:
  reaper(caf::actor_config& cfg, std::function<void()> wait)
      : blocking_actor{cfg}, wait_{std::move(wait)} {}

  const char* name() const override { return "regroup.reaper"; }

  void act() override { std::exchange(wait_, {})(); }

private:
  std::function<void()> wait_;
};

// Takes no thread until it is woken. `wait` is an argument, not a capture, since CAF 0.17
// dereferences a null pointer when it starts a function that has no arguments.
caf::behavior idle_reaper(caf::event_based_actor* self, std::function<void()> wait) {
  return {[self, kept = std::move(wait)](wake_up) {
    self->system().spawn<reaper>(kept);
    self->quit();
  }};
}

} // namespace

caf::actor spawn_context(caf::actor_system& system, const caf::actor_addr& device,
                         std::shared_ptr<runtime::machine> host, runtime::worker_spec spec,
                         std::uint64_t number) {
  return system.spawn<context>(device, std::move(host), std::move(spec), number);
}

caf::actor spawn_reaper(caf::actor_system& system, std::function<void()> wait) {
  return system.spawn(idle_reaper, std::move(wait));
}

} // namespace regroup::actors
