// The broker, with completions that are no CAF promises.

#include "runtime/pool/local_workers.hpp"
#include "runtime/service/request_broker.hpp"
#include "tests/support/catch.hpp"

#include <regroup/result.hpp>

namespace regroup::service {
namespace {

using namespace std::chrono_literals;

/// Owns a broker of one rank whose worker never comes.
struct broker_rig {
  broker_rig() {
    workers.report_to(broker.ledger());
    broker.catch_up(start);
  }

  /// The list gets each call of the request's completion.
  template <class Request>
  std::shared_ptr<std::vector<result<typename Request::reply>>> submit(const Request& request) {
    auto replies = std::make_shared<std::vector<result<typename Request::reply>>>();
    broker.submit(request, [replies](auto reply) { replies->emplace_back(std::move(reply)); });
    return replies;
  }

  config settings{.ranks = 1, .backend = backend_kind::host, .engine = engine_kind::direct};
  time_point start = std::chrono::steady_clock::now();
  runtime::worker_host host{settings, [] {}};
  runtime::local_workers workers{0, 1, settings};
  statistics counts;
  request_broker broker{settings, host, workers, counts};
};

TEST_CASE("a completion is called once, with its reply or its failure, and then let go",
          "[broker]") {
  broker_rig rig;
  const auto offered = rig.submit(capabilities{});
  const auto refused = rig.submit(allocate{7, dtype::f32, 1});
  CHECK(offered->empty());
  CHECK(refused->at(0).error().code == errc::invalid_argument);

  rig.broker.know_hardware({backend_kind::host, engine_kind::direct});
  CHECK(offered->at(0)->most_teams == 256);

  const auto late = rig.submit(await_ready{{.timeout = 1s}});
  const auto halted = rig.submit(await_ready{{.timeout = 1h}});
  rig.broker.catch_up(rig.start + 2s);
  CHECK(late->at(0).error().code == errc::deadline_exceeded);
  CHECK(halted->empty());
  rig.broker.halt({errc::world_stopped, no_rank, "the test is over"});
  CHECK(halted->at(0).error().code == errc::world_stopped);

  CHECK(std::vector{offered->size(), refused->size(), late->size(), halted->size()} ==
        std::vector<std::size_t>(4, 1));
  CHECK(std::vector{offered.use_count(), refused.use_count(), late.use_count(),
                    halted.use_count()} == std::vector<long>(4, 1));
  CHECK(rig.counts.of<await_ready>().latency.count == 2);
  CHECK(rig.counts.of<allocate>().errors.at(errc::invalid_argument) == 1);
}

TEST_CASE("open completions survive the growth of the broker's table", "[broker]") {
  broker_rig rig;
  std::vector<decltype(rig.submit(capabilities{}))> all(1000);
  std::ranges::generate(all, [&] { return rig.submit(capabilities{}); });
  rig.broker.know_hardware({backend_kind::host, engine_kind::direct});
  CHECK(std::ranges::all_of(all, [](const auto& replies) {
    return replies->size() == 1 && replies->front() && replies.use_count() == 1;
  }));
}

} // namespace
} // namespace regroup::service
