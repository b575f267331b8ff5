// The world actor: a shell that gives the ledger a mailbox, a clock and supervised workers.

#include "actors/barrier.hpp"
#include "actors/crew.hpp"
#include "actors/front_desk.hpp"
#include "actors/newsroom.hpp"
#include "actors/pacer.hpp"
#include "actors/supervision.hpp"
#include "runtime/base/names.hpp"
#include "runtime/placement.hpp"

#include <regroup/error.hpp>
#include <regroup/world.hpp>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>

namespace regroup::actors {
namespace {

using runtime::never;

/// Messages, polls included, that the world handles before others get its scheduler thread.
constexpr std::size_t longest_run = 32;

class world final : public supervising_world::base {
  /// The handler of a request that goes into the ledger.
  template <class Request>
  auto to_desk() {
    return [this](const Request& request) {
      if (desk_)
        turn([&] { desk_->submit(request, make_response_promise()); });
      else
        refuse(request);
      return caf::delegated<typename Request::reply>{};
    };
  }

  /// Going through the world puts a wait behind all that its sender has asked for before.
  template <class Request>
  auto to_barriers() {
    return [this](const Request& request) {
      if (desk_)
        compat::pass_on(this, barriers_, request);
      else
        refuse(request);
      return caf::delegated<regroup::done>{};
    };
  }

public:
  world(caf::actor_config& cfg, regroup::config settings)
      : supervising_world::base{cfg}, settings_{std::move(settings)} {}

  const char* name() const override { return "regroup.world"; }

  behavior_type make_behavior() override {
    start();
    compat::on_down(this, [this](const caf::actor_addr& source, const caf::error& reason) {
      if (barriers_ && source == barriers_.address())
        start_barriers();
      else
        replace_device(source, reason);
    });
    // CAF tries these in turn and compares the names of their types, so the most frequent are
    // first.
    return {
        [this](poll_again) { turn([this] { polling_ = false; }); },
        to_desk<all_reduce>(),
        to_desk<regroup::launch>(),
        to_desk<run_sequence>(),
        to_desk<task>(),
        to_desk<regroup::group>(),
        to_desk<allocate>(),
        to_desk<allocate_host>(),
        to_desk<copy>(),
        to_desk<await_buffer>(),
        to_desk<upload>(),
        to_desk<download>(),

        to_desk<reduce>(),
        to_desk<reduce_scatter>(),
        to_desk<broadcast>(),
        to_desk<all_gather>(),
        to_desk<gather>(),
        to_desk<scatter>(),
        to_desk<all_to_all>(),
        to_desk<all_to_all_v>(),
        to_desk<send_recv>(),

        to_desk<fill>(),
        to_desk<cast>(),
        to_desk<scale>(),
        to_desk<axpy>(),
        to_desk<load_module>(),
        to_desk<compile_module>(),
        to_desk<load_library>(),

        to_desk<regroup::join>(),
        to_desk<create_team>(),
        to_desk<destroy_team>(),
        to_desk<cancel>(),
        to_desk<capabilities>(),
        to_desk<await_ready>(),
        to_desk<flush_ranks>(),
        to_barriers<create_barrier>(),
        to_barriers<wait_at_barrier>(),
        to_barriers<destroy_barrier>(),
        [this](status) { return describe(); },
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
          turn([&] { follow(crew_, news, desk_->dispatcher()); });
        },
        [this](const event& fault) { turn([&] { news_.publish(fault); }); },
        [this](const machine_inspected& news) { turn([&] { place(news.found); }); },
        [this](wake_up) {
          turn([this] {
            desk_->dispatcher().tend_spares();
            if (settings_.faults)
              serve_faults(*settings_.faults, crew_, *desk_);
          });
        },
    };
  }

  resume_result resume(caf::execution_unit* context, std::size_t most_messages) override {
    // A poll may copy megabytes for a transfer.
    const bool copying = desk_ && desk_->ledger().staged_bytes() != 0;
    return supervising_world::base::resume(context,
                                           copying ? 1 : std::min(most_messages, longest_run));
  }

