// regroup check: every operation, type and op against plain loops, with a worker killed in each.

#include "tools/check/plan.hpp"
#include "tools/check/stream_trial.hpp"
#include "tools/command/progress_bar.hpp"
#include "tools/command/running_world.hpp"

#include <regroup/testing/harness.hpp>

#include <nlohmann/json.hpp>

#include <csignal>
#include <numeric>

namespace regroup::cli {
namespace {

using check::route;
using check::test_case;
using check::trial;
using compute_list = std::vector<check::compute_trial>;

constexpr const char* team_name = "check";
constexpr const char* barrier_name = "check";

class runner {
public:
  /// `faults` is for workers that are threads or on nodes, which no signal from here can kill.
  runner(const basic_client& world, const code::own_code& code, int ranks, engine_kind engine,
         testing::harness* faults)
      : world_{world}, code_{code}, ranks_{ranks}, engine_{engine}, faults_{faults} {
    std::vector<rank_id> everyone(static_cast<std::size_t>(ranks));
    std::iota(everyone.begin(), everyone.end(), 0);
    world.call(create_barrier{barrier_name, everyone});
    world.call(create_team{team_name, check::team_ranks(ranks)});
  }

  /// Returns what went wrong, if anything.
  std::string run(const test_case& one) {
    if (one.trials.empty() && one.computes.empty())
      return run_stream();
    std::vector<trial> trials;
    trials.reserve(one.trials.size());
    for (const auto& spec : one.trials)
      trials.emplace_back(world_, spec, random_);

    compute_list computes;
    computes.reserve(one.computes.size());
    for (const auto& spec : one.computes)
      computes.emplace_back(world_, code_, spec, random_);

    const auto whole = one.via == route::sequence ? sequence_of(trials, computes) : sequence{};
    if (auto wrong = one.via == route::sequence ? rehearse(whole, trials, computes) : "";
        !wrong.empty())
      return wrong;

    const int victim = one.kills ? stop(victim_of(one)) : 0;
    const auto others = send_compute(one, whole, computes);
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
    for (const auto& reply : others)
      attempts = std::max(attempts, reply()->attempts);
    if (faults_ != nullptr)
      faults_->release_all();
    if (one.kills && attempts < 2)
      return "the kill missed the request";
    return first_problem(trials, computes);
  }

private:
  static std::string first_problem(const std::vector<trial>& trials, const compute_list& computes) {
    std::string wrong;
    const auto inspect = [&](const auto& each) { wrong = wrong.empty() ? each.problem() : wrong; };
    std::ranges::for_each(trials, inspect);
    std::ranges::for_each(computes, inspect);
    return wrong;
  }

  static sequence sequence_of(const std::vector<trial>& trials, const compute_list& computes) {
    std::vector<sequence::step> steps;
    for (std::size_t i = 0; i < computes.size(); ++i) {
      steps.push_back(computes[i].step());
      std::visit([&](const auto& held) { steps.emplace_back(held); }, trials[i].whole());
    }
    return sequence{steps};
  }

  /// A sequence runs step by step at first, then from what the workers have stored, and on NCCL
  /// only then as a graph.
  std::string rehearse(const sequence& whole, const std::vector<trial>& trials,
                       const compute_list& computes) const {
    std::size_t in_graphs = 0;
    for (int run = 0; run < 3; ++run) {
      in_graphs = world_.call(run_sequence{whole}).graph_steps;
      if (auto wrong = first_problem(trials, computes); !wrong.empty())
        return wrong;
      std::ranges::for_each(trials, &trial::reset);
      std::ranges::for_each(computes, &check::compute_trial::reset);
    }
    return code_.has_kernels() && in_graphs == 0 ? "no step has run in a graph" : "";
  }

  /// Returns the options of a request that is to come right behind others on this rank.
  options lead_up(const test_case& one, rank_id rank) const {
    if (!one.follows_closely)
      return {.team = one.via == route::team ? team_name : "", .replayable = true};
    const options how{.chain = chain::create(), .replayable = true};
    const auto spot = world_.call(allocate{rank, dtype::u32, 1});
    for (std::uint32_t i = 0; i < 8; ++i)
      world_.submit(fill{spot, i, how});
    return how;
  }

