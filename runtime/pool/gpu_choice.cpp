#include "runtime/pool/gpu_choice.hpp"

#include "runtime/base/names.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <numeric>

namespace regroup::runtime {
namespace {

failure no_gpu_for(std::string cause) {
  return {errc::start_failed, no_rank, std::move(cause)};
}

/// From 2.30 on, NCCL takes several ranks on one GPU if it is told to.
bool lets_ranks_share(const machine_info& machine) {
  const auto dot = machine.nccl_version.find('.');
  return dot != std::string::npos &&
         std::pair{std::stoi(machine.nccl_version),
                   std::stoi(machine.nccl_version.substr(dot + 1))} >= std::pair{2, 30};
}

std::vector<int> named_by(const std::string& uuid, const machine_info& found) {
  std::vector<int> numbers;
  for (int number = 0; const auto& gpu : found.gpus) {
    if (gpu.uuid.starts_with(digits_of_uuid(uuid)))
      numbers.push_back(number);
    ++number;
  }
  return numbers;
}

void list_caveats(const config& settings, placement& where) {
  const bool processes = settings.isolation == isolation_kind::process;
  if (processes && std::ranges::any_of(where.gpus, &gpu_info::exclusive)) {
    where.spares = 0;
    where.caveats.emplace_back(
        "A GPU is in exclusive-process mode, which allows one context: there are no spares, a new "
        "worker waits for the last one's exit, and the service cannot lease GPU memory.");
  }
  if (std::ranges::any_of(where.gpus, &gpu_info::mps)) {
    where.spares = 0;
    where.caveats.emplace_back(
        "A GPU is shared through MPS, where a kernel's fault ends every client of that GPU: there "
        "are no spares, and a request may be blamed for another client's fault.");
    if (processes)
      where.caveats.emplace_back(
          "Under MPS a process's exit does not stop its kernels: if a worker is killed or crashes "
          "with work in hand, the buffers of all ranks on its GPU are lost.");
  }
}

} // namespace

std::string digits_of_uuid(std::string_view text) {
  if (text.starts_with("GPU-") || text.starts_with("MIG-"))
    text.remove_prefix(4);
  std::string digits;
  for (const char each : text) {
    if (const auto c = static_cast<unsigned char>(each); std::isxdigit(c) != 0)
      digits += static_cast<char>(std::tolower(c));
    else if (c != '-')
      return {};
  }
  return digits;
}

std::variant<std::vector<int>, failure> usable_gpus(const config& settings,
                                                    const machine_info& found, bool alone) {
  auto usable = settings.devices;
  for (const auto& uuid : settings.device_uuids) {
    const auto named = named_by(uuid, found);
    if (named.size() > 1 || (named.empty() && alone))
      return no_gpu_for(fmt::format("device_uuids holds {}, which names {} visible GPUs",
                                    quote(uuid), named.size()));
    usable.insert(usable.end(), named.begin(), named.end());
  }
  if (usable.empty() && settings.device_uuids.empty()) {
    usable.resize(found.gpus.size());
    std::iota(usable.begin(), usable.end(), 0);
  }
  if (usable.empty())
    return no_gpu_for(found.gpus.empty() ? "the cuda backend cannot run: no GPU is visible"
                                         : "device_uuids names no GPU that is visible");
  if (const int highest = std::ranges::max(usable); highest >= std::ssize(found.gpus))
    return no_gpu_for(fmt::format("devices names GPU {}, but the last visible one is {}", highest,
                                  found.gpus.size() - 1));
  usable.resize(std::min(usable.size(), static_cast<std::size_t>(settings.ranks)));
  for (const int number : usable) {
    if (const auto& gpu = found.gpus[static_cast<std::size_t>(number)]; !gpu.problem.empty())
      return no_gpu_for(fmt::format("GPU {} ({}) cannot be used, as {}: name others in devices",
                                    number, gpu.name, gpu.problem));
  }
  return usable;
}

std::optional<failure> suit_gpus(const config& settings, std::span<const machine_info> found,
                                 placement& where) {
  const bool processes = settings.isolation == isolation_kind::process;
  for (const auto& gpu : where.gpus) {
    if (gpu.exclusive && processes && std::ranges::count(where.gpus, gpu.uuid, &gpu_info::uuid) > 1)
      return no_gpu_for(fmt::format("{} is in exclusive-process mode, so ranks cannot share it as "
                                    "processes: use a GPU for each, or isolation thread",
                                    gpu.name));
  }
  list_caveats(settings, where);
  // Actors use NCCL through PyTorch, whatever the engine.
  where.shares_over_sockets =
      where.shares_gpus &&
      (where.engine == engine_kind::nccl || !settings.worker_template.empty()) &&
      (settings.share_over_sockets || !std::ranges::all_of(found, lets_ranks_share));
  if (where.engine != engine_kind::nccl)
    return std::nullopt;
  for (std::size_t node = 0; node < found.size(); ++node) {
    if (const auto& problem = found[node].nccl_problem; !problem.empty())
      return no_gpu_for(
          fmt::format("{}the nccl engine cannot run: {}",
                      found.size() == 1 ? "" : "on node " + settings.nodes[node] + ", ", problem));
  }
  if (where.shares_gpus && !processes)
    return no_gpu_for("NCCL takes ranks that share a GPU only as processes: use the direct engine, "
                      "a GPU for each rank, or isolation process");
  return std::nullopt;
}

} // namespace regroup::runtime
