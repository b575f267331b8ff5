#include "runtime/pool/placement.hpp"
#include "runtime/pool/worker_needs.hpp"
#include "tests/support/catch.hpp"

#include <algorithm>

namespace regroup::runtime {
namespace {

using test::mentions;

machine_info with_gpus(std::size_t count, int capability = 90) {
  machine_info made{.nccl_version = "2.28.3", .gpu_present = true};
  while (made.gpus.size() != count)
    made.gpus.push_back({"a GPU", 1, capability, "ab" + std::to_string(made.gpus.size())});
  return made;
}

std::string refusal(const config& settings, const machine_info& found) {
  return std::get<failure>(place_ranks(settings, found)).cause;
}

TEST_CASE("automatic takes the GPU, and never falls back from one that is unusable",
          "[placement]") {
  CHECK(std::get<placement>(place_ranks({}, with_gpus(1))).backend == backend_kind::cuda);
  CHECK(std::get<placement>(place_ranks({}, {.cuda_problem = "none"})).backend ==
        backend_kind::host);
  const machine_info broken{.gpu_present = true, .cuda_problem = "the driver is too old"};
  CHECK(mentions(refusal({}, broken), "the driver is too old"));
  CHECK(std::get<placement>(place_ranks({.backend = backend_kind::host}, broken)).devices.empty());
}

TEST_CASE("the engine is direct wherever the ranks share their memory", "[placement]") {
  const auto engine = [](const config& settings, std::size_t gpus) {
    return std::get<placement>(place_ranks(settings, with_gpus(gpus))).engine;
  };
  CHECK(engine({.ranks = 4, .backend = backend_kind::host}, 1) == engine_kind::direct);
  CHECK(engine({.ranks = 4, .engine = engine_kind::gloo}, 1) == engine_kind::gloo);
  CHECK(engine({.ranks = 1}, 2) == engine_kind::direct);
  CHECK(engine({.ranks = 4, .share_gpus = true}, 1) == engine_kind::direct);
  CHECK(engine({.ranks = 4, .share_gpus = true}, 2) == engine_kind::nccl);
  CHECK(engine({.engine = engine_kind::nccl}, 1) == engine_kind::nccl);
  CHECK(mentions(refusal({.ranks = 2, .engine = engine_kind::direct}, with_gpus(2)), "one GPU"));
}

TEST_CASE("ranks share a GPU only when asked to", "[placement]") {
  CHECK(mentions(refusal({.ranks = 3}, with_gpus(2)), "share_gpus"));
  CHECK(mentions(refusal({.ranks = 2, .devices = {1, 1}}, with_gpus(2)), "share_gpus"));
  CHECK(mentions(refusal({.devices = {2}}, with_gpus(2)), "names GPU 2"));
  const config sharing{.ranks = 3, .devices = {1, 0}, .share_gpus = true};
  CHECK(std::get<placement>(place_ranks(sharing, with_gpus(2))).devices == std::vector{1, 0, 1});
}

TEST_CASE("nodes take the ranks in runs, and share a card only when asked to", "[placement]") {
  config settings{.ranks = 3, .nodes = {"a:1", "b:1"}, .certs = "tls"};
  std::array machines{with_gpus(2), with_gpus(2)};
  machines[0].gpus[1].uuid = "1";
  const auto outcome = [&] { return place_on_nodes(settings, machines); };
  CHECK(mentions(std::get<failure>(outcome()).cause, "the same GPU"));
  machines[1].gpus[0].uuid = "2";
  const auto apart = std::get<placement>(outcome());
  CHECK(std::tuple{apart.engine, apart.nodes, apart.devices, apart.shares_gpus} ==
        std::tuple{engine_kind::nccl, std::vector{0, 0, 1}, std::vector{0, 1, 0}, false});

  machines[1] = {};
  CHECK(mentions(std::get<failure>(outcome()).cause, "only one has a GPU"));
  machines[0] = {};
  CHECK(std::get<placement>(outcome()).engine == engine_kind::gloo);
  settings.nodes.pop_back();
  CHECK(std::get<placement>(place_on_nodes(settings, std::array{machine_info{}})).engine ==
        engine_kind::direct);
}

TEST_CASE("settings that cannot hold on nodes are named", "[placement]") {
  const auto cause = [](config settings, std::vector<std::string> nodes = {"a:1", "b:1"}) {
    settings.ranks = 2;
    settings.nodes = std::move(nodes);
    return check_config(settings).value_or(failure{}).cause;
  };
  CHECK(cause({.certs = "tls"}, {"[fe80::1%eth0]:7600", "gpu-1.example:65535"}).empty());
  for (const char* bad : {"a", "a:", ":1", "a:0", "a:65536", "a:1x", "::1:5", "a b:1"})
    CHECK(mentions(cause({.certs = "tls"}, {bad}), "not HOST:PORT"));
  CHECK(mentions(cause({.certs = "tls"}, {"a:1", "a:1"}), "twice"));
  CHECK(mentions(cause({.certs = "tls"}, {"a:1", "b:1", "c:1"}), "without one"));
  CHECK(mentions(cause({}), "mutual TLS"));
  CHECK(mentions(cause({.engine = engine_kind::direct, .certs = "tls"}), "one node"));
  CHECK(mentions(cause({.isolation = isolation_kind::thread, .certs = "tls"}), "thread"));
  CHECK(mentions(cause({.worker_environment = {"LD_PRELOAD=x"}, .certs = "tls"}), "operator"));
  CHECK(mentions(cause({.node_timeout = {}}), "node_timeout"));
}

/// The variables that each rank is given whatever the service's environment says, as one line.
std::vector<std::string> environments(const config& settings, const placement& where) {
  std::vector<std::string> all;
  for (rank_id rank = 0; rank < settings.ranks; ++rank) {
    auto& line = all.emplace_back();
    for (const auto& entry : spec_for(settings, where, rank).environment)
      line += entry.substr(entry.find('_') + 1) + ' ';
  }
  return all;
}

TEST_CASE("NCCL's environment changes only where ranks do share a GPU", "[placement]") {
  auto machine = with_gpus(2);
  config settings{.ranks = 2, .share_gpus = true, .worker_environment = {"NCCL_COMM_BLOCKING=1"}};
  const auto where = [&] { return std::get<placement>(place_ranks(settings, machine)); };
  CHECK(environments(settings, where()) ==
        std::vector<std::string>(2, "COMM_BLOCKING=1 COMM_BLOCKING=0 "));
  CHECK(spec_for(settings, where(), 0).defaults ==
        std::vector<std::string>{"NCCL_RUNTIME_CONNECT=0", "NCCL_NVLS_ENABLE=0",
                                 "NCCL_GRAPH_REGISTER=0", "MALLOC_MMAP_THRESHOLD_=1048576"});

  // The first ranks of both GPUs stay one host, and so keep their NVLink.
  settings = {.ranks = 3, .share_gpus = true};
  const std::string local = "RAS_ENABLE=0 SOCKET_IFNAME==lo ";
  const std::string sockets = "NET=Socket IB_DISABLE=1 COMM_BLOCKING=0 ";
  const std::vector over_sockets{local + sockets, local + sockets,
                                 local + "HOSTID=regroup-0-1 " + sockets};
  CHECK(environments(settings, where()) == over_sockets);
  machine.nccl_version = "2.30.3";
  CHECK(environments(settings, where()) ==
        std::vector(3, local + "MULTI_RANK_GPU_ENABLE=1 COMM_BLOCKING=0 "));
  settings.share_over_sockets = true;
  CHECK(environments(settings, where()) == over_sockets);

  // Between nodes, the network stays the operator's choice.
  settings.nodes = {"a:1", "b:1"};
  std::array machines{with_gpus(1), with_gpus(1)};
  machines[1].gpus[0].uuid = "cd";
  CHECK(environments(settings, std::get<placement>(place_on_nodes(settings, machines))) ==
        std::vector<std::string>{"RAS_ENABLE=0 COMM_BLOCKING=0 ",
                                 "RAS_ENABLE=0 HOSTID=regroup-0-1 COMM_BLOCKING=0 ",
                                 "RAS_ENABLE=0 COMM_BLOCKING=0 "});
}

TEST_CASE("GPUs are named by their UUIDs, however those are spelled", "[placement]") {
  const config named{.ranks = 2, .device_uuids = {"GPU-AB-2", "ab0"}};
  CHECK(std::get<placement>(place_ranks(named, with_gpus(3))).devices == std::vector{2, 0});
  CHECK(mentions(refusal(named, with_gpus(2)), "names 0 visible GPUs"));
  CHECK(mentions(refusal({.device_uuids = {"ab"}}, with_gpus(2)), "names 2 visible GPUs"));
  CHECK(mentions(check_config({.device_uuids = {"GPU-"}}).value().cause, "no UUID"));
  CHECK(mentions(check_config({.devices = {0}, .device_uuids = {"ab"}}).value().cause, "both"));
}

TEST_CASE("fp8 reductions need sm_90 on NCCL", "[placement]") {
  const auto unsupported = [](engine_kind engine, int capability) {
    return unsupported_reductions(
        std::get<placement>(place_ranks({.engine = engine}, with_gpus(1, capability))));
  };
  CHECK(unsupported(engine_kind::nccl, 90).empty());
  CHECK(mentions(unsupported(engine_kind::nccl, 80).at(dtype::f8e5m2), "sm_80"));
  CHECK(unsupported(engine_kind::direct, 80).empty());
}

TEST_CASE("an impossible setting is named", "[placement]") {
  const auto problem = [](const config& settings) {
    return check_config(settings).value_or(failure{}).cause;
  };
  CHECK(problem({}).empty());
  CHECK(mentions(problem({.ranks = max_ranks + 1}), "ranks"));
  CHECK(mentions(problem({.devices = {-1}}), "devices"));
  CHECK(mentions(problem({.fence_grace = {}}), "fence_grace"));
  CHECK(mentions(problem({.max_restarts = -1}), "max_restarts"));
  CHECK(mentions(problem({.max_open_requests = 0}), "max_open_requests"));
  CHECK(mentions(problem({.worker_environment = {"A"}}), "NAME=value"));
}

} // namespace
} // namespace regroup::runtime
