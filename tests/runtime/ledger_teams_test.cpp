#include "tests/support/catch.hpp"
#include "tests/support/ledger_rig.hpp"

namespace regroup::runtime {
namespace {

using namespace std::chrono_literals;
using test::ledger_rig;

/// Three ranks, of which 0 and 1 are also the team "pair".
struct overlapping_teams {
  overlapping_teams() {
    rig.ledger().create_team(rig.terms(), "pair", std::vector{0, 1});
    rig.finish_all();
  }

  caller_id reduce(std::string_view team, const std::vector<buffer_id>& buffers) {
    const auto how = rig.terms(1h);
    const collective_call call{.inputs = std::span{buffers}.first(team.empty() ? 3 : 2)};
    rig.ledger().collective(how, team, {&call, 1});
    return how.caller;
  }

  ledger_rig rig{{.ranks = 3, .run_limit = 100s, .fence_grace = 5s}};
  std::vector<buffer_id> x = rig.allocate_everywhere(8);
  std::vector<buffer_id> y = rig.allocate_everywhere(8);
  std::vector<buffer_id> z = rig.allocate_everywhere(8);
};

TEST_CASE_METHOD(overlapping_teams, "a team is not blamed for waiting behind another", "[ledger]") {
  reduce("", x);
  reduce("", y);
  const auto behind = reduce("pair", z);
  rig.pass(10s);
  for (rank_id rank = 0; rank < 3; ++rank) {
    rig.finish(rank);
  }
  for (rank_id rank = 0; rank < 3; ++rank) {
    rig.report(rank, finished{rig.steps(rank).back().ticket});
    rig.steps(rank).pop_back();
  }
  rig.pass(90s);
  CHECK(rig.ledger().team(1).epoch == 1);
  rig.pass(10s);
  CHECK(rig.ledger().team(whole_world).epoch == 2);
  for (rank_id rank = 0; rank < 3; ++rank)
    rig.drain(rank);
  rig.finish_all();
  CHECK(rig.success_of(behind).attempts == 1);
}

TEST_CASE_METHOD(overlapping_teams, "a worker may drain late behind another team's work",
                 "[ledger]") {
  reduce("pair", x);
  reduce("", y);
  rig.replace(2);
  rig.pass(90s); // past fence_grace, and past start_limit for closing the communicator
  CHECK(rig.killed().empty());
  rig.finish(0);
  rig.finish(1);
  rig.drain(0);
  rig.pass(5s);
  CHECK(rig.killed() == std::vector{1});
}

TEST_CASE_METHOD(overlapping_teams,
                 "work that is cut off and work behind it do not excuse each other", "[ledger]") {
  reduce("", x);
  reduce("pair", y);
  rig.replace(2);
  rig.drain(1);
  for (int i = 0; i < 22; ++i)
    rig.pass(5s);
  CHECK(std::ranges::count(rig.killed(), 0) == 1);
}

TEST_CASE_METHOD(overlapping_teams, "a flush does not wait for a rank that is not its own",
                 "[ledger]") {
  const auto request = reduce("", x);
  const auto flush = rig.terms();
  rig.ledger().flush(flush, std::vector{0, 1}, rig.ledger().begin_period());
  for (const rank_id rank : {0, 1, 2, 0, 1})
    rig.finish(rank);
  rig.ledger().rank_down(2, "gone");
  CHECK(rig.outcome(request) == "rank_down committed");
  CHECK(rig.outcome(flush.caller) == "done");
}

TEST_CASE_METHOD(overlapping_teams, "a team whose creation timed out exists, and says so",
                 "[ledger]") {
  rig.ledger().worker_lost(2, 1);
  for (const auto timeout : {0s, 1s}) {
    const auto how = rig.terms(timeout);
    rig.ledger().create_team(how, "late", std::vector{2});
    rig.pass(1s);
    CHECK(rig.outcome(how.caller) ==
          (timeout == 0s ? "deadline_exceeded not_started" : "deadline_exceeded committed"));
    CHECK(rig.ledger().destroy_team("late").has_value() == (timeout == 0s));
  }
}

TEST_CASE_METHOD(overlapping_teams, "a team refuses joins rather than forget a failed round",
                 "[ledger]") {
  const auto arrive = [&](std::string_view team, const std::string& name, rank_id rank,
                          duration timeout) {
    const auto how = rig.terms(timeout);
    rig.ledger().join(how, team, name, rank,
                      collective_call{.inputs = std::span{&x[static_cast<std::size_t>(rank)], 1}});
    return rig.outcome(how.caller);
  };
  for (int i = 0; i < 65'536; ++i)
    arrive("pair", std::to_string(i), 0, 0s);
  CHECK(arrive("pair", "0", 1, 1s) == "deadline_exceeded not_started");
  arrive("pair", "one more", 0, 0s);
  arrive("pair", "too many", 0, 0s);
  CHECK(arrive("pair", "1", 1, 1s) == "mismatch not_started");
  CHECK(arrive("", "1", 1, 1s) == "open");
}

} // namespace
} // namespace regroup::runtime