  std::string run_stream() {
    const int pid = world_.call(status{}).devices.front().pid;
    if (faults_ != nullptr)
      faults_->inject({.rank = 0, .at = testing::point::before_commit, .skip = 500});
    return check::try_stream(world_, random_, [&] {
      if (faults_ == nullptr && pid > 0)
        ::kill(pid, SIGKILL);
    });
  }

  /// The root's worker takes part in every collective, or on the direct engine the first member's.
  rank_id victim_of(const test_case& one) const {
    if (one.trials.empty())
      return one.computes.front().to_rank;
    const auto& first = one.trials.front();
    return first.ranks[engine_ == engine_kind::direct ? 0 : first.root];
  }

  std::vector<std::function<result<done>()>>
  send_compute(const test_case& one, const sequence& whole, const compute_list& computes) const {
    if (one.via == route::sequence)
      return {[reply = world_.submit(run_sequence{whole, {}, {}, {.replayable = true}})] {
        return result<done>{static_cast<const done&>(reply.get().value())};
      }};
    std::vector<std::function<result<done>()>> replies;
    for (std::size_t i = 0; i < computes.size(); ++i) {
      replies.push_back(
          check::submit_step(world_, computes[i].step(), lead_up(one, one.computes[i].to_rank)));
      if (one.follows_closely)
        replies.back()().value();
    }
    return replies;
  }

  /// Returns the process that is left to kill, if any.
  int stop(rank_id rank) const {
    // Leaves room for scratch. A request that had to wait for a new arena would never start.
    constexpr std::size_t room = std::size_t{16} << 20U;
    world_.call(allocate{rank, dtype::u8, room});
    world_.call(await_ready{});
    world_.call(await_ready{{.team = team_name}});
    if (faults_ != nullptr) {
      for (const auto at : {testing::point::before_launch, testing::point::in_transfer})
        faults_->inject({testing::fault_kind::kill, rank, at});
      return 0;
    }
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
    } else if (one.via != route::sequence) {
      const auto submit = [&](auto request) {
        request.options = lead_up(one, 0);
        replies.push_back(world_.submit(std::move(request)));
      };
      for (const auto& each : trials)
        std::visit(submit, each.whole());
    }
    return replies;
  }

  const basic_client& world_;
  const code::own_code& code_;
  int ranks_;
  engine_kind engine_;
  testing::harness* faults_;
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
  constexpr int own_kills = 24;
  shared.world.max_restarts = std::min(shared.world.max_restarts, 1'000'000) + own_kills;
  testing::harness faults;
  const bool injects = !has_own_workers(shared.world);
  const running_world world{injects ? faults.admit(shared.world) : shared.world};
  world.describe(report);
  const auto offer = world.client().call(capabilities{});
  const code::own_code code{world.client()};
  auto cases = check::plan_cases(shared.world.ranks, offer, code.has_kernels());
  if (code.has_kernels() && shared.world.resident_kernel)
    std::ranges::copy(check::for_resident_kernel(cases, world.engine()), std::back_inserter(cases));
  cases.push_back({"stream", route::plain, {}, true});
  runner run{world.client(), code, shared.world.ranks, world.engine(), injects ? &faults : nullptr};

  std::vector<tally> tallies;
  std::vector<std::string> problems;
  for (progress_bar progress{static_cast<double>(cases.size())}; const auto& one : cases) {
    std::string wrong;
    try {
      wrong = run.run(one);
    } catch (const request_failed& error) {
      faults.release_all();
      wrong = error.what();
      if (!one.trials.empty() || !one.computes.empty())
        wrong.insert(0, (one.trials.empty() ? to_string(one.computes.front())
                                            : to_string(one.trials.front())) +
                            ": ");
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
  report["resident_requests"] = world.client().call(status{}).resident_requests;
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
