// regroup bench recovery: from a SIGKILL in the middle of a collective to its right reply.

#include "tools/bench/baseline.hpp"
#include "tools/check/reference.hpp"
#include "tools/command/progress_bar.hpp"

#include <regroup/testing/harness.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <csignal>
#include <set>
#include <thread>

namespace regroup::cli {
namespace {

using bench::times;
using milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::size_t victim_bytes = std::size_t{1} << 20U;
constexpr std::size_t backlog = 1000;
constexpr std::size_t backlog_count = 1024;

/// These times are in milliseconds from each kill.
struct recoveries {
  times reply;
  /// A write to the same buffers is sent when the reply has come.
  times next;
  times fence;
  times noticed;
  times rebuilt;
};

/// A world in which an in-place sum is cut off again and again.
class firing_range {
public:
  explicit firing_range(const config& settings)
      : world_{faults_.admit(settings)}, ranks_{settings.ranks},
        signals_{has_own_workers(settings)} {
    const auto& world = world_.client();
    for (rank_id rank = 0; rank < ranks_; ++rank) {
      victim_.push_back(
          world.call(allocate{rank, dtype::u32, victim_bytes / sizeof(std::uint32_t)}));
      inputs_.push_back(world.call(allocate{rank, dtype::u32, backlog * backlog_count}));
      outputs_.push_back(world.call(allocate{rank, dtype::u32, backlog * backlog_count}));
    }
    world.call(all_reduce{victim_}); // so that its scratch is there
  }

  running_world& world() { return world_; }

  times undisturbed(std::size_t runs) {
    world_.await_spares();
    fill(victim_);
    times all;
    while (all.size() < runs) {
      const auto start = std::chrono::steady_clock::now();
      world_.client().call(all_reduce{victim_});
      all.push_back(milliseconds{std::chrono::steady_clock::now() - start}.count());
    }
    return all;
  }

  recoveries shoot(std::size_t kills, testing::point at, std::size_t queued, progress_bar& bar) {
    recoveries all;
    for (std::size_t i = 0; i < kills; ++i, bar.advance(1))
      shoot_once(world_.engine() == engine_kind::direct ? 0 : static_cast<rank_id>(i) % ranks_, at,
                 queued, all);
    return all;
  }

private:
  std::vector<host_data> fill(const buffer_list& buffers) {
    std::vector<host_data> data;
    for (const auto& each : buffers)
      world_.client().call(
          upload{each, data.emplace_back(check::random_data(dtype::u32, each.count(), random_))});
    return data;
  }

  void verify(const std::vector<host_data>& inputs, const buffer_list& outputs) const {
    for (const auto& each : outputs) {
      const auto wrong =
          check::reduction_error(op::sum, inputs, world_.client().call(download{each}));
      if (!wrong.empty())
        throw std::runtime_error{"a benchmark's result is wrong: " + wrong};
    }
  }

  /// Returns a record in which the last victim's fence has closed, which may be after its reply.
  flight_record await_fence() const {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds{20})) {
      auto flight = world_.client().call(dump_flight{});
      const auto record = std::ranges::find(flight.requests, tag_, &request_record::tag);
      if (record == flight.requests.end())
        throw std::runtime_error{"the flight recorder has lost a collective"};
      if (record->fenced != time_point{})
        return flight;
    }
  }

  void shoot_once(rank_id rank, testing::point at, std::size_t queued, recoveries& all) {
    const auto& world = world_.client();
    const auto data = fill(victim_);
    const auto queued_data = queued == 0 ? std::vector<host_data>{} : fill(inputs_);
    world_.await_spares();

    // The worker stands still until all requests are there.
    const int pid = world.call(status{}).devices.at(static_cast<std::size_t>(rank)).pid;
    if (signals_)
      stop_worker(pid);
    const auto hold = signals_ ? 0 : faults_.hold(testing::point::before_launch, tag_ + 1, rank);
    const auto kill = faults_.inject({testing::fault_kind::kill, rank, at, ++tag_});
    const auto reply = world.submit(all_reduce{victim_, op::sum, {}, {.tag = tag_}});
    std::vector<pending<done>> others;
    for (std::size_t first = 0; others.size() < queued; first += backlog_count)
      others.push_back(world.submit(all_reduce{inputs_.slice(first, backlog_count), op::sum,
                                               outputs_.slice(first, backlog_count)}));
    world.call(status{});
    if (signals_) {
      ::kill(pid, SIGCONT);
    } else {
      faults_.await(hold);
      faults_.release(hold);
    }

    const auto attempts = reply.get()->attempts;
    const auto answered = std::chrono::steady_clock::now();
    world.call(all_reduce{victim_, op::max}); // All ranks have the sum, which this leaves as it is.
    const auto written = std::chrono::steady_clock::now();
    const auto killed = faults_.await(kill).time;
    for (const auto& other : others)
      other.get().value();
    if (attempts < 2)
      throw std::runtime_error{"a kill missed its collective"};
    const auto flight = await_fence();
    const auto record = std::ranges::find(flight.requests, tag_, &request_record::tag);
    all.next.push_back(milliseconds{written - killed}.count());
    all.reply.push_back(milliseconds{answered - killed}.count());
    all.fence.push_back(milliseconds{record->fenced - killed}.count());
    const auto note_first = [&](event_kind kind, fault_reason reason, times& to) {
      const auto first = std::ranges::find_if(flight.events, [&](const event& news) {
        return news.kind == kind && news.reason == reason && news.time > killed;
      });
      if (first != flight.events.end())
        to.push_back(milliseconds{first->time - killed}.count());
    };
    note_first(event_kind::fault, fault_reason::died, all.noticed);
    note_first(event_kind::rebuild, fault_reason::none, all.rebuilt);
    verify(data, victim_);
    if (queued != 0)
      verify(queued_data, outputs_);
  }

