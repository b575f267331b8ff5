#include "tests/support/test_world.hpp"

#include <regroup/regroup.hpp>

#include <regroup/prometheus.hpp>

#include <prometheus/collectable.h>
#include <prometheus/metric_family.h>

#include <csignal>
#include <sstream>

namespace regroup::test {
namespace {

/// The text that Prometheus would read. A sample is named without the prefix and the world's label.
class scrape {
public:
  explicit scrape(const test_world& world) {
    std::istringstream lines{to_prometheus(world->call(metrics{}))};
    const std::string label = R"(world="default")";
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with('#'))
        continue;
      REQUIRE(line.starts_with("regroup_"));
      const auto at = line.find(label);
      const bool alone = line.at(at + label.size()) == '}';
      line.erase(alone ? at - 1 : at, label.size() + (alone ? 2 : 1));
      std::erase(line, '"');
      const auto gap = line.rfind(' ');
      REQUIRE(samples_.emplace(line.substr(8, gap - 8), std::stod(line.substr(gap))).second);
    }
  }

  double operator[](const std::string& name) const {
    CAPTURE(name);
    REQUIRE(samples_.contains(name));
    return samples_.at(name);
  }

private:
  std::map<std::string, double> samples_;
};

TEST_CASE("requests move the counts, bytes, latency, load and memory", "[metrics]") {
  test_world world{2, engine_kind::direct};
  world->call(await_ready{});
  const scrape idle{world};
  const auto in = world.fill(dtype::f32, 1024);
  const auto staging = world->call(allocate_host{1, dtype::u8, 512});
  for (int i = 0; i < 3; ++i)
    world->call(all_reduce{in.buffers});
  world.refusal(all_reduce{});
  const scrape used{world};
  CHECK(used["requests_total{request=all_reduce,outcome=ok}"] == 3);
  CHECK(used["requests_total{request=all_reduce,outcome=invalid_argument}"] == 1);
  CHECK(used["requests_total{request=upload,outcome=ok}"] == 2);
  CHECK(used["request_bytes_total{request=all_reduce}"] == 3 * 2 * 4096);
  CHECK(used["request_bytes_total{request=upload}"] == 2 * 4096);
  CHECK(used["request_seconds_count{request=all_reduce}"] == 4);
  CHECK(used["request_seconds_bucket{request=all_reduce,le=+Inf}"] == 4);
  CHECK(used["buffers"] == 3);
  CHECK(used["busy_seconds_total{rank=0}"] > idle["busy_seconds_total{rank=0}"]);
  CHECK(used["memory_bytes{rank=1,kind=used}"] == 4096);
  CHECK(used["memory_bytes{rank=1,kind=host_used}"] == 512);
  for (const std::string kind : {"reserved", "used", "host_reserved", "host_used"}) {
    CHECK(idle["memory_bytes{rank=1,kind=" + kind + '}'] == 0);
    CHECK(used["memory_bytes{rank=1,kind=" + kind + '}'] > 0);
  }
  CHECK(used["memory_bytes{rank=1,kind=device_free}"] > 0);

  const auto held = world->call(lease{staging});
  world.refusal(lease{staging, usage::read, {.timeout = 30ms}});
  const scrape leasing{world};
  CHECK(used["leases"] == 0);
  CHECK(leasing["leases"] == 1);
  CHECK(leasing["request_seconds_sum{request=lease}"] > 0.01);
  CHECK(leasing["request_seconds_bucket{request=lease,le=1e-05}"] == 0);
}

TEST_CASE("work that is held up shows in the queue's gauges, and in the health",
          "[metrics][local]") {
  auto settings = test_config(1, engine_kind::direct);
  settings.max_open_requests = 2;
  test_world world{settings};
  const auto in = world.fill(dtype::f32, 1024);
  const auto held = world.faults().hold(point::before_commit);
  world->submit(scale{in.buffers[0], 2.0F});
  const auto last = world->submit(upload{in.buffers[0], in.data[0]});
  world.faults().await(held);
  const scrape jammed{world};
  CHECK(mentions(world->call(health{}).reason, "max_open_requests"));
  world.faults().release(held);
  last.get().value();
  const scrape after{world};
  for (const auto& [name, value] : {std::pair{"open_requests", 2},
                                    {"in_flight_requests", 1},
                                    {"staged_bytes", 4096},
                                    {"memory_bytes{rank=0,kind=scratch}", 4096}}) {
    CHECK(jammed[name] == value);
    CHECK(after[name] == 0);
  }
  CHECK(jammed["ready"] == 0);
  CHECK(after["ready"] == 1);
}

