// regroup doctor: what this machine offers, what a world would choose, and what to do about gaps.

#include "tools/command/running_world.hpp"

#include <regroup/inspect.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace regroup::cli {

namespace {

void show_line(std::FILE* out, std::string_view label, std::string_view text) {
  fmt::print(out, "{:<9}{}\n", label, text);
}

void show_machine(const machine_info& machine, std::FILE* out, json& report) {
  const auto version = [&](const char* label, const char* key, const std::string& found) {
    show_line(out, label, found.empty() ? "not found" : found);
    report[key] = found.empty() ? json{} : json(found);
  };
  report["built_with_cuda"] = machine.built_with_cuda;
  show_line(out, "build", machine.built_with_cuda ? "with CUDA" : "without CUDA");
  version("CAF", "caf", caf_version());
  version("driver", "driver",
          machine.driver_version.empty() ? "" : "CUDA " + machine.driver_version);
  version("NCCL", "nccl", machine.nccl_version);
  report["gpus"] = json::array();
  for (const auto& gpu : machine.gpus) {
    show_line(out, fmt::format("GPU {}", report["gpus"].size()),
              fmt::format("{}, sm_{}, {} MiB, UUID {}{}{}", gpu.name, gpu.compute_capability,
                          gpu.memory_bytes >> 20U, gpu.uuid, gpu.exclusive ? ", exclusive" : "",
                          gpu.mps ? ", MPS" : ""));
    if (!gpu.problem.empty())
      show_line(out, "", "not usable, as " + gpu.problem);
    report["gpus"].push_back({{"name", gpu.name},
                              {"compute_capability", gpu.compute_capability},
                              {"memory_bytes", gpu.memory_bytes},
                              {"uuid", gpu.uuid},
                              {"exclusive", gpu.exclusive},
                              {"mps", gpu.mps},
                              {"problem", gpu.problem.empty() ? json{} : json(gpu.problem)}});
  }
  if (machine.gpus.empty())
    show_line(out, "GPUs", machine.gpu_present ? "present, but not usable" : "none");

  report["advice"] = json::array();
  if (!machine.cuda_problem.empty())
    report["advice"].push_back(machine.cuda_problem);
  else if (!machine.nccl_problem.empty())
    report["advice"].push_back(machine.nccl_problem);
}

void show_choice(const placement& where, std::FILE* out, json& report) {
  report["backend"] = name_of(where.backend);
  report["engine"] = name_of(where.engine);
  show_line(
      out, "backend",
      fmt::format("{} with {} ({})", name_of(where.backend), name_of(where.engine), where.reason));
  report["caveats"] = where.caveats;
  for (const auto& caveat : where.caveats)
    fmt::print(out, "\n{}\n", caveat);
}

/// Only a world that has started shows that the nodes' workers reach each other.
void visit_nodes(shared_flags shared, json& report) {
  choose_default_ranks(shared);
  shared.world.spares = 0;
  shared.world.recovery = recovery_policy::rebuild;
  const auto seen = running_world{shared.world}.client().call(status{});
  const bool inspected =
      shared.world.backend != backend_kind::host && shared.world.engine != engine_kind::gloo;
  for (const auto& node : seen.nodes) {
    show_line(shared.text(), "node", node.address);
    report["nodes"].push_back({{"address", node.address}});
    if (inspected)
      show_machine(node.machine, shared.text(), report["nodes"].back());
    fmt::print(shared.text(), "\n");
  }
  show_choice(seen.placement, shared.text(), report);
}

} // namespace

bool run_doctor(const shared_flags& shared, json& report) {
  if (!shared.world.nodes.empty()) {
    visit_nodes(shared, report);
    return true;
  }
  require_valid(shared.world);
  const auto machine = inspect_machine(shared.world).value();
  const auto where = plan_placement(shared.world, machine);
  show_machine(machine, shared.text(), report);
  if (!where) {
    report["backend"] = report["engine"] = nullptr;
    show_line(shared.text(), "backend", "none");
    throw std::runtime_error{where.error().cause};
  }
  show_choice(*where, shared.text(), report);
  if (!machine.cuda_problem.empty())
    fmt::print(shared.text(), "\nThe cuda backend cannot run, because {}.\n", machine.cuda_problem);
  else if (!machine.nccl_problem.empty())
    fmt::print(shared.text(), "\nThe nccl engine cannot run, because {}.\n", machine.nccl_problem);
  return true;
}

} // namespace regroup::cli