  testing::harness faults_;
  running_world world_;
  int ranks_;
  bool signals_;
  std::mt19937_64 random_{std::random_device{}()};
  buffer_list victim_;
  buffer_list inputs_;
  buffer_list outputs_;
  std::uint64_t tag_ = 0;
};

times by_hand(const placement& where, std::size_t kills, progress_bar& bar) {
  bench::baseline plain{"nccl_recovery",
                        {victim_bytes, static_cast<std::size_t>(where.devices[0]),
                         static_cast<std::size_t>(where.devices[1])}};
  times all;
  for (; all.size() < kills; bar.advance(1))
    all.push_back(plain.run(1).at(0) / 1000);
  return all;
}

std::set<std::string> chosen_series(const bench_flags& flags) {
  const std::set<std::string> all{"reply", "queued", "committed", "cold"};
  for (const auto& name : flags.only) {
    if (!all.contains(name))
      throw bad_input{"--only takes reply, queued, committed or cold for recovery, not " + name};
  }
  return flags.only.empty() ? all : std::set(flags.only.begin(), flags.only.end());
}

} // namespace

bool run_recovery(shared_flags shared, const bench_flags& flags, json& report) {
  if (shared.world.isolation == isolation_kind::thread)
    throw bad_input{"bench recovery kills processes, so it needs --isolation process"};
  choose_default_ranks(shared);
  auto& settings = shared.world;
  settings.max_restarts = 1'000'000;
  settings.stop_grace = settings.timeout;
  settings.flight_records = 2 * backlog;

  const auto series = chosen_series(flags);
  const auto kills = [&](const char* name) { return series.contains(name) ? flags.kills : 0; };

  using enum testing::point;
  times calm;
  recoveries lone;
  recoveries behind;
  recoveries committed;
  times cold;
  placement where;
  bool raw_nccl = false;
  {
    progress_bar bar{static_cast<double>(series.size() * flags.kills)};
    {
      firing_range warm{settings};
      warm.world().describe(report);
      where = warm.world().client().call(status{}).placement;
      calm = warm.undisturbed(flags.kills);
      lone = warm.shoot(kills("reply"), in_flight, 0, bar);
      behind = warm.shoot(kills("queued"), in_flight, backlog, bar);
      committed = warm.shoot(kills("committed"), after_commit, 0, bar);
    }
    raw_nccl = where.engine == engine_kind::nccl && settings.ranks == 2 && settings.nodes.empty() &&
               !settings.share_over_sockets;
    settings.spares = 0;
    settings.recovery = recovery_policy::rebuild;
    if (series.contains("cold"))
      cold = raw_nccl ? by_hand(where, flags.kills, bar)
                      : firing_range{settings}.shoot(flags.kills, in_flight, 0, bar).reply;
  }

  const auto* method = raw_nccl ? "raw NCCL: abort, start a process, initialise" : "no spares";
  report["kills"] = flags.kills;
  report["cold_method"] = method;
  const auto show = [&](const char* key, const times& all, std::string_view meaning,
                        double quantile = 0.5) {
    if (all.empty())
      return;
    const auto value = bench::quantile(all, quantile);
    fmt::print(shared.text(), "{:<22}{:>9.1f}  {}\n", key, value, meaning);
    report[key] = value;
  };
  show("p50_ms", lone.reply, "from SIGKILL to the right reply");
  show("p99_ms", lone.reply, "", 0.99);
  show("noticed_p50_ms", lone.noticed, "until the death is noticed");
  show("rebuilt_p50_ms", lone.rebuilt, "until the next communicator is connected");
  show("next_p50_ms", lone.next, "until a following write to the same buffers is answered");
  show("fence_p50_ms", lone.fence, "until nothing that was cut off can write");
  show("queued_p50_ms", behind.reply, "with 1,000 requests queued behind it");
  show("queued_fence_p50_ms", behind.fence, "");
  show("committed_p50_ms", committed.reply, "for a kill past the commit point");
  show("committed_next_p50_ms", committed.next, "");
  show("cold_p50_ms", cold, method);
  show("undisturbed_p50_ms", calm, "the same all-reduce with no kill");
  return true;
}

} // namespace regroup::cli