TEST_CASE("a fault moves the generation, rebuilds, replays and recovery time", "[metrics]") {
  auto settings = test_config(2, EACH_ENGINE);
  settings.max_restarts = 1;
  test_world world{settings};
  const auto in = world.fill(dtype::f32, 1024);
  world.await_spares();
  const scrape calm{world};
  world.arm(0, point::in_flight, fault_kind::kill);
  world->call(all_reduce{in.buffers});
  REQUIRE(eventually([&] { return scrape{world}["recovery_seconds_count"] != 0; }));
  const scrape hit{world};
  for (const char* name :
       {"generation{rank=0}", "replays_total", "recovery_seconds_count", "rebuilds_total"})
    CHECK(hit[name] == calm[name] + 1);
  CHECK(hit["generation{rank=1}"] == 1);
  CHECK(hit["faults_total{reason=died}"] == 1);
  CHECK(hit["recovery_seconds_sum"] > 0);

  world.signal(0, SIGKILL);
  REQUIRE(eventually([&] { return !world->call(health{}).ready; }));
  CHECK(world->call(health{}).live);
  CHECK(mentions(world->call(health{}).reason, "rank 0 is down"));
  for (const char* name : {"rank_up{rank=0}", "spares{rank=0}", "ready"}) {
    CHECK(calm[name] == 1);
    CHECK(scrape{world}[name] == 0);
  }
  world.ask_device(0, revive{}).get().value();
  world->call(await_ready{});
  CHECK(scrape{world}["ready"] == 1);
  CHECK(scrape{world}["recovery_seconds_count"] == 1);
}

TEST_CASE("a world is not ready while it starts, and is through a short rebuild", "[metrics]") {
  testing::fault_id held = 0;
  auto settings = test_config(1, engine_kind::direct);
  settings.spares = 0;
  settings.timeout = 2s;
  const options patient{.timeout = 80s};
  test_world world{settings,
                   [&](test_world& early) { held = early.faults().hold(point::start_up); }};
  world.faults().await(held);
  CHECK(world->call(health{}).reason == "the world is starting");
  world.faults().release(held);
  world->call(await_ready{patient});

  held = world.faults().hold(point::start_up);
  const auto killed = std::chrono::steady_clock::now();
  world.signal(0, SIGKILL);
  REQUIRE(eventually([&] { return !world->call(health{}).ready; }));
  CHECK(std::chrono::steady_clock::now() - killed > settings.timeout);
  CHECK(mentions(world->call(health{}).reason, "longer than timeout"));
  world.faults().await(held);
  world.faults().release(held);
  CHECK(eventually([&] { return world->call(health{}).ready; }));

  const auto failed = test_world{config{.ranks = 0}}->call(health{});
  CHECK_FALSE(failed.live);
  CHECK(mentions(failed.reason, "ranks is 0"));
}

TEST_CASE("a probe alone brings back a communicator that has been given up", "[metrics]") {
  test_world world{1, engine_kind::direct};
  const auto in = world.fill(dtype::f32, 8);
  world.arm(0, point::before_launch, fault_kind::comm_error, 3);
  CHECK(world.refusal(all_reduce{in.buffers}).code == errc::communicator_failed);
  CHECK(world.status().state == world_state::rebuilding);
  world->call(health{});
  CHECK(eventually([&] { return world.status().state == world_state::ready; }));
}

TEST_CASE("worlds share their families, and a name stays text", "[metrics]") {
  auto settings = test_config(1, engine_kind::direct);
  settings.name = R"(a"} 1\)";
  const test_world first{settings};
  const test_world second{1, engine_kind::direct};
  CHECK(mentions(to_prometheus(first->call(metrics{})), R"(regroup_buffers{world="a\"} 1\\"} 0)"));
  const auto mounted = make_collectable({first.actor_client(), second.actor_client()});
  CHECK(mounted->Collect().front().metric.size() == 2);
  first->call(shutdown{});
  CHECK(eventually([&] { return mounted->Collect().front().metric.size() == 1; }));
}

} // namespace
} // namespace regroup::test
