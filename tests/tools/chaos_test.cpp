#include "tests/support/command.hpp"
#include "tests/support/test_world.hpp"

namespace regroup::test {
namespace {

using nlohmann::json;

TEST_CASE("a seeded chaos run lands every kind of fault, and finds nothing", "[chaos]") {
  const auto run = run_on(EACH_ENGINE, {"chaos", "--json", "--ranks", on_gpu() ? "2" : "3",
                                        "--seed", "1", "--faults", on_gpu() ? "10" : "100"});
  CAPTURE(run.err);
  REQUIRE(run.status == 0);
  const auto report = json::parse(run.out);
  CHECK(report.at("requests") > 50);
  CHECK(report.at("replies") == report.at("requests"));
  for (const char* key : {"wrong", "torn", "late", "missing", "doubled"})
    CHECK(report.at(key) == 0);
  CHECK(report.at("leaked") == json{{"processes", 0}, {"descriptors", 0}, {"threads", 0}});
  CHECK(report.at("faults").size() >= (on_gpu() ? 4 : 15));
}

TEST_CASE("chaos finds nothing with standby sets", "[chaos][standby]") {
  const auto run = run_on(communicator_engine(), {"chaos", "--json", "--recovery", "standby",
                                                  "--ranks", on_gpu() ? "2" : "3", "--seed", "2",
                                                  "--faults", on_gpu() ? "10" : "60"});
  CAPTURE(run.err, run.out);
  REQUIRE(run.status == 0);
  CHECK(json::parse(run.out).at("takeovers") > 0);
}

TEST_CASE("chaos kills and stops the clients of a served world, and finds nothing", "[chaos]") {
  const auto run = run_on(engine_kind::direct, {"chaos", "--json", "--seed", "3", "--faults", "10",
                                                "--clients", on_gpu() ? "10" : "100"});
  CAPTURE(run.err, run.out);
  REQUIRE(run.status == 0);
  const auto struck = json::parse(run.out).at("clients");
  CHECK(struck.at("kills").get<int>() + struck.at("stops").get<int>() == (on_gpu() ? 10 : 100));
  CHECK((on_gpu() || struck.at("cut_leases") > 0));
}

TEST_CASE("chaos follows a plan from a file, and refuses one that cannot land", "[chaos]") {
  const temp_folder folder;
  const auto run = [&](const std::string& fault) {
    write_file(folder / "plan.json", R"({"version": 1, "seed": 4, "waves": [[)" + fault + "]]}");
    return run_on(engine_kind::direct, {"chaos", "--json", "--plan", folder / "plan.json"});
  };
  const auto good = run(R"({"what": "crash", "rank": 1, "at": "restore"})");
  CHECK(good.status == 0);
  CHECK(json::parse(good.out).at("faults") == json{{"crash", 1}});
  for (const auto& [fault, cause] : {std::pair{R"({"what": "kill", "rank": 2})", "no such rank"},
                                     {R"({"what": "kill", "tag": 2})", "no tags"},
                                     {R"({"what": 1})", "waves[0][0].what"}}) {
    const auto bad = run(fault);
    CHECK(bad.status == 2);
    CHECK(mentions(bad.err, cause));
  }
  CHECK(mentions(run_command({"chaos", "--plan", folder / "none"}).err, "cannot be read"));
  CHECK(run_command({"chaos", "--faults", "1", "--seconds", "1"}).status == 2);
  CHECK(run_command({"chaos", "--seed", "-1"}).status == 2);
}

TEST_CASE("bench recovery checks its results, and reports each figure", "[chaos]") {
  const auto run = run_on(EACH_ENGINE, {"bench", "recovery", "--json", "--kills", "2"});
  CAPTURE(run.err);
  REQUIRE(run.status == 0);
  const auto report = json::parse(run.out);
  for (const char* key : {"p50_ms", "p99_ms", "fence_p50_ms", "queued_p50_ms", "cold_p50_ms",
                          "next_p50_ms", "committed_p50_ms", "undisturbed_p50_ms"})
    CHECK(report.at(key) > 0);
  CHECK(report.at("p50_ms") <= report.at("next_p50_ms"));
}

} // namespace
} // namespace regroup::test
