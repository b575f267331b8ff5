// regroup bench overhead: what supervision costs, beside hand-written loops in the same run.

#include "tools/bench/baseline.hpp"
#include "tools/bench/measurements.hpp"

#include <regroup/inspect.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

namespace regroup::cli {
namespace {

using bench::measurement;

struct target {
  std::string_view key;
  bool at_least;
  double bound;
};

/// These rows make up the report's `ratios`.
constexpr auto targets = std::to_array<target>({
    {"latency", false, 0.8},      {"latency_in_place", false, 1}, {"rate", true, 2},
    {"group", true, 5},           {"bandwidth", true, 0.97},      {"in_place", false, 1.3},
    {"nccl_small", false, 1.5},   {"nccl_large", false, 1.03},    {"transfer", true, 0.9},
    {"host_large", false, 0.25},  {"launch", false, 1.2},         {"graph", false, 1.1},
    {"token_loop", false, 1.15},  {"step", false, 1.05},          {"decode", false, 1.1},
    {"remote_small", false, 1.5}, {"remote_large", false, 1.1},   {"idle_cpu", false, 1},
    {"waiting", false, 1.1},      {"served_small", false, 1.3},   {"reattach", false, 0.02},
    {"load", true, 1.5},
});

std::string figure(std::optional<double> value) {
  if (!value)
    return "-";
  return *value >= 1000 ? fmt::format("{:.0f}", *value) : fmt::format("{:.2f}", *value);
}

void report_row(const bench::row& found, std::FILE* out, json& report) {
  std::optional<double> ratio;
  if (found.other)
    ratio = found.own / *found.other;
  else if (found.key == "idle_cpu")
    ratio = found.own;
  auto& entry = report["rows"][found.key] = {{"unit", found.unit}, {"regroup", found.own}};
  if (found.other)
    entry["baseline"] = *found.other;
  if (ratio)
    entry["ratio"] = *ratio;

  std::string verdict;
  if (const auto* aim = std::ranges::find(targets, found.key, &target::key);
      ratio && aim != targets.end()) {
    const bool met = aim->at_least ? *ratio >= aim->bound : *ratio <= aim->bound;
    verdict =
        fmt::format("  {} {}{}", aim->at_least ? ">=" : "<=", aim->bound, met ? "" : " MISSED");
    report["ratios"][found.key] = *ratio;
    entry["met"] = met;
  }
  fmt::print(out, "{:<18}{:>12}{:>12}  {:<12}{:>8}{}\n", found.key, figure(found.own),
             figure(found.other), found.unit, ratio ? fmt::format("{:.3f}", *ratio) : "-", verdict);
  static_cast<void>(std::fflush(out));
}

void require_known(const std::vector<std::string>& wanted) {
  const auto& all = bench::all_measurements();
  std::vector<std::string> names(all.size());
  std::ranges::transform(all, names.begin(), &measurement::name);
  for (const auto& name : wanted) {
    if (std::ranges::count(names, name) == 0)
      throw bad_input{
          fmt::format("--only names {}, which is none of {}", in_quotes(name), listed(names))};
  }
}

} // namespace

bool run_overhead(const shared_flags& shared, const bench_flags& flags, json& report) {
  require_known(flags.only);
  if (shared.ranks_given || shared.world.engine != engine_kind::automatic)
    throw bad_input{"bench overhead sets the ranks and the engine of each row itself"};
  if (!shared.world.nodes.empty())
    throw bad_input{"bench overhead starts nodes of its own, since its baselines run on this "
                    "machine: time other nodes with bench all_reduce"};
  const auto where = planned_placement(shared.world);
  report["backend"] = name_of(where.backend);
  if (where.backend == backend_kind::cuda)
    report["gpu"] = inspect_machine(shared.world)
                        ->gpus.at(static_cast<std::size_t>(where.devices.front()))
                        .name;
  report["ratios"] = report["rows"] = report["skipped"] = json::object();

  auto* out = shared.text();
  fmt::print(out, "{:<18}{:>12}{:>12}  {:<12}{:>8}  target\n", "", "regroup", "baseline", "",
             "ratio");
  for (const auto& [name, run] : bench::all_measurements()) {
    if (!flags.only.empty() && std::ranges::count(flags.only, name) == 0)
      continue;
    try {
      for (const auto& found : run(shared.world, where))
        report_row(found, out, report);
    } catch (const bench::unavailable& why) {
      fmt::print(out, "{:<18}skipped: {}\n", name, why.what());
      report["skipped"][name] = why.what();
    }
  }
  return true;
}

} // namespace regroup::cli
