#include "actors/supervision.hpp"

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>

namespace regroup::actors {
namespace {

/// Owns one worker, and passes the changes of its life on to its device.
class context final : public caf::event_based_actor {
public:
  context(caf::actor_config& cfg, caf::actor_addr device,
          std::shared_ptr<runtime::worker_host> host, runtime::worker_spec spec,
          std::uint64_t number)
      : event_based_actor{cfg}, device_{std::move(device)}, host_{std::move(host)},
        spec_{std::move(spec)}, number_{number} {}

  const char* name() const override { return "regroup.context"; }

  caf::behavior make_behavior() override {
    spec_.on_ready = [self = address()] { notify<caf::actor>(self, child_ready{}); };
    spec_.on_lost = [self = address()](const runtime::exit_cause& end) {
      notify<caf::actor>(self, child_lost{.end = end});
    };
    spec_.on_exit = [self = address()](const runtime::exit_cause& end) {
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
  std::shared_ptr<runtime::worker_host> host_;
  runtime::worker_spec spec_;
  std::uint64_t number_;
  process_ptr process_;
};

/// Owns the wait for a world's last worker. It takes no thread until it is woken. If it then gets
/// none, it waits on the scheduler's.
class reaper final : public caf::event_based_actor {
public:
  reaper(caf::actor_config& cfg, std::function<void()> wait)
      : event_based_actor{cfg}, wait_{std::move(wait)} {}

  const char* name() const override { return "regroup.reaper"; }

  caf::behavior make_behavior() override {
    return {[this](wake_up) { wait_ ? begin() : quit(); }};
  }

  void on_exit() override {
    if (thread_.joinable())
      thread_.join();
    self_ = nullptr;
  }

private:
  void begin() {
    self_ = caf::actor_cast<caf::actor>(this);
    const auto wait = std::make_shared<std::function<void()>>(std::exchange(wait_, {}));
    const auto job = [this, wait] {
      std::exchange(*wait, {})();
      compat::post(self_, wake_up{});
    };
    try {
      thread_ = runtime::start_quietly("regroup-reaper", job);
    } catch (const std::system_error&) {
      job();
    }
  }

  std::function<void()> wait_;
  /// Keeps it alive while it waits.
  caf::actor self_;
  std::thread thread_;
};

} // namespace

caf::actor spawn_context(caf::actor_system& system, const caf::actor_addr& device,
                         std::shared_ptr<runtime::worker_host> host, runtime::worker_spec spec,
                         std::uint64_t number) {
  return system.spawn<context>(device, std::move(host), std::move(spec), number);
}

caf::actor spawn_reaper(caf::actor_system& system, std::function<void()> wait) {
  return system.spawn<reaper>(std::move(wait));
}

} // namespace regroup::actors
