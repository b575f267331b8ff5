#include "runtime/placement.hpp"
#include "tests/support/catch.hpp"

#include <algorithm>

namespace regroup::runtime {
namespace {

using test::mentions;

machine_info with_gpus(std::size_t count, int capability = 90) {
  return {.gpu_present = true, .gpus = std::vector(count, gpu_info{"a GPU", 1, capability})};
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

TEST_CASE("NCCL is confined to sockets only for ranks that share a GPU", "[placement]") {
  const auto environment = [](const config& settings, std::size_t gpus) {
    const auto where = std::get<placement>(place_ranks(settings, with_gpus(gpus)));
    return spec_for(settings, where, 1).environment;
  };
  const config sharing{.ranks = 2, .share_gpus = true};
  CHECK(environment({.ranks = 2}, 2) == std::vector<std::string>{"NCCL_RUNTIME_CONNECT=0"});
  CHECK(std::ranges::count(environment(sharing, 2), "NCCL_NET=Socket") == 0);
  CHECK(std::ranges::count(environment(sharing, 1), "NCCL_NET=Socket") == 1);
  CHECK(std::ranges::count(environment(sharing, 1), "NCCL_HOSTID=regroup-1") == 1);
}

TEST_CASE("fp8 reductions need sm_90 on NCCL", "[placement]") {
  const placement where{backend_kind::cuda, engine_kind::nccl, {0}};
  CHECK(unsupported_reductions(where, std::array{with_gpus(1)}).empty());
  CHECK(mentions(unsupported_reductions(where, std::array{with_gpus(1, 80)}).at(dtype::f8e5m2),
                 "sm_80"));
  CHECK(unsupported_reductions({backend_kind::cuda, engine_kind::direct, {0}},
                               std::array{with_gpus(1, 80)})
            .empty());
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
