// regroup chaos: clients at work while a plan's faults land, with every reply and buffer checked.

#include "tools/chaos/census.hpp"
#include "tools/chaos/client.hpp"
#include "tools/chaos/name_user.hpp"
#include "tools/chaos/plan.hpp"
#include "tools/chaos/verdict.hpp"
#include "tools/chaos/victims.hpp"
#include "tools/code/scratch_folder.hpp"
#include "tools/command/progress_bar.hpp"
#include "tools/command/running_world.hpp"

#include <regroup/served.hpp>
#include <regroup/testing/harness.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <sys/prctl.h>

#include <csignal>
#include <numeric>
#include <thread>

namespace regroup::cli {
namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;
using testing::fault_kind;
using testing::point;

/// Limits that a fault overruns soon. A worker that a busy machine takes past them is only one more
/// fault.
config impatient(config settings, backend_kind backend) {
  const bool gpu = backend == backend_kind::cuda;
  settings.run_limit = gpu ? 1s : 400ms;
  settings.fence_grace = gpu ? 700ms : 300ms;
  settings.stop_grace = 100ms;
  settings.start_limit = gpu ? 30s : 10s;
  settings.max_restarts = settings.max_replays = 1'000'000;
  settings.on_rank_loss = loss_policy::fail; // so that a node which is back needs no reviving
  return settings;
}

volatile std::sig_atomic_t interrupted = 0;

/// The first such signal ends the faults, and the run is judged as usual. The second kills.
void calm_down_on_signal() {
  struct sigaction once{};
  once.sa_handler = [](int) { interrupted = 1; };
  once.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int number : {SIGINT, SIGTERM})
    ::sigaction(number, &once, nullptr);
}

/// On the direct engine a team's first rank does its work, so each rank leads one.
std::vector<chaos::team> make_teams(const basic_client& world, int ranks, engine_kind engine) {
  std::vector<rank_id> all(static_cast<std::size_t>(ranks));
  std::iota(all.begin(), all.end(), 0);
  std::vector<chaos::team> teams{{"", all}};
  const int more = engine == engine_kind::direct ? ranks - 1 : static_cast<int>(ranks > 2);
  for (int first = 1; first <= more; ++first) {
    std::ranges::rotate(all, all.begin() + 1);
    const auto& made = teams.emplace_back(chaos::team{
        fmt::format("from {}", first), {all.begin(), all.end() - (ranks > 2 ? first % 2 : 0)}});
    world.call(create_team{made.name, made.ranks});
  }
  return teams;
}

class storm {
public:
  /// With `strikes`, the world is served, and all clients reach it through its socket.
  storm(running_world& world, testing::harness& faults, const config& settings, std::uint64_t seed,
        std::size_t strikes)
      : world_{world}, faults_{faults}, random_{seed},
        standby_{world.client().call(status{}).placement.standby} {
    const auto front = strikes == 0 ? world.actor_client()
                                    : client{connect(world.system(), world.addresses().front())};
    stage_->world = front.world();
    stage_->ranks = settings.ranks;
    stage_->teams = make_teams(world.client(), settings.ranks, world.engine());
    stage_->on_nodes = !settings.nodes.empty();
    stage_->timeout = settings.timeout;
    stage_->code = code::own_code{front};
    for (std::size_t i = 0; i < clients_.size(); ++i)
      start_client(i);
    name_user_ = chaos::start_name_user(front, settings, tally(), random_());
    if (strikes != 0)
      striker_.emplace(front, world.addresses().front(), strikes, tally(), random_());
  }

  storm(const storm&) = delete;
  storm& operator=(const storm&) = delete;

  ~storm() {
    faults_.release_all();
    for (const auto& each : clients_)
      caf::anon_send_exit(each.actor, caf::exit_reason::kill);
  }

  chaos::tally& tally() { return stage_->tally; }
  std::uint64_t graph_steps() const { return stage_->graph_steps; }

  /// Returns whether all of the wave has landed.
  bool land(const std::vector<testing::fault>& wave) {
    // Faults come faster than sets are built, so every other wave waits for one.
    if (standby_ && !std::exchange(waited_, !waited_))
      wait_until([&] { return world_.client().call(status{}).standby_ready || interrupted != 0; });
    faults_.follow({{wave}});
    auto next_nudge = clock::now() + 5s;
    return wait_until([&] {
      const auto left = faults_.waiting();
      for (const auto& each : left) {
        if (each.where() == point::allocation)
          outgrow(std::max(each.rank, 0));
      }
      // A recovery that was to pass this point has not, so it takes another.
      if (!left.empty() && left.front().where() <= point::abort && clock::now() > next_nudge) {
        next_nudge = clock::now() + 5s;
        faults_.inject(
            {left.front().where() == point::abort ? fault_kind::comm_error : fault_kind::kill,
             left.front().rank});
      }
      return left.empty() || interrupted != 0;
    });
  }

