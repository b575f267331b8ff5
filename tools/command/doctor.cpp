// regroup doctor: what this machine offers, what a world would choose, and what to do about gaps.

#include "tools/command/running_world.hpp"

#include <regroup/world.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace regroup::cli {

bool run_doctor(const shared_flags& shared, json& report) {
  require_valid(shared.world);
  const auto machine = inspect_machine(shared.world).value();
  const auto where = plan_placement(shared.world, machine);

  const auto line = [&](std::string_view label, std::string_view text) {
    fmt::print(shared.text(), "{:<9}{}\n", label, text);
  };
  const auto version = [&](const char* label, const char* key, const std::string& found) {
    line(label, found.empty() ? "not found" : found);
    report[key] = found.empty() ? json{} : json(found);
  };

  report["built_with_cuda"] = machine.built_with_cuda;
  line("build", machine.built_with_cuda ? "with CUDA" : "without CUDA");
  version("CAF", "caf", caf_version());
  version("driver", "driver",
          machine.driver_version.empty() ? "" : "CUDA " + machine.driver_version);
  version("NCCL", "nccl", machine.nccl_version);
  report["gpus"] = json::array();
  for (const auto& gpu : machine.gpus) {
    line(fmt::format("GPU {}", report["gpus"].size()),
         fmt::format("{}, sm_{}, {} MiB", gpu.name, gpu.compute_capability,
                     gpu.memory_bytes >> 20U));
    report["gpus"].push_back({{"name", gpu.name},
                              {"compute_capability", gpu.compute_capability},
                              {"memory_bytes", gpu.memory_bytes}});
  }
  if (machine.gpus.empty())
    line("GPUs", machine.gpu_present ? "present, but not usable" : "none");

  report["advice"] = json::array();
  if (!machine.cuda_problem.empty())
    report["advice"].push_back(machine.cuda_problem);
  if (!where) {
    report["backend"] = report["engine"] = nullptr;
    line("backend", "none");
    throw std::runtime_error{where.error().cause};
  }
  report["backend"] = name_of(where->backend);
  report["engine"] = name_of(where->engine);
  line("backend", fmt::format("{} with {} ({})", name_of(where->backend), name_of(where->engine),
                              where->reason));
  if (!machine.cuda_problem.empty())
    fmt::print(shared.text(), "\nThe cuda backend cannot run, because {}.\n", machine.cuda_problem);
  return true;
}

} // namespace regroup::cli
