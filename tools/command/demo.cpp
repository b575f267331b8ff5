// regroup demo: trains a model twice, with faults in the second run, and compares the weights.

#include "tools/command/training.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace regroup::cli {

bool run_demo(shared_flags shared, json& report) {
  constexpr int steps = 60;
  choose_default_ranks(shared);
  // The direct engine has no communicator to rebuild, and so less to show.
  placement where;
  const bool threads = shared.world.isolation == isolation_kind::thread;
  if (auto& engine = shared.world.engine; engine == engine_kind::automatic) {
    where = planned_placement(shared.world);
    const auto on_gpu = threads ? where.engine : engine_kind::nccl;
    engine = where.backend == backend_kind::cuda ? on_gpu : engine_kind::gloo;
  }
  testing::harness faults;
  const bool injects = !has_own_workers(shared.world);
  running_world world{injects ? faults.admit(shared.world) : shared.world, where.reason};
  world.describe(report);
  auto* out = shared.text();

  fmt::print(out, "Training {} weights data-parallel in the workers for {} steps.\n",
             initial_weights().size(), steps);
  const code::own_code code{world.client()};
  const auto calm = train(world, code, steps, false);
  const auto& expected = calm.models.front();
  fmt::print(out, "Undisturbed, the loss goes from {:.4f} to {:.4f}. Again, disturbed:\n\n",
             loss_of(initial_weights()), loss_of(expected));

  world.await_spares();
  const auto disturbed = train(world, code, steps, true, injects ? &faults : nullptr);
  report["timeline"] = json::array();
  for (const auto& [milliseconds, kind, detail] : disturbed.timeline) {
    fmt::print(out, "{:8.1f} ms  {:<11}{}\n", milliseconds, kind, detail);
    report["timeline"].push_back({{"ms", milliseconds}, {"event", kind}, {"detail", detail}});
  }

  const auto bits = [](const toy_weights& model) { return std::as_bytes(std::span{model}); };
  const bool identical = std::ranges::all_of(disturbed.models, [&](const toy_weights& model) {
    return std::ranges::equal(bits(model), bits(expected));
  });
  const auto after = world.client().call(status{});
  report["steps"] = steps;
  report["loss"] = loss_of(disturbed.models.front());
  report["rebuilds"] = after.rebuilds;
  report["replays"] = after.replays;
  report["identical"] = identical;
  if (after.replays == 0)
    throw std::runtime_error{"the fault missed the all-reduce, so the run shows nothing"};
  fmt::print(out, "\nThe loss is {:.4f}. The weights on all ranks {}\n",
             loss_of(disturbed.models.front()),
             identical ? "are identical to the undisturbed run's, bit for bit."
                       : "should be identical to the undisturbed run's, and ARE NOT.");
  return identical;
}

} // namespace regroup::cli