  /// However the world ends, every promise is answered and every worker reaped.
  void on_exit() override {
    const failure stopped{errc::world_stopped, no_rank, "the world was made to end"};
    halt(stopped);
    for (auto& promise : std::exchange(shutdowns_, {}))
      promise.deliver(make_error(stopped));
    if (host_)
      spawn_reaper(system(), std::move(host_));
  }

private:
  template <class Request>
  void refuse(const Request& request) {
    if constexpr (requires { request.options; })
      request.options.chain.break_with(halted_by_);
    make_response_promise().deliver(make_error(halted_by_));
  }

  void start() {
    if (const auto problem = runtime::check_startable(settings_)) {
      halt(*problem);
      return;
    }
    try {
      host_ = std::make_shared<runtime::machine>(
          settings_, [self = address()] { notify<supervising_world>(self, wake_up{}); });
    } catch (const std::system_error& error) {
      halt({errc::start_failed, no_rank, error.what()});
      return;
    }
    desk_ = std::make_unique<front_desk>(settings_);
    desk_->releases().wake_with(host_->bell());
    for (rank_id rank = 0; rank < settings_.ranks; ++rank)
      crew_.push_back({make_device({.rank = rank}), {.rank = rank}});
    start_barriers();
    if (!runtime::needs_probe(settings_)) {
      place(machine_info{});
      return;
    }
    runtime::probe(*host_, settings_, [self = address()](runtime::probe_result found) {
      notify<supervising_world>(self, machine_inspected{std::move(found)});
    });
  }

  void place(const runtime::probe_result& found) {
    if (const auto* problem = std::get_if<failure>(&found)) {
      halt(*problem);
      return;
    }
    const auto& machine = std::get<machine_info>(found);
    const auto outcome = runtime::place_ranks(settings_, machine);
    if (const auto* problem = std::get_if<failure>(&outcome)) {
      halt(*problem);
      return;
    }
    placement_ = std::get<placement>(outcome);
    desk_->ledger().know_hardware(placement_, runtime::unsupported_reductions(placement_, machine));
    for (rank_id rank = 0; rank < settings_.ranks; ++rank)
      start_device(rank);
  }

  void start_barriers() {
    barriers_ = spawn_barriers(system(), address(), settings_, barrier_definitions_);
    monitor(barriers_);
    for (const auto& member : crew_)
      compat::post(barriers_, member.status);
  }

  supervised_device make_device(const device_status& last) {
    auto device = spawn_device(system(), address(), host_, settings_, last);
    monitor(device);
    return device;
  }

  void start_device(rank_id rank) {
    compat::post(crew_[static_cast<std::size_t>(rank)].device,
                 placed{runtime::spec_for(settings_, placement_, rank)});
  }

  /// A device actor ends only if it crashes or is sent an exit. Its worker goes with it, and the
  /// rank's memory does not.
  void replace_device(const caf::actor_addr& ended, const caf::error& reason) {
    const auto member =
        std::ranges::find(crew_, ended, [](const auto& m) { return m.device.address(); });
    if (member == crew_.end())
      return;
    auto last = member->status;
    last.state = device_state::starting;
    last.pid = last.spares = 0;
    last.last_fault = "its device actor ended: " + to_string(reason);
    member->device = make_device(last);
    if (placement_.backend != backend_kind::automatic)
      start_device(last.rank);
    turn([&] {
      news_.publish({.time = std::chrono::steady_clock::now(),
                     .rank = last.rank,
                     .generation = last.generation,
                     .reason = fault_reason::supervisor_ended,
                     .cause = last.last_fault});
      follow_device({last, nullptr});
    });
  }

  void follow_device(const device_context_changed& news) {
    news_.compare(crew_[static_cast<std::size_t>(news.status.rank)].status, news.status);
    compat::post(barriers_, news.status);
    follow(crew_, news, desk_->dispatcher());
  }

  /// Every message that concerns the ledger is handled in here, between catching up and polling.
  template <class F>
  void turn(F handle) {
    const auto now = desk_ ? desk_->catch_up() : std::chrono::steady_clock::now();
    if (desk_)
      handle();
    if (desk_)
      poll(now);
    if (desk_ && !desk_->news().empty())
      std::ranges::for_each(std::exchange(desk_->news(), {}), [&](auto& e) { news_.publish(e); });
    if (!shutdowns_.empty())
      continue_shutdown(now);
    set_alarm(now);
  }

