#include "tools/check/plan.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace regroup::check {
namespace {

class planner {
public:
  planner(int ranks, world_capabilities offer)
      : everyone_(static_cast<std::size_t>(ranks)), offer_{std::move(offer)} {
    std::iota(everyone_.begin(), everyone_.end(), 0);
  }

  std::vector<test_case> plan(bool has_kernels) {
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
    add_built_ins();
    add_users_code("task");
    if (has_kernels)
      add_users_code("launch");
    add_sequence();
    return std::move(cases_);
  }

private:
  const std::vector<dtype>& types_for(const std::string& name) const {
    return reduces(name) ? offer_.reducible_types : offer_.types;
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
            .in_place = in_place && runs_in_place(name),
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
      if (in_place && !runs_in_place(name))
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
      if (!reduces(name)) {
        add(name, op::sum, scaling::none);
        continue;
      }
      for (const auto reduction : offer_.ops)
        add(name, reduction, scaling::none);
      add("premul_sum", op::sum, scaling::host_scalars);
      add("premul_sum", op::sum, scaling::device_scalars);
    }
  }

  /// Adds a case for each type, with every collective in it.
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

  compute_spec compute(const std::string& work, dtype type, std::size_t count) {
    const auto rank = everyone_[++turn_ % everyone_.size()];
    const bool may_alias = work == "scale" || work == "task" || work == "launch";
    return {work, rank, rank, type, type, count, may_alias && turn_ % 3 != 0, turn_ % 5 < 2};
  }

  void add_compute(std::vector<compute_spec> specs, bool kills = false) {
    const auto subject = specs.front().work;
    cases_.push_back({subject, route::plain, {}, kills, std::move(specs)});
  }

  void add_built_ins() {
    for (const std::string work : {"fill", "copy", "cast", "scale", "axpy"}) {
      for (const auto type : offer_.types) {
        std::vector specs{compute(work, type, 4097), compute(work, type, 3),
                          compute(work, type, 0)};
        if (work == "copy")
          specs.emplace_back(compute(work, type, 1031)).from_rank =
              everyone_[(turn_ + 1) % everyone_.size()];
        for (const auto other : work == "cast" ? offer_.types : std::vector<dtype>{})
          specs.emplace_back(compute(work, type, 1031)).from_type = other;
        add_compute(std::move(specs));
      }
      add_compute({compute(work, dtype::u32, 262'145)}, true);
    }
  }

  void add_users_code(const std::string& work) {
    for (const auto count : {0U, 1U, 255U, 4097U, 100'003U, 33U})
      add_compute({compute(work, dtype::u32, count)});
    add_compute({compute(work, dtype::u32, 262'145)}, true);
    cases_.back().computes.front().in_place = false; // or the kill would meet only its backup
  }

  /// Each collective and some compute, as one request. Some of that is built in, since workers that
  /// are threads put no task into a graph.
  void add_sequence() {
    for (const bool kills : {false, true}) {
      auto& made = cases_.emplace_back(test_case{"sequence", route::sequence, {}, kills});
      for (const auto& name : offer_.collectives) {
        made.trials.push_back(next(name, dtype::u32, turn_ % 3 != 0));
        made.computes.push_back(
            compute(made.computes.size() % 4 == 0 ? "axpy" : "task", dtype::u32, 1031));
      }
    }
  }

  std::vector<rank_id> everyone_;
  world_capabilities offer_;
  std::vector<test_case> cases_;
  std::size_t turn_ = 0;
};

} // namespace

std::vector<rank_id> team_ranks(int ranks) {
  std::vector<rank_id> members(static_cast<std::size_t>(std::max(ranks - 1, 1)));
  std::ranges::generate(members, [next = ranks]() mutable { return --next; });
  return members;
}

std::vector<test_case> for_resident_kernel(std::vector<test_case> cases, engine_kind engine) {
  constexpr std::size_t most_elements = 4096;
  for (auto& one : cases) {
    std::erase_if(one.trials, [&](const trial_spec& each) {
      return each.count > most_elements || engine != engine_kind::direct ||
             !reduces(each.collective);
    });
    std::erase_if(one.computes, [](const compute_spec& each) {
      return each.count > most_elements || each.work == "task" || each.work == "launch";
    });
    one.subject = "resident";
    one.follows_closely = true;
  }
  std::erase_if(cases, [](const test_case& one) {
    return one.kills || one.via != route::plain || (one.trials.empty() && one.computes.empty());
  });
  return cases;
}

std::vector<test_case> plan_cases(int ranks, world_capabilities offer, bool has_kernels) {
  return planner{ranks, std::move(offer)}.plan(has_kernels);
}

} // namespace regroup::check
