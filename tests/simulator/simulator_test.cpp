#include "tests/bench/loads.hpp"
#include "tests/simulator/simulation.hpp"
#include "tests/support/catch.hpp"
#include "tools/chaos/model.hpp"

namespace regroup::sim {
namespace {

TEST_CASE("the ledger keeps the contract under 10,000 seeds", "[simulator]") {
  marks all;
  for (std::uint64_t seed = 0; seed < 10'000; ++seed) {
    for (const auto& [mark, times] : simulate(seed).marks)
      all[mark] += times;
  }
  for (const char* branch : {"a replay",
                             "a rebuild",
                             "a stale report",
                             "a write after the kill",
                             "success after an abort",
                             "a stuck worker killed",
                             "shrunk",
                             "shrunk after a fault",
                             "a request for the survivors",
                             "deadline_exceeded committed",
                             "deadline_exceeded rolled_back",
                             "deadline_exceeded outputs_lost",
                             "rank_down committed",
                             "poisoned rolled_back",
                             "poisoned outputs_lost",
                             "interrupted outputs_lost",
                             "data_lost not_started",
                             "communicator_failed rolled_back",
                             "cancelled not_started",
                             "a task replayed",
                             "a replay from a backup",
                             "faulted rolled_back",
                             "faulted outputs_lost",
                             "task_failed rolled_back",
                             "task_failed outputs_lost",
                             "lost ranges listed",
                             "a node killed",
                             "a node cut off and given up",
                             "a partition that heals in time",
                             "a write on a lost node",
                             "an arena that cannot be mapped",
                             "out_of_memory rolled_back",
                             "a rebuild after a shortage",
                             "a team's workers replaced",
                             "a barrier passed",
                             "a barrier ahead of later requests",
                             "a group replayed",
                             "a PreMulSum replayed",
                             "a lease used",
                             "a lease that lost its range",
                             "a lease that outlived its memory",
                             "a rank lost in a wait for spares",
                             "refused for good while scratch is taken",
                             "too large while scratch is taken",
                             "would_deadlock not_started",
                             "a join behind a younger request",
                             "a writer ahead of the fence",
                             "a writer behind the fence",
                             "a survivor retired with work",
                             "a retired worker dismissed",
                             "a standby worker replaced",
                             "a fault in the standby set",
                             "a send_recv without a third rank after a fault",
                             "a sequence shrunk after a fault",
                             "a commit in one trip",
                             "a commit that found its gate closed",
                             "a program that found its gate closed",
                             "cancelled in a worker",
                             "a worker alone on its GPU",
                             "a sequence on two teams",
                             "a call replayed",
                             "a call blamed",
                             "a buffer made in a call",
                             "a worker ended for a call that stuck",
                             "a write refused for a seal",
                             "a seal that failed",
                             "a sealed buffer lost"}) {
    CAPTURE(branch);
    CHECK(all[branch] >= 10);
  }
}

TEST_CASE("a dead worker zeroes no buffer that a call has written since", "[simulator]") {
  CHECK_NOTHROW(simulate(6881));
}

TEST_CASE("each of the benchmark's loads ends as it should", "[ledger]") {
  for (const auto kind : runtime::all_loads) {
    for (const auto& each : kind) {
      CAPTURE(each.name);
      runtime::loaded_world world{1200};
      each.send(world);
      CHECK_NOTHROW(world.finish(each.error));
    }
  }
}

TEST_CASE("a seed gives the same run every time", "[simulator]") {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    CHECK(simulate(seed).trace == simulate(seed).trace);
    CHECK(simulate(seed).trace != simulate(seed + 1).trace);
  }
}

TEST_CASE("with 1,024 ranks a request takes no more messages for each than with 16",
          "[simulator]") {
  const auto engine = GENERATE(engine_kind::direct, engine_kind::nccl);
  CHECK(messages_per_request(1024, engine) / 1024 <= 1.1 * messages_per_request(16, engine) / 16);
}

TEST_CASE("the model tells right from wrong and from torn", "[simulator]") {
  using namespace chaos;
  model truth{2, 2};
  const action sum{.what = verb::all_reduce, .ranks = {0, 1}, .block = 2};
  const auto read = [&](const words& data) {
    return model{truth}.settle(download_all(1, 0, 2), {.data = data});
  };
  CHECK_FALSE(truth.settle({.what = verb::upload, .ranks = {0}, .block = 2, .data = {3, 4}},
                           {.ranks = {0}}));
  CHECK(model{truth}.settle(sum, {.ranks = {0}}));
  CHECK_FALSE(truth.settle(sum, {.ranks = {0, 1}}));
  CHECK_FALSE(read({3, 4}));
  CHECK(read({3, 0}).value().torn);
  CHECK_FALSE(read({6, 8}).value().torn);

  auto waived = sum;
  waived.all_or_nothing = false;
  CHECK(model{truth}.settle(sum, {failure{errc::data_lost}}));
  CHECK_FALSE(truth.settle(
      waived, {failure{errc::interrupted, 0, "", effect::outputs_lost, {}, {buffer_id{}}}}));
  CHECK(read({3, 4}));
}

} // namespace
} // namespace regroup::sim
