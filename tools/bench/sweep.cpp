// regroup bench COLLECTIVE: time and bandwidth by size, with the flags and columns of nccl-tests.

#include "tools/bench/driver.hpp"
#include "tools/check/trial.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

namespace regroup::cli {
namespace {

using check::trial_spec;

/// What nccl-tests calls each of `all_dtypes`.
constexpr std::array<std::string_view, all_dtypes.size()> nccl_type_names{
    "int8", "uint8",    "int32", "uint32", "int64",  "uint64",
    "half", "bfloat16", "float", "double", "f8e4m3", "f8e5m2"};

std::string_view nccl_name(dtype type) {
  return nccl_type_names.at(static_cast<std::size_t>(type));
}

/// Underscores do not count, so nccl-tests' alltoall and sendrecv work too.
std::string find_collective(const std::string& given) {
  const auto bare = [](std::string name) {
    std::erase(name, '_');
    return name;
  };
  const auto names = collective_names();
  const auto found = std::ranges::find(names, bare(given), bare);
  if (found == names.end())
    throw bad_input{fmt::format("bench cannot time {}: it takes overhead, {}", in_quotes(given),
                                listed(names))};
  return *found;
}

std::vector<dtype> find_types(const std::string& given) {
  std::vector<dtype> types;
  std::ranges::copy_if(all_dtypes, std::back_inserter(types), [&](dtype type) {
    return given == "all" || given == name_of(type) || given == nccl_name(type);
  });
  if (types.empty())
    throw bad_input{fmt::format("-d is {}, which is none of all, {}", in_quotes(given),
                                listed(nccl_type_names))};
  return types;
}

std::vector<op> find_ops(const std::string& given) {
  std::vector<op> ops;
  std::ranges::copy_if(all_ops, std::back_inserter(ops),
                       [&](op one) { return given == "all" || given == name_of(one); });
  if (ops.empty())
    throw bad_input{
        fmt::format("-o is {}, which is none of all, sum, prod, min, max, avg", in_quotes(given))};
  return ops;
}

/// Such as 8, 4K or 1.5g.
std::size_t parse_size(std::string_view flag, const std::string& given) {
  constexpr double largest = 1ULL << 40U;
  double value = -1;
  const auto* end = given.data() + given.size();
  const std::string_view unit{std::from_chars(given.data(), end, value).ptr, end};
  const auto power =
      unit.size() == 1 ? std::string_view{"kKmMgG"}.find(unit) : std::string_view::npos;
  if (power != std::string_view::npos)
    value *= static_cast<double>(1ULL << (10 * (1 + (power / 2))));
  if ((!unit.empty() && power == std::string_view::npos) || std::signbit(value) ||
      !std::isless(value, largest))
    throw bad_input{fmt::format("{} is {}, which is not a size below 1024G such as 8, 4K or 128M",
                                flag, in_quotes(given))};
  return static_cast<std::size_t>(value);
}

std::vector<std::size_t> sizes_of(const bench_flags& flags) {
  const auto first = parse_size("-b", flags.min_bytes);
  const auto last = parse_size("-e", flags.max_bytes);
  if (first > last)
    throw bad_input{fmt::format("-b is {} bytes, which is more than -e, {}", first, last)};
  std::vector<std::size_t> sizes{first};
  while (sizes.back() <= last / flags.factor && last != 0)
    sizes.push_back(std::max<std::size_t>(sizes.back() * flags.factor, 1));
  return sizes;
}

/// A size is that of a collective's larger side, which in these has a block for each rank.
bool has_blocks(const std::string& name) {
  return name != "all_reduce" && name != "reduce" && name != "broadcast" && name != "send_recv";
}

bool has_root(const std::string& name) {
  return name == "reduce" || name == "broadcast" || name == "gather" || name == "scatter";
}

/// Turns bytes a second into the load on the busiest link of a ring, as nccl-tests does.
double bus_factor(const trial_spec& spec) {
  const auto ranks = static_cast<double>(spec.ranks.size());
  if (spec.collective == "all_reduce")
    return 2 * (ranks - 1) / ranks;
  return has_blocks(spec.collective) ? (ranks - 1) / ranks : 1;
}

class sweep {
public:
  sweep(const shared_flags& shared, const bench_flags& flags, json& report)
      : world_{shared.world}, flags_{flags}, out_{shared.text()}, report_{report} {
    world_.describe(report);
    report["rows"] = json::array();
    fmt::print(out_, "#{:>72}{:>32}\n", "out-of-place", "in-place");
    const auto line = [&](auto size, auto count, auto type, auto reduction, auto root,
                          auto... own) {
      const auto figures = fmt::format("{:>9}{:>8}{:>8}{:>7}", own...);
      fmt::print(out_, "#{:>11}{:>14}{:>10}{:>8}{:>8}{}{}\n", size, count, type, reduction, root,
                 figures, figures);
    };
    line("size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong");
    line("(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "");
  }

  const basic_client& client() const { return world_.client(); }

  void add_row(trial_spec spec, std::size_t size) {
    const auto blocks = has_blocks(spec.collective) ? spec.ranks.size() : 1;
    spec.count = size / blocks / size_of(spec.type);
    const auto bytes = spec.count * blocks * size_of(spec.type);
    const auto reduction = check::reduces(spec.collective) ? name_of(spec.reduction) : "none";
    const auto root = has_root(spec.collective) ? flags_.root : -1;
    json row{{"size", bytes},
             {"count", spec.count},
             {"type", name_of(spec.type)},
             {"redop", reduction},
             {"root", root}};
    auto text = fmt::format("{:>12}{:>14}{:>10}{:>8}{:>8}", bytes, spec.count, nccl_name(spec.type),
                            reduction, root);
    text += measure(spec, bytes, row["out_of_place"]);
    spec.in_place = true;
    text += measure(spec, bytes, row["in_place"]);
    fmt::print(out_, "{}\n", text);
    static_cast<void>(std::fflush(out_));
    report_["rows"].push_back(std::move(row));
  }

  bool finish() {
    const auto average = bus_total_ / std::max(measured_, 1);
    fmt::print(out_, "# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:.4g}\n", wrong_,
               wrong_ == 0 ? "OK" : "FAILED", average);
    report_["wrong"] = wrong_;
    report_["avg_busbw"] = average;
    return wrong_ == 0;
  }

private:
  /// Fills in `figures`, and returns their columns.
  std::string measure(const trial_spec& spec, std::size_t bytes, json& figures) {
    if (spec.in_place && !check::runs_in_place(spec.collective))
      return fmt::format("{0:>9}{0:>8}{0:>8}{0:>7}", "N/A");
    const check::trial data{client(), spec, random_};
    const std::vector<bench::request> requests{data.whole()};
    bench::time_each(world_, requests, 1);
    const auto wrong = data.wrong_elements();
    bench::time_each(world_, requests, flags_.warmups);
    // A few are open, as nccl-tests queues its runs. They use the same buffers, so none overlap.
    const auto time = bench::time_pipelined(world_, requests, flags_.iterations, 4);
    const auto algbw = static_cast<double>(bytes) / time / 1e3;
    const auto busbw = algbw * bus_factor(spec);
    figures = {{"time_us", time}, {"algbw", algbw}, {"busbw", busbw}, {"wrong", wrong}};
    wrong_ += wrong;
    bus_total_ += busbw;
    ++measured_;
    return fmt::format(" {:>8.2f} {:>7.2f} {:>7.2f} {:>6}", time, algbw, busbw, wrong);
  }

  running_world world_;
  const bench_flags& flags_;
  std::FILE* out_;
  json& report_;
  std::mt19937_64 random_{std::random_device{}()};
  std::size_t wrong_ = 0;
  double bus_total_ = 0;
  int measured_ = 0;
};

} // namespace

bool run_sweep(shared_flags shared, const bench_flags& flags, json& report) {
  choose_default_ranks(shared);
  trial_spec spec{.collective = find_collective(flags.subject),
                  .ranks = std::vector<rank_id>(static_cast<std::size_t>(shared.world.ranks)),
                  .root = static_cast<std::size_t>(flags.root),
                  .regular = true};
  std::iota(spec.ranks.begin(), spec.ranks.end(), 0);
  auto types = find_types(flags.type);
  auto ops = find_ops(flags.reduction);
  const auto sizes = sizes_of(flags);
  if (spec.root >= spec.ranks.size())
    throw bad_input{fmt::format("-r is {}, and there are {} ranks", flags.root, spec.ranks.size())};
  if (!flags.only.empty())
    throw bad_input{"--only belongs to bench overhead"};

  report["collective"] = spec.collective;
  sweep table{shared, flags, report};
  if (!check::reduces(spec.collective))
    ops = {op::sum};
  else if (flags.type == "all")
    types = table.client().call(capabilities{}).reducible_types;
  for (const auto type : types) {
    for (const auto reduction : ops) {
      spec.type = type;
      spec.reduction = reduction;
      for (const auto size : sizes)
        table.add_row(spec, size);
    }
  }
  return table.finish();
}

} // namespace regroup::cli
