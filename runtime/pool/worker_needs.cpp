#include "runtime/pool/worker_needs.hpp"

#include "runtime/base/limits.hpp"
#include "runtime/link/gloo_needs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace regroup::runtime {
namespace {

/// Before 2.30 NCCL refuses two ranks on one GPU, unless it takes them for different hosts. So the
/// second ranks of a machine's GPUs are one more host, the third ranks another, and so on. Ranks
/// within each keep their NVLink, and the first keep their machine's own name.
void share_over_sockets(const placement& where, std::size_t rank, std::vector<std::string>& to) {
  const auto earlier =
      std::ranges::count(std::span{where.gpus}.first(rank), where.gpus[rank].uuid, &gpu_info::uuid);
  if (earlier != 0)
    to.push_back(fmt::format("NCCL_HOSTID=regroup-{}-{}",
                             where.nodes.empty() ? 0 : where.nodes[rank], earlier));
  // All ranks must use one network, and between nodes that is the operator's choice.
  if (where.nodes.empty())
    to.insert(to.end(), {"NCCL_NET=Socket", "NCCL_IB_DISABLE=1"});
}

void set_up_nccl(const placement& where, std::size_t rank, worker_spec& spec) {
  spec.defaults = {
      // By default NCCL connects at the first collective, which after a fault waits for the fence.
      "NCCL_RUNTIME_CONNECT=0",
      // An abort can hang with NVLink SHARP, whose slots are also too few for repeated rebuilds.
      "NCCL_NVLS_ENABLE=0",
      // A graph would have its peers map the buffers of one run, which the next may not have.
      "NCCL_GRAPH_REGISTER=0",
      // A communicator's threads free blocks of megabytes. Unless told a threshold, glibc then
      // keeps such blocks in each thread's heap, and every rebuild has new threads.
      "MALLOC_MMAP_THRESHOLD_=1048576",
  };
  if (!where.shares_gpus)
    return;
  spec.environment = {"NCCL_RAS_ENABLE=0"};
  if (where.nodes.empty())
    spec.environment.emplace_back("NCCL_SOCKET_IFNAME==lo");
  if (where.shares_over_sockets)
    share_over_sockets(where, rank, spec.environment);
  else
    spec.environment.emplace_back("NCCL_MULTI_RANK_GPU_ENABLE=1");
}

std::uint64_t local_ports() {
  std::ifstream range{"/proc/sys/net/ipv4/ip_local_port_range"};
  range.imbue(std::locale::classic());
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  return range >> first >> last ? last - first + 1 : ~std::uint64_t{0};
}

failure too_few(std::size_t ranks, std::string_view what, std::uint64_t needed, std::uint64_t limit,
                std::string_view remedy) {
  return {errc::start_failed, no_rank,
          fmt::format("{} ranks need {} {}, and the limit is {}: {}", ranks, needed, what, limit,
                      remedy)};
}

} // namespace

worker_spec spec_for(const config& settings, const placement& where, rank_id rank) {
  const auto index = static_cast<std::size_t>(rank);
  worker_spec spec{.setup = {.rank = rank,
                             .backend = where.backend,
                             .engine = where.engine,
                             .isolation = settings.isolation,
                             .connect_limit = settings.start_limit},
                   .spares = where.spares};
  if (where.backend == backend_kind::cuda) {
    spec.setup.gpu.assign(where.gpus[index].uuid);
    spec.work_outlives_it = where.gpus[index].mps && settings.isolation == isolation_kind::process;
  }
  const bool for_actors = where.backend == backend_kind::cuda && !settings.worker_template.empty();
  if (where.engine == engine_kind::nccl || for_actors)
    set_up_nccl(where, index, spec);
  spec.environment.insert(spec.environment.end(), settings.worker_environment.begin(),
                          settings.worker_environment.end());
  // The environment could override the communicator's own setting, and one that blocks cannot be
  // aborted safely. PyTorch's must block, and NCCL ignores an empty value.
  if (where.engine == engine_kind::nccl)
    spec.environment.emplace_back(for_actors ? "NCCL_COMM_BLOCKING=" : "NCCL_COMM_BLOCKING=0");
  return spec;
}

std::optional<failure> check_resources(const config& settings, const placement& where,
                                       std::size_t ranks) {
  // A worker has a socket, a doorbell, a pipe and a handle, and a thread the other ends as well. A
  // rank has at least an arena for buffers and one for scratch.
  constexpr std::uint64_t for_process = 4;
  constexpr std::uint64_t for_thread = 6;
  constexpr std::uint64_t for_arenas = 2;
  constexpr std::uint64_t to_start_one = 16;
  const bool threads = settings.isolation == isolation_kind::thread;
  const bool gloo = where.engine == engine_kind::gloo;
  if (const char* blocking = ::secure_getenv("NCCL_COMM_BLOCKING");
      threads && where.engine == engine_kind::nccl && blocking != nullptr && *blocking == '1')
    return failure{errc::start_failed, no_rank,
                   "NCCL_COMM_BLOCKING is 1, which threads cannot override: unset it"};

  const auto files = descriptors_in_use();
  const auto for_engine = gloo ? gloo_descriptors(static_cast<std::size_t>(settings.ranks)) : 0;
  const auto for_workers =
      threads
          ? for_thread + for_engine
          : for_process * static_cast<std::uint64_t>(1 + where.spares + (where.standby ? 1 : 0));
  if (const auto needed = files.open + to_start_one + (ranks * (for_workers + for_arenas));
      needed > files.soft_limit)
    return too_few(ranks, "descriptors in this process", needed, files.soft_limit,
                   "raise ulimit -n, or use fewer ranks or spares");
  // A communicator's successor connects while it closes.
  if (const auto needed = to_start_one + (2 * for_engine); needed > files.hard_limit)
    return too_few(ranks, "descriptors in each worker", needed, files.hard_limit,
                   "raise ulimit -Hn, or use the direct engine");
  if (const auto needed =
          ranks * (where.standby ? 2 : 1) * gloo_ports(static_cast<std::size_t>(settings.ranks));
      gloo && needed > local_ports())
    return too_few(ranks, "ports on Gloo", needed, local_ports(),
                   "widen net.ipv4.ip_local_port_range, or use the direct engine");
  return std::nullopt;
}

} // namespace regroup::runtime
