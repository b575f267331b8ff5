#include "tools/bench/workload.hpp"

#include "tools/check/reference.hpp"

namespace regroup::bench {
namespace {

/// A prime, so that data which lands at the wrong offset shows.
constexpr std::size_t longest_period = 500'009;

/// Calls `visit` with each slice of `period` elements, of which the last may be shorter.
template <class F>
void for_each_period(const any_buffer& whole, std::size_t period, F visit) {
  for (std::size_t at = 0; at < whole.count(); at += period)
    visit(whole.slice(at, std::min(period, whole.count() - at)));
}

} // namespace

workload::workload(const basic_client& world, const workload_spec& spec)
    : world_{world}, operations_(spec.sets), periods_(spec.sets) {
  std::mt19937_64 random{std::random_device{}()};
  const auto count = spec.bytes / size_of(spec.type);
  const auto ranks = std::ssize(world.call(status{}).devices);
  // Rank by rank, since workers that share a GPU are slow to take turns.
  for (rank_id rank = 0; rank < ranks; ++rank) {
    std::vector<pending<done>> uploads;
    for (std::size_t set = 0; set < spec.sets; ++set) {
      auto& next = operations_[set];
      next.op = spec.reduction;
      next.inputs.push_back(world.call(allocate{rank, spec.type, count}));
      if (!spec.in_place)
        next.outputs.push_back(world.call(allocate{rank, spec.type, count}));
      const auto& data = periods_[set].emplace_back(
          check::random_data(spec.type, std::min(count, longest_period), random));
      for_each_period(next.inputs.back(), data.count(), [&](const any_buffer& part) {
        uploads.push_back(world.submit(upload{part, check::slice(data, 0, part.count())}));
      });
    }
    for (const auto& reply : uploads)
      reply.get().value();
  }
}

std::vector<request> workload::requests(const options& how) const {
  std::vector<request> all;
  for (auto next : operations_) {
    next.options = how;
    all.emplace_back(collective{std::move(next)});
  }
  return all;
}

void workload::verify() const {
  for (std::size_t set = 0; set < operations_.size(); ++set) {
    const auto& ran = operations_[set];
    const auto& outputs = ran.outputs.empty() ? ran.inputs : ran.outputs;
    const auto first = world_.call(download{outputs[0].slice(0, periods_[set][0].count())});
    auto wrong = check::reduction_error(ran.op.plain(), periods_[set], first);
    for (const auto& output : outputs) {
      for_each_period(output, first.count(), [&](const any_buffer& part) {
        if (!check::same_bits(world_.call(download{part}), check::slice(first, 0, part.count())))
          wrong = "equal inputs gave different bits";
      });
    }
    if (!wrong.empty())
      throw std::runtime_error{"a benchmark's result is wrong: " + wrong};
  }
}

} // namespace regroup::bench
