// What the ledger does differently for each engine: segments for direct, and batches for NCCL.

#include "tests/support/catch.hpp"
#include "tests/support/ledger_rig.hpp"

namespace regroup::test {
namespace {

using namespace runtime;

config direct_on(backend_kind backend, int ranks) {
  return {.ranks = ranks, .backend = backend, .engine = engine_kind::direct};
}

void forget_segments(ledger_rig& rig, int ranks) {
  for (rank_id rank = 0; rank < ranks; ++rank)
    rig.segments(rank).clear();
}

TEST_CASE("on a GPU one worker stages an in-place result once, and writes it to all", "[ledger]") {
  ledger_rig rig{direct_on(backend_kind::cuda, 4)};
  const auto buffers = rig.allocate_everywhere(mib);
  forget_segments(rig, 4);
  const auto request = rig.all_reduce(rig.terms(), buffers);
  REQUIRE(rig.segments(0).size() == 1);
  const auto stage = rig.segments(0)[0];
  CHECK(stage.what.sources == 4);
  CHECK(stage.what.destinations == 1);
  CHECK(rig.ledger().rank(0).scratch_used == mib);

  rig.finish(0);
  CHECK(rig.outcome(request) == "open");
  REQUIRE(rig.segments(0).size() == 2);
  auto rotated = stage.places;
  std::ranges::rotate(rotated, rotated.end() - 1);
  CHECK(rig.segments(0)[1].places == rotated);
  rig.finish(0);
  CHECK(rig.outcome(request) == "done");
  CHECK(rig.mapped(0).size() == 3);
  for (rank_id rank = 1; rank < 4; ++rank) {
    CHECK(rig.segments(rank).empty());
    CHECK(rig.mapped(rank).empty());
    CHECK(rig.ledger().rank(rank).memory.used() == mib);
  }
}

TEST_CASE("on the host each worker takes a slice, unless the work is small", "[ledger]") {
  ledger_rig rig{direct_on(backend_kind::host, 3)};
  const auto size = GENERATE(4 * kib, mib + 5);
  const auto inputs = rig.allocate_everywhere(size);
  const auto outputs = rig.allocate_everywhere(size);
  forget_segments(rig, 3);
  const auto request = rig.all_reduce(rig.terms(), inputs, outputs);
  std::uint64_t covered = 0;
  for (rank_id rank = 0; rank < (size < mib ? 1 : 3); ++rank) {
    REQUIRE(rig.segments(rank).size() == 1);
    CHECK(rig.segments(rank)[0].places[0].offset == covered);
    CHECK(covered % 64 == 0);
    covered += rig.segments(rank)[0].what.bytes;
    CHECK(rig.outcome(request) == "open");
    rig.finish(rank);
  }
  CHECK(covered == size);
  CHECK(rig.outcome(request) == "done");
}

TEST_CASE("an in-place broadcast takes no scratch, and writes only once committed", "[ledger]") {
  ledger_rig rig{direct_on(backend_kind::cuda, 3)};
  const auto buffers = rig.allocate_everywhere(100);
  forget_segments(rig, 3);
  const collective_call call{.kind = work_kind::broadcast, .root = 1, .outputs = buffers};
  rig.ledger().collective(rig.terms(), {}, {&call, 1});
  CHECK(rig.segments(0).at(0).what.bytes == 0);
  CHECK(rig.ledger().rank(0).scratch_used + rig.ledger().rank(1).scratch_used == 0);
  rig.finish(0);
  CHECK(rig.segments(0).at(1).what.destinations == 2);
}

TEST_CASE("a committed slice goes to another worker at once, and writers wait for the exit",
          "[ledger]") {
  ledger_rig rig{direct_on(backend_kind::cuda, 2)};
  const auto buffers = rig.allocate_everywhere(100);
  const auto request = rig.all_reduce(rig.terms(), buffers);
  const auto reader = rig.download(rig.terms(), buffers[1]);
  rig.upload(rig.terms(), buffers[1]);
  rig.finish(0);
  rig.ledger().worker_lost(0, 1);
  rig.drain(1);
  REQUIRE(rig.steps(1).size() == 1);
  CHECK(rig.mapped(1).size() == 1);
  rig.finish(1);
  CHECK(rig.outcome(request) == "done");
  rig.finish(1);
  CHECK(rig.outcome(reader) == "done");
  CHECK(rig.steps(1).empty());
  rig.ledger().worker_exited(0, 1);
  CHECK(rig.steps(1).size() == 1);
}

TEST_CASE("a rank grows only once its peers have let go of what it dropped", "[ledger]") {
  ledger_rig rig{direct_on(backend_kind::cuda, 2)};
  const auto buffers = rig.allocate_everywhere(100);
  rig.all_reduce(rig.terms(), buffers);
  rig.finish_all();
  rig.ledger().release(buffers[1].allocation);
  const auto how = rig.terms(std::chrono::hours{1});
  rig.ledger().allocate(how, 1, dtype::u8, 64 * mib);
  rig.confirm_drops(1);
  rig.finish_all();
  CHECK(rig.outcome(how.caller) == "open");
  if (GENERATE(true, false)) {
    rig.confirm_drops(0);
    rig.finish_all();
    rig.pass(config{}.run_limit);
    CHECK(rig.killed().empty());
  } else {
    rig.pass(config{}.run_limit);
    CHECK(rig.killed() == std::vector{0});
    rig.replace(0);
    rig.finish_all();
    CHECK(rig.outcome(how.caller) == "open");
    rig.ledger().worker_exited(0, 1);
    rig.finish_all();
  }
  CHECK(rig.outcome(how.caller) == "done");
}

TEST_CASE("on NCCL a lone request goes at once, and those that wait go as one group", "[ledger]") {
  ledger_rig rig{{.ranks = 2, .backend = backend_kind::cuda, .engine = engine_kind::nccl}};
  const auto inputs = rig.allocate_everywhere(8);
  std::vector<std::vector<buffer_id>> outputs(10);
  std::ranges::generate(outputs, [&] { return rig.allocate_everywhere(8); });
  std::vector<caller_id> requests;
  for (const auto& own : outputs) {
    requests.push_back(rig.all_reduce(rig.terms(), inputs, own));
    CHECK(rig.launches(0) == std::min<int>(static_cast<int>(requests.size()), 2));
  }
  CHECK(rig.steps(1).size() == 2);
  rig.finish(0);
  rig.finish(1);
  for (const rank_id rank : {0, 1}) {
    CHECK(rig.launches(rank) == 3);
    CHECK(rig.steps(rank).size() == 9);
  }
  rig.finish_all();
  for (const auto request : requests)
    CHECK(rig.outcome(request) == "done");
}

} // namespace
} // namespace regroup::test