  /// Goes on until all strikes at clients are over, and reports them.
  void finish_strikes(json& report) {
    if (!striker_)
      return;
    auto& striker = *striker_;
    const auto is_over = [&] {
      if (interrupted != 0 || !tally().read().clean())
        striker.finish_soon();
      return striker.finished();
    };
    while (!wait_until(is_over)) {
    }
    report["clients"] = {{"kills", striker.kills()},
                         {"stops", striker.stops()},
                         {"cut_leases", striker.cut_leases()}};
  }

  /// Returns whether every client has finished its last round, and all memory and sessions are
  /// free.
  bool calm_down() {
    stage_->calm = true;
    name_user_.request_stop();
    return wait_until([&] {
      if (growth_ && growth_->ready())
        growth_.reset();
      const auto finished = [](const auto& each) {
        return *each.state == chaos::client_state::finished;
      };
      if (!std::ranges::all_of(clients_, finished) || tally().read().missing != 0)
        return false;
      // A server hears that sequences have ended when their client next lets go of a handle.
      const client front{stage_->world};
      if (striker_ && !std::exchange(swept_, true))
        front.submit(allocate{0, dtype::u8, 0}).get();
      const auto now = front.call(status{});
      return now.live_buffers == 0 && now.leases == 0 && now.clients.size() <= 1;
    });
  }

  /// Returns whether every rank that is up gets its spares back.
  bool spares_return() {
    const auto outcome = world_.client().submit(await_ready{{.timeout = 2min}, true}).get();
    return outcome || outcome.error().code == errc::rank_down;
  }

private:
  void start_client(std::size_t index) {
    // From one launch's worth to what takes every host worker, and several chunks of a transfer.
    constexpr std::array<std::size_t, 4> sizes{256, 1021, 20'011, 200'003};
    clients_.at(index) = chaos::spawn_client(world_.system(), stage_, random_(), sizes.at(index));
  }

  /// Replaces the clients that are killed meanwhile.
  template <class F>
  bool wait_until(F holds) {
    for (const auto limit = clock::now() + std::max<duration>(2 * stage_->timeout, 60s);
         !holds();) {
      if (clock::now() > limit)
        return false;
      for (std::size_t i = 0; i < clients_.size(); ++i) {
        if (*clients_.at(i).state == chaos::client_state::killed)
          start_client(i);
      }
      std::this_thread::sleep_for(2ms);
    }
    return true;
  }

  /// Only a rank that must grow passes `allocation`.
  void outgrow(rank_id rank) {
    if (growth_ && !growth_->ready())
      return;
    growth_.reset();
    const auto memory = world_.client().call(status{}).memory.at(static_cast<std::size_t>(rank));
    growth_ = world_.client().submit(
        allocate{rank, dtype::u8, memory.reserved_bytes - memory.used_bytes + 1});
  }

  running_world& world_;
  testing::harness& faults_;
  std::mt19937_64 random_;
  bool standby_;
  bool waited_ = false;
  bool swept_ = false;
  std::shared_ptr<chaos::stage> stage_ = std::make_shared<chaos::stage>();
  std::array<chaos::client_handle, 4> clients_;
  std::optional<pending<any_buffer>> growth_;
  std::jthread name_user_;
  std::optional<chaos::victim_striker> striker_;
};

