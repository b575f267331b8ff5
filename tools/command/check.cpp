// regroup check: every collective, type and op against plain loops, with a worker killed in each.

#include "tools/check/trial.hpp"
#include "tools/command/progress_bar.hpp"
#include "tools/command/running_world.hpp"

#include <nlohmann/json.hpp>

#include <array>
#include <csignal>
#include <numeric>

namespace regroup::cli {
namespace {

using check::scaling;
using check::trial;
using check::trial_spec;

/// How the trials of a case are sent.
enum class route : std::uint8_t { plain, group, join, team, barrier };

struct test_case {
  /// What it counts toward in the report.
  std::string subject;
  route via = route::plain;
  std::vector<trial_spec> trials{};
  bool kills = false;
};

constexpr const char* team_name = "check";
constexpr const char* barrier_name = "check";

/// All ranks but the first, last first, so that no member's number is its rank.
std::vector<rank_id> team_ranks(int ranks) {
  std::vector<rank_id> members(static_cast<std::size_t>(std::max(ranks - 1, 1)));
  std::ranges::generate(members, [next = ranks]() mutable { return --next; });
  return members;
}

class planner {
public:
  planner(int ranks, world_capabilities offer)
      : everyone_(static_cast<std::size_t>(ranks)), offer_{std::move(offer)} {
    std::iota(everyone_.begin(), everyone_.end(), 0);
  }

  std::vector<test_case> plan() {
    for (const auto& name : offer_.collectives) {
      for (const auto type : types_for(name))
        add_variants(name, type);
      cases_.push_back({name, route::plain, {large(name)}, true});
    }
    auto scaled = large("all_reduce");
    scaled.scaled = scaling::device_scalars;
    cases_.push_back({"premul_sum", route::plain, {scaled}, true});
    add_routed("group", route::group);
    add_routed("join", route::join);
    add_routed("team", route::team);
    add_routed("barrier", route::barrier);
    return std::move(cases_);
  }

private:
  const std::vector<dtype>& types_for(const std::string& name) const {
    return check::reduces(name) ? offer_.reducible_types : offer_.types;
  }

  /// Counts and roots take turns. With one rank, NCCL's own average is wrong at 4,097.
  trial_spec next(const std::string& name, dtype type, bool in_place, route via = route::plain) {
    constexpr std::array<std::size_t, 7> counts{4097, 1, 255, 0, 3, 1031, 33};
    const auto ranks =
        via == route::team ? team_ranks(static_cast<int>(everyone_.size())) : everyone_;
    ++turn_;
    return {.collective = name,
            .ranks = ranks,
            .type = type,
            .count = counts[turn_ % counts.size()],
            .in_place = in_place && check::runs_in_place(name),
            .root = turn_ % ranks.size()};
  }

  /// Sums of integers are wrong if any part is applied twice or not at all.
  trial_spec large(const std::string& name, route via = route::plain) {
    auto spec = next(name, dtype::u32, true, via);
    spec.count = (262'144 / spec.ranks.size()) + 1;
    return spec;
  }

  void add_variants(const std::string& name, dtype type) {
    for (const bool in_place : {false, true}) {
      if (in_place && !check::runs_in_place(name))
        continue;
      // A count of 0 shows nothing about the type or op, so another count goes with it.
      const auto add = [&](const std::string& subject, op reduction, scaling scaled) {
        auto& trials = cases_.emplace_back(test_case{subject}).trials;
        while (trials.empty() || trials.back().count == 0) {
          trials.push_back(next(name, type, in_place));
          trials.back().reduction = reduction;
          trials.back().scaled = scaled;
        }
      };
      if (!check::reduces(name)) {
        add(name, op::sum, scaling::none);
        continue;
      }
      for (const auto reduction : offer_.ops)
        add(name, reduction, scaling::none);
      add("premul_sum", op::sum, scaling::host_scalars);
      add("premul_sum", op::sum, scaling::device_scalars);
    }
  }

  /// For each type, a case with every collective in it.
  void add_routed(const std::string& subject, route via) {
    test_case killing{subject, via, {}, true};
    auto names = offer_.collectives;
    if (via == route::join)
      std::erase(names, "send_recv");
    for (const auto type : offer_.types) {
      auto& trials = cases_.emplace_back(test_case{subject, via}).trials;
      for (const auto& name : names) {
        if (std::ranges::count(types_for(name), type) != 0)
          trials.push_back(next(name, type, turn_ % 3 != 0, via));
      }
    }
    for (const auto& name : names)
      killing.trials.push_back(large(name, via));
    cases_.push_back(std::move(killing));
  }

  std::vector<rank_id> everyone_;
  world_capabilities offer_;
  std::vector<test_case> cases_;
  std::size_t turn_ = 0;
};

class runner {
public:
  runner(const client& world, int ranks, engine_kind engine)
      : world_{world}, ranks_{ranks}, engine_{engine} {
    std::vector<rank_id> everyone(static_cast<std::size_t>(ranks));
    std::iota(everyone.begin(), everyone.end(), 0);
    world.call(create_barrier{barrier_name, everyone});
    world.call(create_team{team_name, team_ranks(ranks)});
  }

