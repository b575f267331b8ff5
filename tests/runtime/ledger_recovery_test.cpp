// Corners of replay and shrinking that need events in an exact order.

#include "tests/support/catch.hpp"
#include "tests/support/ledger_rig.hpp"

namespace regroup::test {
namespace {

using namespace std::chrono_literals;
using namespace runtime;

config shrinking() {
  return {.ranks = 3, .on_rank_loss = loss_policy::shrink};
}

terms elastic(ledger_rig& rig) {
  auto how = rig.terms();
  how.may_shrink = true;
  return how;
}

void crash(ledger_rig& rig, rank_id rank) {
  const auto old = rig.generation(rank);
  rig.replace(rank);
  rig.ledger().worker_exited(rank, old);
}

void take_down(ledger_rig& rig, rank_id rank) {
  rig.ledger().worker_exited(rank, rig.generation(rank));
  rig.ledger().rank_down(rank, "a test");
  rig.steps(rank).clear();
}

TEST_CASE("a request is not replayed on a machine that is back before its fence has closed",
          "[ledger]") {
  ledger_rig rig{shrinking()};
  const auto sum = rig.all_reduce(elastic(rig), rig.allocate_everywhere(8));
  rig.ledger().node_lost(std::array{2}, "a test");
  rig.replace(2);
  rig.drain(0);
  rig.drain(1);
  REQUIRE(rig.steps(0).size() == 1);
  CHECK(rig.steps(2).empty());
  rig.finish_all();
  CHECK(rig.outcome(sum) == "done");
}

TEST_CASE("scratch stays in quarantine until its own communicator has drained", "[ledger]") {
  ledger_rig rig{{.ranks = 2}};
  const auto sum = rig.all_reduce(rig.terms(), rig.allocate_everywhere(8));
  const auto first = rig.steps(0).front();
  crash(rig, 1); // This leaves only the survivor's drain to wait for.
  REQUIRE(rig.steps(0).size() == 2);
  CHECK(rig.steps(0).back().output != first.output);
  rig.steps(0).pop_front();
  rig.finish_all();
  CHECK(rig.outcome(sum) == "done");

  crash(rig, 1);
  rig.report(0, drained{{first.comm.team, first.comm.number + 1}});
  CHECK(rig.ledger().rank(1).scratch_used != 0);
  rig.report(0, drained{first.comm});
  CHECK(rig.ledger().rank(1).scratch_used == 0);
}

TEST_CASE("an upload to a machine that is lost is not said to take effect", "[ledger]") {
  ledger_rig rig{{.ranks = 1}};
  const auto upload = rig.upload(rig.terms(), rig.allocate(0, 8));
  rig.ledger().node_lost(std::array{0}, "a test");
  CHECK(rig.outcome(upload) == "rank_down outputs_lost");
  CHECK(rig.ledger().staged_bytes() + rig.ledger().open_entries() == 0);
}

TEST_CASE("time in which the world was not run counts against no worker", "[ledger]") {
  ledger_rig rig{{.ranks = 1, .run_limit = 10s}};
  rig.upload(rig.terms(1h), rig.allocate(0, 8));
  rig.ledger().excuse(5s);
  rig.pass(14s);
  CHECK(rig.killed().empty());
  rig.pass(1s);
  CHECK(rig.killed() == std::vector{0});
}

TEST_CASE("a worker that drains a communicator and never closes it is killed", "[ledger]") {
  ledger_rig rig{{.ranks = 2, .start_limit = 10s, .fence_grace = 1s}};
  rig.report(0, comm_failed{{0, 1}});
  rig.drain(0);
  rig.report(1, drained{{0, 1}});
  rig.pass(10s);
  CHECK(rig.killed().empty());
  rig.pass(1s);
  CHECK(rig.killed() == std::vector{1});
}

TEST_CASE("a request that was told committed is not blamed for another's kills", "[ledger]") {
  ledger_rig rig{{.ranks = 1, .max_replays = 3}};
  const auto first = rig.allocate(0, 8);
  const auto second = rig.allocate(0, 8);
  const auto culprit = rig.upload(rig.terms(1h), first);
  const auto innocent = rig.upload(rig.terms(1s), second);
  rig.pass(1s);
  CHECK(rig.outcome(innocent) == "deadline_exceeded committed");
  for (int i = 0; i < 4; ++i)
    crash(rig, 0);
  CHECK(rig.outcome(culprit) == "poisoned outputs_lost");
  const auto reader = rig.download(rig.terms(), second);
  rig.finish_all();
  CHECK(rig.outcome(reader) == "done");
}

TEST_CASE("requests that shrink leave nothing behind on a rank that is down", "[ledger]") {
  ledger_rig rig{shrinking()};
  const auto grads = rig.allocate_everywhere(8);
  const auto held = rig.upload(rig.terms(), grads[1]);
  take_down(rig, 1);
  CHECK(rig.outcome(held) == "rank_down committed");
  for (int i = 0; i < 5; ++i) {
    const auto step = rig.all_reduce(elastic(rig), grads);
    rig.finish_all();
    CHECK(rig.outcome(step) == "done");
  }
  CHECK(rig.ledger().claims() == 1);
}

TEST_CASE("a join leaves out a rank that went down after it had arrived", "[ledger]") {
  ledger_rig rig{shrinking()};
  const auto grads = rig.allocate_everywhere(8);
  const auto arrive = [&](rank_id rank) {
    const auto how = elastic(rig);
    rig.ledger().join(
        how, {}, "step", rank,
        collective_call{.inputs = std::span{grads}.subspan(static_cast<std::size_t>(rank), 1)});
    return how.caller;
  };
  const auto early = arrive(1);
  take_down(rig, 1);
  rig.replace(1);
  arrive(0);
  arrive(2);
  rig.finish_all();
  CHECK(rig.launches(0) == 1);
  CHECK(rig.launches(1) == 0);
  CHECK(rig.outcome(early) == "done");
}

} // namespace
} // namespace regroup::test
