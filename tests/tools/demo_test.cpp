#include "tests/support/command.hpp"
#include "tests/support/test_world.hpp"

namespace regroup::test {
namespace {

using nlohmann::json;

TEST_CASE("the demo recovers, and ends with the weights of an undisturbed run", "[command]") {
  const auto run = run_command({"demo", "--json", "--ranks", GENERATE("1", "2", "3")});
  CAPTURE(run.err);
  REQUIRE(run.status == 0);
  const auto report = json::parse(run.out);
  CHECK(report.at("engine") == name_of(communicator_engine()));
  CHECK(report.at("identical") == true);
  CHECK(report.at("loss") < 0.05);
  std::vector<std::string> events;
  for (const auto& event : report.at("timeline"))
    events.push_back(event.at("event"));
  std::vector<std::string> due{"kill", "fault", "generation", "rebuild", "replay"};
  if (on_gpu()) {
    // The kernel is judged when the dead worker is reaped, which the rebuild does not wait for.
    CHECK(std::erase(events, "blame") == 1);
    due.insert(due.end(), {"kernel", "fault", "generation", "rebuild"});
  }
  CHECK(events == due);
}

TEST_CASE("check passes, with a rebuild for every kill", "[command][check]") {
  const auto engine = EACH_ENGINE;
  const auto run = run_on(engine, {"check", "--json", "--ranks", GENERATE("1", "2", "3")});
  CAPTURE(run.err);
  REQUIRE(run.status == 0);
  const auto report = json::parse(run.out);
  CHECK(report.at("cases") > 500);
  CHECK(report.at("failed") == 0);
  CHECK(report.at("rebuilds") >= 21);
  auto subjects = collective_names();
  subjects.insert(subjects.end(), {"premul_sum", "barrier", "join", "group", "team", "fill", "copy",
                                   "cast", "scale", "axpy", "task", "sequence", "stream"});
  if (on_gpu())
    subjects.insert(subjects.end(), {"launch", "resident"});
  CHECK(std::ranges::is_permutation(report.at("collectives").get<std::vector<std::string>>(),
                                    subjects));
}

TEST_CASE("doctor says which backend it would choose, and why cuda cannot run", "[command]") {
  CHECK(json::parse(run_command({"doctor", "--json"}).out).at("backend") ==
        name_of(tested_backend()));

  const std::vector<std::string> no_gpu{"CUDA_VISIBLE_DEVICES="};
  const auto automatic = subprocess{{program_path("regroup"), "doctor", "--json"}, no_gpu}.wait();
  CHECK(automatic.status == 0);
  CHECK(json::parse(automatic.out).at("backend") == "host");
  CHECK(json::parse(automatic.out).at("advice").size() == 1);
  CHECK(mentions(automatic.err, caf_version()));

  const auto forced =
      subprocess{{program_path("regroup"), "doctor", "--backend", "cuda"}, no_gpu}.wait();
  CHECK(forced.status == 1);
  CHECK(mentions(forced.err, "cuda backend cannot run"));
}

TEST_CASE("a worker that is started by hand says what it is", "[command]") {
  const auto run = subprocess{{program_path("regroup-worker")}}.wait();
  CHECK(run.status == 2);
  CHECK(mentions(run.err, "not by hand"));
}

TEST_CASE("the examples run", "[command]") {
  const auto [name, output] = GENERATE(table<const char*, const char*>(
      {{"example-first", "2 4 from worker 2\n"},
       {"example-client_actor", "2 4\n"},
       {"example-collectives", "weighted: 2.5 5\ngathered: 2.5 5\njoined: 5 10\n"},
       {"example-training", "last weight: 31\nreplays: 1\nsame bits: yes\n"}}));
  const auto run = subprocess{{program_path(name)}}.wait();
  CHECK(run.status == 0);
  CHECK(run.out == output);
  CHECK(run.err.empty());
}

TEST_CASE("the decode example runs as graphs, and a kill changes no token", "[command][gpu]") {
  if (!has_gpu())
    return;
  const auto run = subprocess{{program_path("example-decode")}}.wait();
  CAPTURE(run.err);
  CHECK(run.out == "27 steps ran in graphs\n27 steps ran in graphs\nsame tokens: yes\n");
}

TEST_CASE("in the MLP example only the bad request fails", "[command][gpu]") {
  if (!has_gpu())
    return;
  const auto run = subprocess{{program_path("example-mlp"), GENERATE("auto", "nccl")}}.wait();
  CAPTURE(run.err);
  CHECK(run.status == 0);
  CHECK(run.out == "round 0: 32 of 32 right\nrequest 13 failed: faulted\n"
                   "round 1: 31 of 32 right\nround 2: 32 of 32 right\n");
}

} // namespace
} // namespace regroup::test
