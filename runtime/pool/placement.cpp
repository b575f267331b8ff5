#include "runtime/pool/placement.hpp"

#include "runtime/base/names.hpp"
#include "runtime/base/network.hpp"
#include "runtime/base/numbers.hpp"
#include "runtime/base/text.hpp"
#include "runtime/pool/gpu_choice.hpp"
#include "runtime/pool/process/worker_files.hpp"

#include <fmt/core.h>

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <set>
#include <utility>

namespace regroup::runtime {
namespace {

template <class... Args>
failure cannot(fmt::format_string<Args...> format, Args&&... args) {
  return {errc::start_failed, no_rank, fmt::format(format, std::forward<Args>(args)...)};
}

bool asks_for_host(const config& settings) {
  return settings.backend == backend_kind::host || settings.engine == engine_kind::gloo;
}

bool asks_for_cuda(const config& settings) {
  return settings.backend == backend_kind::cuda || settings.engine == engine_kind::nccl ||
         !settings.devices.empty() || !settings.device_uuids.empty();
}

bool has_repeats(const std::vector<int>& devices) {
  return std::set(devices.begin(), devices.end()).size() < devices.size();
}

std::optional<failure> check_nodes(const config& settings) {
  using namespace std::chrono_literals;
  const auto& nodes = settings.nodes;
  if (settings.node_timeout < 10ms || settings.node_timeout > 1h)
    return cannot("node_timeout is {:g} s, and must be from 10 ms to 1 h",
                  seconds(settings.node_timeout));
  if (nodes.empty())
    return std::nullopt;
  if (std::ssize(nodes) > settings.ranks)
    return cannot("ranks is {}, which leaves some of the {} nodes without one", settings.ranks,
                  nodes.size());
  for (const auto& node : nodes) {
    if (const auto address = parse_address(node); !address || address->port == 0)
      return cannot("nodes holds {}, which is not HOST:PORT", quote(node));
    if (std::ranges::count(nodes, node) > 1)
      return cannot("nodes holds {} twice", quote(node));
  }
  if (settings.certs.empty())
    return cannot("certs is not set, and nodes are reached only with mutual TLS: regroup certs DIR "
                  "makes a set");
  if (settings.isolation == isolation_kind::thread)
    return cannot("isolation is thread, but a thread of this process cannot run on a node");
  if (settings.engine == engine_kind::direct && nodes.size() > 1)
    return cannot("engine is direct, which needs all ranks on one node");
  if (!settings.worker_path.empty() || !settings.worker_environment.empty())
    return cannot("{} is set, but on a node it is the operator who chooses that",
                  settings.worker_path.empty() ? "worker_environment" : "worker_path");
  return std::nullopt;
}

/// Settles all for one machine's ranks that does not depend on other machines.
std::variant<placement, failure> deal_out(const config& settings, const machine_info& found) {
  placement where{backend_kind::host,
                  settings.engine == engine_kind::gloo ? engine_kind::gloo : engine_kind::direct,
                  {},
                  "as configured"};
  where.spares = settings.isolation == isolation_kind::thread ? 0 : settings.spares;
  if (!asks_for_host(settings) && !asks_for_cuda(settings))
    where.reason = found.gpus.empty() ? "no GPU was found" : "found " + found.gpus.front().name;
  if (asks_for_host(settings) || (!asks_for_cuda(settings) && !found.gpu_present))
    return where;
  if (!found.cuda_problem.empty())
    return cannot("the cuda backend cannot run: {}. To use the CPU, ask for the host backend",
                  found.cuda_problem);

  const auto chosen = usable_gpus(settings, found, settings.nodes.empty());
  if (const auto* problem = std::get_if<failure>(&chosen))
    return *problem;
  const auto& usable = std::get<std::vector<int>>(chosen);
  where.backend = backend_kind::cuda;
  for (std::size_t rank = 0; std::cmp_less(rank, settings.ranks); ++rank) {
    where.devices.push_back(usable[rank % usable.size()]);
    where.gpus.push_back(found.gpus[static_cast<std::size_t>(where.devices.back())]);
  }
  where.shares_gpus = has_repeats(where.devices);
  if (where.shares_gpus && !settings.share_gpus)
    return cannot("{} ranks would have to share GPUs: set share_gpus, or use fewer ranks",
                  settings.ranks);
  const bool one_gpu = std::ranges::count(where.devices, where.devices.front()) == settings.ranks;
  if (settings.engine == engine_kind::direct && !one_gpu)
    return cannot("the direct engine needs all ranks on one GPU: name one in devices, or use nccl");
  if (settings.engine == engine_kind::nccl || !one_gpu)
    where.engine = engine_kind::nccl;
  return where;
}

void decide_on_standby(const config& settings, placement& where) {
  where.standby = settings.recovery == recovery_policy::standby && where.spares != 0 &&
                  where.engine != engine_kind::direct;
}

std::optional<failure> check_recovery(const config& settings) {
  if (settings.max_restarts < 0)
    return cannot("max_restarts is {}, and must not be negative", settings.max_restarts);
  if (settings.max_replays < 0)
    return cannot("max_replays is {}, and must not be negative", settings.max_replays);
  if (settings.spares < 0 || settings.spares > max_spares)
    return cannot("spares is {}, and must be from 0 to {}", settings.spares, max_spares);
  if (settings.on_rank_loss != loss_policy::fail && settings.on_rank_loss != loss_policy::shrink)
    return cannot("on_rank_loss is not one of its named values");
  if (name_of(settings.recovery) == "unknown")
    return cannot("recovery is not one of its named values");
  if (settings.recovery == recovery_policy::standby &&
      (settings.spares == 0 || settings.isolation == isolation_kind::thread))
    return cannot("recovery is standby, which needs spares, but {}",
                  settings.spares == 0 ? "spares is 0" : "threads have none");
  if (settings.revive_after < duration::zero())
    return cannot("revive_after is {:g} s, and must not be negative",
                  seconds(settings.revive_after));
  return std::nullopt;
}

std::optional<failure> check_devices(const config& settings) {
  if (std::ranges::any_of(settings.devices, [](int device) { return device < 0; }))
    return cannot("devices holds a negative number");
  if (!settings.devices.empty() && !settings.device_uuids.empty())
    return cannot("device_uuids and devices are both set: use one");
  for (const auto& uuid : settings.device_uuids) {
    if (digits_of_uuid(uuid).empty())
      return cannot("device_uuids holds {}, which is no UUID", quote(uuid));
  }
  return std::nullopt;
}

} // namespace

std::optional<failure> check_config(const config& settings) {
  if (settings.ranks < 1 || settings.ranks > max_ranks)
    return cannot("ranks is {}, and must be from 1 to {}", settings.ranks, max_ranks);
  if (name_of(settings.backend) == "unknown" || name_of(settings.engine) == "unknown" ||
      name_of(settings.isolation) == "unknown")
    return cannot("backend, engine or isolation is not one of its named values");
  if (asks_for_host(settings) && asks_for_cuda(settings))
    return cannot(
        "backend {}, engine {}{} do not go together: nccl and devices belong to the cuda "
        "backend, gloo to the host backend",
        name_of(settings.backend), name_of(settings.engine),
        settings.devices.empty() && settings.device_uuids.empty() ? "" : " and a list of devices");
  if (auto problem = check_devices(settings))
    return problem;
  for (const auto& [name, value] : {std::pair{"timeout", settings.timeout},
                                    {"run_limit", settings.run_limit},
                                    {"start_limit", settings.start_limit},
                                    {"fence_grace", settings.fence_grace},
                                    {"stop_grace", settings.stop_grace},
                                    {"arena_idle_limit", settings.arena_idle_limit},
                                    {"restart_window", settings.restart_window}}) {
    if (value <= duration::zero())
      return cannot("{} is {:g} s, and must be positive", name, seconds(value));
  }
  if (auto problem = check_recovery(settings))
    return problem;
  if (settings.flight_records > (std::size_t{1} << 20U))
    return cannot("flight_records is {}, and must be at most 2^20", settings.flight_records);
  if (settings.max_open_requests == 0 || settings.max_open_requests > (std::size_t{1} << 24U))
    return cannot("max_open_requests is {}, and must be from 1 to 2^24",
                  settings.max_open_requests);
  if (check_name("name", settings.name) || one_line(settings.name) != settings.name)
    return cannot("name must be 1 to {} bytes of UTF-8, with no control character", longest_name);
  if (settings.isolation == isolation_kind::thread && !settings.worker_environment.empty())
    return cannot("worker_environment is set, but threads have the service's environment");
  if (!settings.worker_template.empty() &&
      (settings.isolation == isolation_kind::thread || !settings.nodes.empty()))
    return cannot("worker_template is set, which needs workers that are processes on this machine");
  for (const auto& entry : settings.worker_environment) {
    if (const auto equals = entry.find('='); equals == 0 || equals == std::string::npos)
      return cannot("worker_environment holds \"{}\", which is not NAME=value", entry);
  }
  return check_nodes(settings);
}

std::optional<failure> check_startable(const config& settings) {
  if (auto problem = check_config(settings))
    return problem;
  if (const auto worker = worker_executable(settings);
      settings.nodes.empty() && ::access(worker.c_str(), X_OK) != 0)
    return cannot("there is no worker executable at {}: set worker_path or REGROUP_WORKER", worker);
  for (const auto& [name, path] :
       {std::pair{"flight_file", settings.flight_file}, {"trace_file", settings.trace_file}}) {
    const std::filesystem::path file = path;
    std::error_code ignored;
    if (const auto kind = symlink_status(file, ignored); exists(kind) && !is_regular_file(kind))
      return cannot("{} is {}, which is no regular file", name, path);
    if (!file.empty() && ::access((file.parent_path() / ".").c_str(), W_OK) != 0)
      return cannot("{} is {}, whose folder cannot be written", name, path);
  }
  return std::nullopt;
}

bool needs_probe(const config& settings) {
  return !asks_for_host(settings);
}

std::variant<placement, failure> place_ranks(const config& settings, const machine_info& found) {
  auto outcome = deal_out(settings, found);
  if (auto* where = std::get_if<placement>(&outcome)) {
    if (auto problem = suit_gpus(settings, {&found, 1}, *where))
      return *problem;
    decide_on_standby(settings, *where);
  }
  return outcome;
}

std::vector<rank_id> ranks_on(const config& settings, std::size_t node) {
  const auto first = [&](std::size_t of) {
    const auto nodes = settings.nodes.size();
    return ((of * static_cast<std::size_t>(settings.ranks)) + nodes - 1) / nodes;
  };
  std::vector<rank_id> ranks(first(node + 1) - first(node));
  std::iota(ranks.begin(), ranks.end(), static_cast<rank_id>(first(node)));
  return ranks;
}

std::variant<placement, failure> place_on_nodes(const config& settings,
                                                std::span<const machine_info> found) {
  placement all{.spares = settings.spares};
  for (std::size_t node = 0; node < found.size(); ++node) {
    auto part = settings;
    part.ranks = static_cast<int>(ranks_on(settings, node).size());
    const auto outcome = deal_out(part, found[node]);
    if (const auto* problem = std::get_if<failure>(&outcome))
      return cannot("on node {}, {}", settings.nodes[node], problem->cause);
    const auto& there = std::get<placement>(outcome);
    if (node == 0)
      std::tie(all.backend, all.engine, all.reason) =
          std::tie(there.backend, there.engine, there.reason);
    if (there.backend != all.backend)
      return cannot("of the nodes {} and {}, only one has a GPU: ask for the host backend",
                    settings.nodes.front(), settings.nodes[node]);
    all.devices.insert(all.devices.end(), there.devices.begin(), there.devices.end());
    all.gpus.insert(all.gpus.end(), there.gpus.begin(), there.gpus.end());
    all.nodes.insert(all.nodes.end(), static_cast<std::size_t>(part.ranks), static_cast<int>(node));
  }
  if (found.size() > 1)
    all.engine = all.backend == backend_kind::cuda ? engine_kind::nccl : engine_kind::gloo;
  std::set<std::string> cards;
  for (const auto& gpu : all.gpus)
    all.shares_gpus |= !cards.insert(gpu.uuid).second;
  if (all.shares_gpus && !settings.share_gpus)
    return cannot("two nodes offer the same GPU: set share_gpus, or give each its own with "
                  "CUDA_VISIBLE_DEVICES");
  if (auto problem = suit_gpus(settings, found, all))
    return *problem;
  decide_on_standby(settings, all);
  return all;
}

std::map<dtype, std::string> unsupported_reductions(const placement& where) {
  for (const auto& gpu : where.gpus) {
    if (gpu.compute_capability < 90 && where.engine == engine_kind::nccl) {
      const auto reason = fmt::format("NCCL reduces fp8 only on sm_90 and later, and {} is sm_{}",
                                      gpu.name, gpu.compute_capability);
      return {{dtype::f8e4m3, reason}, {dtype::f8e5m2, reason}};
    }
  }
  return {};
}

} // namespace regroup::runtime