  /// Returns what went wrong, if anything.
  std::string run(const test_case& one) {
    std::vector<trial> trials;
    trials.reserve(one.trials.size());
    for (const auto& spec : one.trials)
      trials.emplace_back(world_, spec, random_);

    // The root's worker takes part in every collective, or on the direct engine the first member's.
    const auto& first = one.trials.front();
    const int victim =
        one.kills ? stop(first.ranks[engine_ == engine_kind::direct ? 0 : first.root]) : 0;
    const auto replies = send(one, trials);
    std::vector<pending<done>> waits;
    for (rank_id rank = 0; one.via == route::barrier && rank < ranks_; ++rank)
      waits.push_back(world_.submit(wait_at_barrier{barrier_name, rank}));
    if (victim != 0) {
      world_.call(status{});
      ::kill(victim, SIGKILL);
    }

    for (const auto& wait : waits) {
      wait.get().value();
      if (!std::ranges::all_of(replies, &pending<done>::ready))
        return "a barrier let its ranks pass before their work had finished";
    }
    std::uint32_t attempts = 0;
    for (const auto& reply : replies)
      attempts = std::max(attempts, reply.get()->attempts);
    if (one.kills && attempts < 2)
      return "the kill missed the request";
    for (const auto& each : trials) {
      if (auto wrong = each.problem(); !wrong.empty())
        return wrong;
    }
    return {};
  }

private:
  int stop(rank_id rank) const {
    // Leaves room for scratch. A request that had to wait for a new arena would never start.
    constexpr std::size_t room = std::size_t{16} << 20U;
    world_.call(allocate{rank, dtype::u8, room});
    world_.call(await_ready{});
    world_.call(await_ready{{.team = team_name}});
    const int pid = world_.call(status{}).devices[static_cast<std::size_t>(rank)].pid;
    if (pid <= 0)
      throw std::runtime_error{fmt::format("rank {} has lost its worker unasked", rank)};
    stop_worker(pid);
    return pid;
  }

  std::vector<pending<done>> send(const test_case& one, const std::vector<trial>& trials) {
    std::vector<pending<done>> replies;
    if (one.via == route::group) {
      group all;
      for (const auto& each : trials)
        all.operations.push_back(each.whole());
      replies.push_back(world_.submit(std::move(all)));
    } else if (one.via == route::join) {
      // Each rank joins in an order of its own.
      std::vector<std::size_t> order(trials.size());
      std::iota(order.begin(), order.end(), 0);
      for (rank_id rank = 0; rank < ranks_; ++rank) {
        std::ranges::shuffle(order, random_);
        for (const auto i : order)
          replies.push_back(world_.submit(join{one.trials[i].collective, rank,
                                               trials[i].part(static_cast<std::size_t>(rank))}));
      }
    } else {
      const auto submit = [&](auto request) {
        request.options.team = one.via == route::team ? team_name : "";
        replies.push_back(world_.submit(std::move(request)));
      };
      for (const auto& each : trials)
        std::visit(submit, each.whole());
    }
    return replies;
  }

  const client& world_;
  int ranks_;
  engine_kind engine_;
  std::mt19937_64 random_{std::random_device{}()};
};

struct tally {
  std::string subject;
  int cases = 0;
  int failed = 0;
};

} // namespace

bool run_check(shared_flags shared, json& report) {
  choose_default_ranks(shared);
  require_valid(shared.world);
  // The budget that the user gave is for faults other than the check's own kills.
  constexpr int own_kills = 15;
  shared.world.max_restarts = std::min(shared.world.max_restarts, 1'000'000) + own_kills;
  const running_world world{shared.world};
  world.describe(report);
  const auto offer = world.client().call(capabilities{});
  const auto cases = planner{shared.world.ranks, offer}.plan();
  runner run{world.client(), shared.world.ranks, world.engine()};

  std::vector<tally> tallies;
  std::vector<std::string> problems;
  for (progress_bar progress{static_cast<double>(cases.size())}; const auto& one : cases) {
    std::string wrong;
    try {
      wrong = run.run(one);
    } catch (const request_failed& error) {
      wrong = fmt::format("{}: {}", to_string(one.trials.front()), error.what());
    }
    auto row = std::ranges::find(tallies, one.subject, &tally::subject);
    if (row == tallies.end())
      row = tallies.insert(row, {one.subject});
    ++row->cases;
    if (!wrong.empty()) {
      ++row->failed;
      problems.push_back(
          fmt::format("{}{}: {}", one.subject, one.kills ? ", with a kill" : "", wrong));
    }
    progress.advance(1);
  }

  report["cases"] = cases.size();
  report["failed"] = problems.size();
  report["rebuilds"] = world.client().call(status{}).rebuilds;
  for (const auto& [subject, count, failed] : tallies) {
    fmt::print(shared.text(), "{:<16}{:>4} cases  {}\n", subject, count,
               failed == 0 ? "ok" : fmt::format("{} FAILED", failed));
    report["collectives"].push_back(subject);
  }
  report["problems"] = problems;
  report["skipped_types"] = json::array();
  for (const auto type : offer.types) {
    if (std::ranges::count(offer.reducible_types, type) != 0)
      continue;
    fmt::print(shared.text(), "skipped: reductions of {}, which this hardware lacks\n",
               name_of(type));
    report["skipped_types"].push_back(name_of(type));
  }
  for (const auto& problem : problems)
    fmt::print(stderr, "{}\n", problem);
  fmt::print(shared.text(), "{} cases, {} failed, {} rebuilds\n", cases.size(), problems.size(),
             report["rebuilds"].get<int>());
  return problems.empty();
}

} // namespace regroup::cli