/// Cuts `plan` down to the waves that were armed.
chaos::tally::figures weather(running_world& world, testing::harness& faults,
                              const config& settings, testing::plan& plan, const chaos_flags& flags,
                              json& report) {
  storm raging{world, faults, settings, plan.seed, flags.clients};
  const auto seconds = flags.seconds;
  calm_down_on_signal();
  const auto start = clock::now();
  const auto total = seconds > 0 ? seconds : static_cast<double>(plan.size());
  progress_bar bar{total};
  std::string problem;
  std::size_t waves = 0;
  std::size_t armed = 0;
  for (double done = 0; done < total && waves < plan.waves.size() && problem.empty();) {
    const auto& wave = plan.waves[waves++];
    if (!raging.land(wave))
      problem = fmt::format("{} never landed", to_string(faults.waiting().at(0)));
    armed += wave.size();
    const auto now = seconds > 0 ? std::chrono::duration<double>{clock::now() - start}.count()
                                 : static_cast<double>(armed);
    bar.advance(now - std::exchange(done, now));
    const auto so_far = raging.tally().read();
    if (done * 10 >= total * static_cast<double>(report["levels"].size() + 1)) {
      report["levels"].push_back({{"faults", armed},
                                  {"service", to_json(chaos::count_own())},
                                  {"heap_mib", std::round(chaos::heap_mib() * 10) / 10},
                                  {"workers", to_json(chaos::count_children())}});
      if (!bar.visible())
        fmt::print(stderr, "regroup: {} faults, {} replies\n", armed, so_far.replies);
    }
    if (!so_far.clean() || interrupted != 0)
      break;
  }
  plan.waves.resize(waves);
  faults.release_all();
  raging.finish_strikes(report);
  if (!raging.calm_down() && problem.empty())
    problem = "with the faults over, requests stayed open or buffers were not freed";
  if (problem.empty() && !raging.spares_return())
    problem = "with the faults over, a rank did not get its spares back";
  auto figures = raging.tally().read();
  // The end of the world would free what each fault leaks. Recoveries that are under way hold more
  // for a while, so the last level is taken now that they are over.
  const auto at_rest = to_json(chaos::count_own());
  for (const char* held : {"descriptors", "threads"}) {
    const auto& levels = report["levels"];
    if (!levels.empty() && at_rest[held] > (2 * levels.front()["service"][held].get<int>()) + 16)
      problem = fmt::format("the service's {} do not level off: it has {} at rest", held,
                            at_rest[held].get<int>());
  }
  if (!problem.empty())
    figures.problems.push_back(problem);
  const auto after = world.client().call(status{});
  report["rebuilds"] = after.rebuilds;
  report["takeovers"] = after.takeovers;
  report["resident_requests"] = after.resident_requests;
  report["graph_steps"] = raging.graph_steps();
  for (const auto& node : after.nodes)
    report["nodes_lost"] =
        report.value("nodes_lost", 0U) + node.incarnation - (node.connected ? 1 : 0);
  return figures;
}

/// A thread that has been joined can show in /proc a little longer.
chaos::holdings leaked_since(const chaos::holdings& before) {
  auto now = chaos::count_own();
  for (int i = 0; i < 200 && now.threads > before.threads; ++i, now = chaos::count_own())
    std::this_thread::sleep_for(10ms);
  return {chaos::count_children().processes, std::max(now.descriptors - before.descriptors, 0),
          std::max(now.threads - before.threads, 0)};
}

/// Works until it is killed, unless it finds something wrong.
[[noreturn]] void be_victim(const std::string& socket, std::uint64_t seed) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const connected_world served{socket};
  const auto& world = served.client();
  const auto stage = std::make_shared<chaos::stage>();
  const auto now = world.call(status{});
  stage->world = served.actor_client().world();
  stage->ranks = static_cast<int>(now.devices.size());
  stage->teams = {{"", std::vector<rank_id>(now.devices.size())}};
  std::iota(stage->teams[0].ranks.begin(), stage->teams[0].ranks.end(), 0);
  stage->on_nodes = !now.nodes.empty();
  stage->timeout = world.call(capabilities{}).timeout;
  // A fault may cut a load off.
  while (!stage->code.tasks().code()) {
    try {
      stage->code = code::own_code{world};
    } catch (const request_failed& problem) {
      if (problem.error().code == errc::world_stopped)
        throw;
    }
  }
  [[maybe_unused]] const auto at_work =
      chaos::spawn_client(stage->world.home_system(), stage, seed, 1021);
  chaos::use_shared_memory(world, stage->tally, seed);
  for (const auto& problem : stage->tally.read().problems)
    print_line(stderr, "FAILED in a client: " + problem);
  std::_Exit(1);
}

} // namespace

bool run_chaos(shared_flags shared, const chaos_flags& flags, json& report) {
  if (!flags.victim_of.empty())
    be_victim(flags.victim_of, flags.seed.value_or(0));
  choose_default_ranks(shared);
  const auto settings = impatient(shared.world, planned_placement(shared.world).backend);
  auto plan = choose_plan(flags, settings);
  report["seed"] = plan.seed;
  report["levels"] = json::array();

  testing::harness faults;
  // What the driver opens in this process when it is first used stays open.
  if (settings.isolation == isolation_kind::thread)
    running_world{settings}.client().call(allocate{0, dtype::u8, 1});
  const auto before = chaos::count_own();
  const auto found = [&] {
    const code::scratch_folder folder;
    auto world = flags.clients == 0 ? running_world{faults.admit(settings)}
                                    : running_world{faults.admit(settings),
                                                    server_config{folder.path() + "/socket"}};
    if (flags.clients != 0)
      world.await_start();
    world.describe(report);
    return weather(world, faults, settings, plan, flags, report);
  }();
  const auto leaked = leaked_since(before);
  return give_verdict(plan, faults.landings(), found, leaked, shared.text(), report);
}

} // namespace regroup::cli