  /// A poll that is in the mailbox already will send the requests before it together.
  void poll(time_point now) {
    if (!polling_ && pacer_.poll(desk_->dispatcher(), placement_.backend, now)) {
      polling_ = true;
      compat::post(caf::actor_cast<supervising_world>(this), poll_again{});
    }
  }

  /// A delayed message would keep the world alive after its last handle, so the machine keeps time.
  void set_alarm(time_point now) {
    const auto when = std::min(desk_ ? desk_->dispatcher().next_wakeup() : never, shutdown_due_);
    if (alarm_ <= now)
      alarm_ = never;
    if (when < alarm_ && host_)
      host_->wake_at(alarm_ = when);
  }

  void begin_shutdown(duration grace, caf::response_promise promise) {
    shutdowns_.push_back(std::move(promise));
    turn([&] {
      desk_->ledger().close({errc::world_stopped, no_rank, "the world is shutting down"});
      if (settings_.faults)
        strike_at_shutdown(*settings_.faults, crew_);
      shutdown_due_ =
          std::min(shutdown_due_, runtime::later(std::chrono::steady_clock::now(), grace));
    });
  }

  /// First the open requests get their grace, and then the workers the default timeout to be
  /// reaped.
  void continue_shutdown(time_point now) {
    if (desk_ && desk_->ledger().unanswered() != 0 && now < shutdown_due_)
      return;
    if (desk_ || shutdown_due_ == never) {
      halt({errc::world_stopped, no_rank, "the world was shut down"});
      shutdown_due_ = runtime::later(now, settings_.timeout);
    }
    const bool reaped = !host_ || host_->stopped();
    if (!reaped && now < shutdown_due_)
      return;
    for (auto& promise : std::exchange(shutdowns_, {})) {
      if (reaped)
        promise.deliver(regroup::done{.attempts = 1});
      else
        promise.deliver(make_error({errc::deadline_exceeded, no_rank,
                                    "a worker that was killed has not exited", effect::committed}));
    }
    quit();
  }

  /// Fails all that is open, and lets go of the devices, their workers and all memory.
  void halt(const failure& why) {
    if (!halted_by_.cause.empty())
      return;
    halted_by_ = why;
    if (const auto desk = std::move(desk_))
      desk->halt(why);
    for (const auto& member : std::exchange(crew_, {}))
      caf::anon_send_exit(member.device, caf::exit_reason::user_shutdown);
    if (barriers_)
      caf::anon_send_exit(std::exchange(barriers_, {}), caf::exit_reason::user_shutdown);
    news_.close();
    if (host_)
      host_->stop();
  }

  caf::result<device_actor> find_device(rank_id rank) const {
    if (!desk_)
      return make_error(halted_by_);
    if (auto wrong = runtime::check_rank_list({&rank, 1}, settings_.ranks))
      return make_error(std::move(*wrong));
    return device_actor{crew_[static_cast<std::size_t>(rank)].device};
  }

  world_status describe() {
    turn([] {});
    auto report = desk_ ? desk_->describe() : world_status{.state = world_state::stopping};
    report.placement = placement_;
    for (const auto& member : crew_)
      report.devices.push_back(member.status);
    if (halted_by_.code == errc::start_failed) {
      report.state = world_state::failed;
      report.problem = halted_by_;
    } else if (!shutdowns_.empty()) {
      report.state = world_state::stopping;
    }
    return report;
  }

  regroup::config settings_;
  placement placement_;
  std::shared_ptr<runtime::machine> host_;
  /// Null once the world has halted.
  std::unique_ptr<front_desk> desk_;
  failure halted_by_;
  crew crew_;
  newsroom news_{system(), settings_.flight_file, [this] {
                   return desk_ ? desk_->ledger().recent_requests() : std::vector<request_record>{};
                 }};
  barrier_actor barriers_;
  std::shared_ptr<barrier_definitions> barrier_definitions_ =
      std::make_shared<barrier_definitions>();

  bool polling_ = false;
  pacer pacer_;
  time_point alarm_ = never;

  std::vector<caf::response_promise> shutdowns_;
  time_point shutdown_due_ = never;
};

} // namespace
} // namespace regroup::actors

regroup::world_actor regroup::spawn_world(caf::actor_system& system, config settings) {
  return system.spawn<actors::world>(std::move(settings));
}
