#include "actors/remote/session.hpp"

#include "actors/rank_supervisor.hpp"
#include "actors/remote/network.hpp"
#include "runtime/base/limits.hpp"
#include "runtime/base/names.hpp"
#include "runtime/base/overloaded.hpp"
#include "runtime/pool/injector.hpp"
#include "runtime/pool/pacer.hpp"
#include "runtime/pool/placement.hpp"
#include "runtime/pool/remote/fault_mirror.hpp"
#include "runtime/pool/worker_needs.hpp"

#include <fmt/core.h>

#include <cstdlib>

namespace regroup::remote {
namespace {

using namespace actors;

/// Owns a node's workers for one world, and what it has to tell that world.
class session final : public caf::io::broker {
public:
  session(caf::actor_config& cfg, std::shared_ptr<node_context> node, caf::actor world)
      : broker{cfg}, node_{std::move(node)}, world_{std::move(world)} {}

  const char* name() const override { return "regroup.session"; }

  caf::behavior make_behavior() override {
    compat::monitor(this, world_, &session::on_down);
    compat::send_parts(this, world_, caf::ok_atom{}, caf::actor_cast<caf::actor>(this));
    beat_later();
    return compat::tolerant(
        this, [](const caf::error&) {},
        [this](poll_again) {
          polling_ = false;
          turn([] {});
        },
        [this](caf::put_atom, std::string& batch) {
          silent_beats_ = 0;
          if (!batch.empty())
            turn([&] { read(std::make_shared<const std::string>(std::move(batch))); });
        },
        [this](wake_up) {
          turn([this] {
            if (relay_)
              relay_->workers().look_around();
          });
        },
        [this](check_deadlines) { beat(); },
        [this](const rank_news& news) { turn([&] { take(news); }); },
        [this](const log_record& printed) { turn([&] { out_.add(node_record{printed}); }); },
        [this](caf::close_atom) { end("the world has ended"); });
  }

  void on_exit() override {
    end("the node is stopping");
    host_.reset();
    if (reaper_)
      compat::post(std::exchange(reaper_, {}), wake_up{});
    world_ = nullptr;
  }

private:
  /// Whatever goes wrong in here ends this session, and no other.
  template <class F>
  void turn(F handle) {
    try {
      if (!ending_) {
        handle();
        poll();
      }
    } catch (const std::exception& error) {
      end(runtime::explain(error), true);
    }
    if (ending_ && host_ && host_->stopped())
      quit();
  }

  void poll() {
    const auto now = std::chrono::steady_clock::now();
    // A poll that is in the mailbox already will send what has come before it together.
    if (polling_)
      return;
    if (relay_) {
      auto& workers = relay_->workers();
      // It cannot tell what is in flight. Only a GPU's long spin is worth guessing for.
      const auto busy = [&](duration) {
        return where_.backend == backend_kind::host || (owed_ && out_.empty());
      };
      polling_ = pacer_.poll(workers, where_.backend, now, busy, [] { return true; });
      if (const auto when = workers.next_wakeup(); std::exchange(alarm_, when) != when)
        host_->wake_at(when);
      relay_->send_spare_counts();
    }
    if (polling_)
      compat::post(caf::actor_cast<caf::actor>(this), poll_again{});
    report_strikes();
    if (!out_.empty())
      send_news();
  }

  void send_news() {
    if (relay_)
      relay_->send_gauges();
    owed_ = false;
    out_.flush();
  }

  void report_strikes() {
    if (settings_.faults)
      faults_.send_strikes(settings_.faults->board(), out_);
  }

  void beat_later() { timer_.ring_by(this, std::chrono::steady_clock::now() + beat_time()); }
  duration beat_time() const { return settings_.node_timeout / beats_in_timeout; }

  void beat() {
    if (!timer_.is_due())
      return;
    if (++silent_beats_ > beats_in_timeout)
      end(fmt::format("the world was silent for {:g} s", runtime::seconds(settings_.node_timeout)));
    if (relay_)
      relay_->send_gauges();
    if (!out_.flush())
      compat::post_parts(world_, caf::put_atom{}, std::string{});
    beat_later();
  }

  void read(const std::shared_ptr<const std::string>& batch) {
    owed_ = true;
    batch_reader{*batch}.for_each<world_record>(runtime::overloaded{
        [this](const session_settings& given) { accept(given); },
        [this](const start_ranks& given) { start(given); },
        [this](const device_command& command) { take(rank_news{command}); },
        [this](const fault_posted& posted) {
          if (settings_.faults)
            settings_.faults->board().post(posted.slot, posted.fault, posted.state);
        },
        [&](const pass_piece& given) { started().take(given, batch); },
        [this](const auto& given) { started().take(given); },
    });
  }

  relay& started() {
    if (!relay_)
      throw runtime::link_corrupt{"a record came before the ranks had been started"};
    return *relay_;
  }

