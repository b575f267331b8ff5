#include "tests/support/command.hpp"
#include "tests/support/test_world.hpp"

#include <httplib.h>

#include <csignal>
#include <thread>

namespace regroup::test {
namespace {

using nlohmann::json;

int port_of(const subprocess& service) {
  const std::string mark = "listening on port ";
  REQUIRE(eventually([&] { return service.err_so_far().find(mark) != std::string::npos; }));
  const auto said = service.err_so_far();
  return std::stoi(said.substr(said.find(mark) + mark.size()));
}

TEST_CASE("the HTTP example fails no request while its workers are killed", "[command][service]") {
  subprocess service{{program_path("example-http_service"), "--port=0", "--regroup.max-restarts=5",
                      "--regroup.backend=" + std::string{name_of(tested_backend())}}};
  const int port = port_of(service);
  const auto get = [&](const std::string& path) {
    httplib::Client browser{"127.0.0.1", port};
    browser.set_read_timeout(80s);
    const auto reply = browser.Get(path);
    return reply ? std::to_string(reply->status) + ' ' + reply->body : "no reply";
  };
  const auto kill_worker = [&] {
    int pid = 0;
    REQUIRE(eventually([&] { return (pid = std::stoi(get("/workers").substr(4))) != 0; }));
    REQUIRE(std::ranges::count(children_of(service.pid()), pid) == 1);
    ::kill(pid, SIGKILL);
    REQUIRE(eventually([&] { return std::stoi(get("/workers").substr(4)) != pid; }));
  };
  REQUIRE(eventually([&] { return get("/healthz") == "200 ready\n"; }));
  CHECK(get("/sum?x=1e3").starts_with("400 x must be"));

  std::atomic<int> sent{0};
  std::atomic<int> wrong{0};
  {
    std::array<std::jthread, 4> users;
    for (auto& user : users) {
      user = std::jthread{[&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          const int x = ++sent;
          wrong += get("/sum?x=" + std::to_string(x)) == "200 " + std::to_string((2 * x) + 1) + '\n'
                       ? 0
                       : 1;
        }
      }};
    }
    for (int kills = 0; kills < 5; ++kills) {
      REQUIRE(eventually([&, before = sent.load()] { return sent > before + 50; }));
      kill_worker();
    }
  }
  CHECK(wrong == 0);
  CHECK(mentions(get("/metrics"), R"(regroup_faults_total{world="default",reason="died"} 5)"));

  kill_worker();
  CHECK(eventually([&] { return get("/healthz").starts_with("503 rank 0 is down"); }));
  CHECK(get("/sum?x=1").starts_with("503 rank_down"));
  ::kill(service.pid(), SIGTERM);
  CHECK(service.wait().status == 0);
}

TEST_CASE("the command runs with threads for workers", "[command][thread]") {
  const auto engine = EACH_ENGINE;
  const auto run = [&](std::vector<std::string> words) {
    words.insert(words.end(), {"--json", "--isolation", "thread", "--ranks",
                               engine == engine_kind::nccl ? "1" : "2"});
    const auto outcome = run_on(engine, words);
    CAPTURE(outcome.err);
    REQUIRE(outcome.status == 0);
    return json::parse(outcome.out);
  };
  CHECK(run({"demo"}).at("identical") == true);
  CHECK(run({"check"}).at("rebuilds") >= 21);
  CHECK(run({"chaos", "--seed", "3", "--faults", "25"}).at("isolation") == "thread");
  CHECK(run_command({"bench", "recovery", "--isolation", "thread"}).status == 2);
}

TEST_CASE("the bucket example gets the right averages under each isolation", "[command][gpu]") {
  if (!has_gpu())
    return;
  const auto run =
      subprocess{{program_path("example-buckets"), GENERATE("process", "thread")}}.wait();
  CAPTURE(run.err);
  CHECK(run.status == 0);
  CHECK(mentions(run.out, "all averages are right"));
}

} // namespace
} // namespace regroup::test