  void accept(const session_settings& given) {
    if (host_)
      throw runtime::link_corrupt{"the settings came twice"};
    const auto& own = node_->settings;
    const auto& limits = given.given;
    const regroup::config asked{.ranks = limits.ranks,
                                .start_limit = limits.start_limit,
                                .fence_grace = limits.fence_grace,
                                .stop_grace = limits.stop_grace,
                                .max_restarts = limits.max_restarts,
                                .restart_window = limits.restart_window,
                                .worker_environment = own.worker_environment,
                                .name = given.world,
                                .node_timeout = limits.node_timeout,
                                .revive_after = limits.revive_after};
    if (const auto problem = runtime::check_config(asked))
      throw std::runtime_error{problem->cause};
    settings_ = asked;
    beat_later();
    choose_interface(own.interface.empty() ? given.address : own.interface);
    if (given.with_faults)
      settings_.faults = std::make_shared<testing::injector>();
    if (given.with_log)
      settings_.log = [self = address()](const log_record& r) { notify<caf::actor>(self, r); };
    host_ = std::make_shared<runtime::worker_host>(
        settings_, [self = address()] { notify<caf::actor>(self, wake_up{}); }, node_->source);
    reaper_ = spawn_reaper(system(), [host = host_] { host->join(); });
    note("has come");
    given.inspect ? start_probe(context_of_ranks()) : introduce(machine_info{});
  }

  rank_context context_of_ranks() { return {system(), address(), host_, settings_}; }

  void choose_interface(const std::string& wanted) {
    const auto found = runtime::find_interface(wanted);
    if (!found)
      throw std::runtime_error{
          fmt::format("the node has no interface {} for NCCL and Gloo: start it with --interface",
                      runtime::quote(wanted))};
    interface_ = *found;
  }

  void introduce(const runtime::probe_result& found) {
    if (const auto* problem = std::get_if<failure>(&found))
      throw std::runtime_error{problem->cause};
    out_.add(node_record{
        inspected{std::get<machine_info>(found), interface_.address, runtime::network_identity()}});
  }

  void start(const start_ranks& given) {
    const auto first = given.ranks.empty() ? no_rank : given.ranks.front().rank;
    const auto end = first + std::ssize(given.ranks);
    where_ = given.where;
    const bool fits = where_.backend == backend_kind::host ||
                      (where_.backend == backend_kind::cuda && end <= std::ssize(where_.gpus) &&
                       where_.nodes.size() == where_.gpus.size());
    if (!host_ || relay_ || first < 0 || end > max_ranks || !fits || where_.spares > max_spares)
      throw runtime::link_corrupt{"the ranks cannot be started so"};
    if (const auto lack = runtime::check_resources(settings_, where_, given.ranks.size()))
      throw std::runtime_error{lack->cause};
    const auto count = static_cast<int>(given.ranks.size());
    auto& workers = relay_.emplace(first, count, settings_, node_->libraries, out_).workers();
    workers.know_placement(where_);
    auto ranks = given.ranks;
    for (auto rank = first; auto& last : ranks)
      last.rank = rank++;
    supervisor_ = std::make_unique<rank_supervisor>(
        context_of_ranks(), workers, ranks,
        rank_supervisor::observer{[this](const device_status& now, bool) { tell({now}); },
                                  [this](const event& fault) { tell({fault}); }});
    supervisor_->start(std::bind_front(&session::spec_of, this));
  }

  runtime::worker_spec spec_of(rank_id rank) const {
    auto spec = runtime::spec_for(settings_, where_, rank);
    spec.setup.address.assign(interface_.address);
    // Without the flag, the node's environment wins. `worker_environment` comes later, and always
    // does.
    auto& entries = node_->settings.interface.empty() ? spec.defaults : spec.environment;
    entries.insert(entries.begin(), "NCCL_SOCKET_IFNAME==" + interface_.name);
    return spec;
  }

  void take(const rank_news& news) {
    if (const auto* found = std::get_if<runtime::probe_result>(&news.what)) {
      introduce(*found);
      return;
    }
    started();
    supervisor_->take(news, std::chrono::steady_clock::now());
  }

  /// The world must hear that an injected fault has struck before it hears what has come of that.
  void tell(const node_record& news) {
    report_strikes();
    out_.add(news);
  }

  void on_down(const caf::actor_addr& /*world*/, const caf::error& /*reason*/) {
    end("the connection closed");
    turn([] {});
  }

  /// The arenas are closed first, so that it is the workers' exits which free their memory.
  void end(const std::string& why, bool refused = false) {
    if (std::exchange(ending_, true))
      return;
    note("is let go: " + why);
    out_.add(node_record{session_ended{why, refused}});
    out_.flush();
    relay_.reset();
    if (const auto last = std::move(supervisor_))
      last->stop({errc::world_stopped, no_rank, why});
    host_ ? host_->stop() : quit();
  }

  void note(const std::string& what) const {
    node_->log.write(log_level::info, no_rank,
                     fmt::format("world {} {}", runtime::quote(settings_.name), what));
  }

  std::shared_ptr<node_context> node_;
  caf::actor world_;
  batch_writer out_{
      [this](std::string batch) { compat::post_parts(world_, caf::put_atom{}, std::move(batch)); }};
  regroup::config settings_;
  runtime::network_interface interface_;
  placement where_;
  std::shared_ptr<runtime::worker_host> host_;
  caf::actor reaper_;
  std::optional<relay> relay_;
  std::unique_ptr<rank_supervisor> supervisor_;
  fault_mirror faults_;

  deadline_timer timer_;
  int silent_beats_ = 0;
  runtime::pacer pacer_{true};
  time_point alarm_ = runtime::never;
  bool polling_ = false;
  /// The world has sent something since it last got news.
  bool owed_ = false;
  bool ending_ = false;
};

} // namespace

caf::actor spawn_session(caf::actor_system& system, std::shared_ptr<node_context> node,
                         caf::actor world) {
  return network::spawn<session>(system, std::move(node), std::move(world));
}

} // namespace regroup::remote
