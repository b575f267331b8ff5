#include "tests/support/command.hpp"
#include "tests/support/test_nodes.hpp"

#include <fmt/core.h>

#include <csignal>

namespace regroup::test {
namespace {

using nlohmann::json;

/// Three, or on a GPU two that share it.
int node_count() {
  return on_gpu() ? 2 : 3;
}

/// `regroup chaos` for as long as a test disturbs its nodes.
class chaos_run {
public:
  explicit chaos_run(test_nodes& nodes, std::vector<std::string> launcher = {})
      : nodes_{nodes}, process_{[&] {
          std::ranges::copy(nodes.command({"chaos", "--json", "--seconds", "600"}),
                            std::back_inserter(launcher));
          return launcher;
        }()} {
    await("ranks on nodes");
    await_faults();
  }

  /// Takes a node away, and returns once it is back and at work.
  void lose(std::size_t node, const std::function<void()>& take,
            const std::function<void()>& give) {
    take();
    await(nodes_.address(node) + " is lost");
    give();
    await(nodes_.address(node) + " is connected");
    await_faults();
    ++losses_;
  }

  void finish() {
    ::kill(process_.pid(), SIGINT);
    const auto run = process_.wait();
    CAPTURE(run.err);
    REQUIRE(run.status == 0);
    const auto report = json::parse(run.out);
    CHECK(report.at("nodes_lost") == losses_);
    CHECK(report.at("errors").at("rank_down") > 0);
    CHECK(report.at("errors").at("data_lost") > 0);
    CHECK(report.at("replies") == report.at("requests"));
    for (std::size_t node = 0; std::cmp_less(node, node_count()); ++node)
      CHECK(nodes_[node].workers().empty());
  }

private:
  /// Each call reads on from where the last one has.
  void await(const std::string& text) {
    const bool came =
        eventually([&] { return process_.err_so_far().find(text, read_) != std::string::npos; });
    CAPTURE(text, process_.err_so_far());
    REQUIRE(came);
    read_ = process_.err_so_far().find(text, read_) + text.size();
  }

  /// Workers are replaced only while requests flow, at whose points the faults strike.
  void await_faults() {
    std::set<int> seen;
    // Each node has a worker and a spare, and may still have had those of before.
    const auto enough = node_count() * (on_gpu() ? 4 : 8);
    const bool replaced = eventually([&] {
      for (std::size_t node = 0; std::cmp_less(node, node_count()); ++node)
        std::ranges::copy(nodes_[node].workers(), std::inserter(seen, seen.end()));
      return std::ssize(seen) > enough;
    });
    CAPTURE(process_.err_so_far());
    REQUIRE(replaced);
  }

  test_nodes& nodes_;
  subprocess process_;
  std::size_t read_ = 0;
  int losses_ = 0;
};

/// A network namespace that lasts as long as a process in it.
class network_namespace {
public:
  network_namespace() {
    REQUIRE(
        eventually([&] { return read_file(fmt::format("/proc/{}/comm", pid())) == "sleep\n"; }));
    ip("link set lo up");
  }

  int pid() const { return holder_.pid(); }
  std::vector<std::string> launcher() const {
    return {"nsenter", "-n", "-t", std::to_string(pid())};
  }

  void ip(const std::string& command) const {
    auto words = launcher();
    words.insert(words.end(), {"sh", "-c", "ip " + command});
    const auto run = subprocess{words}.wait();
    CAPTURE(command, run.err);
    REQUIRE(run.status == 0);
  }

private:
  subprocess holder_{{"unshare", "-n", "sleep", "900"}};
};

/// Skips the test if it returns false.
bool has_namespaces() {
  const bool allowed =
      subprocess{{"unshare", "-n", "sh", "-c", "ip link add type bridge && ip link add type veth"}}
          .wait()
          .status == 0;
  if (!allowed)
    skip("it needs iproute2, and the right to make network namespaces");
  return allowed;
}

TEST_CASE("check passes across nodes, one of which has been killed before", "[command][nodes]") {
  test_nodes nodes{node_count()};
  nodes[1].kill();
  subprocess check{nodes.command({"check", "--json"})};
  REQUIRE(eventually(
      [&] { return check.err_so_far().find("cannot be reached") != std::string::npos; }));
  nodes[1].start();
  const auto run = check.wait();
  CAPTURE(run.err);
  REQUIRE(run.status == 0);
  const auto report = json::parse(run.out);
  CHECK(report.at("engine") == name_of(communicator_engine()));
  CHECK(std::ssize(report.at("nodes")) == node_count());
  CHECK(report.at("cases") > 700);
  CHECK(report.at("rebuilds") > 10);
}

TEST_CASE("chaos finds nothing while nodes are killed and stopped", "[chaos][nodes]") {
  test_nodes nodes{node_count()};
  chaos_run chaos{nodes};
  chaos.lose(1, [&] { nodes[1].kill(); }, [&] { nodes[1].start(); });
  chaos.lose(0, [&] { nodes[0].signal(SIGSTOP); }, [&] { nodes[0].signal(SIGCONT); });
  chaos.finish();
}

TEST_CASE("check and chaos pass across namespaces, with a partition that heals", "[chaos][nodes]") {
  if (!has_namespaces())
    return;
  const network_namespace hub;
  hub.ip("link add switch up type bridge");
  hub.ip("address add 10.77.0.1/24 dev switch");
  std::deque<network_namespace> hosts;
  test_nodes nodes{0};
  for (int i = 0; i < node_count(); ++i) {
    const auto& host = hosts.emplace_back();
    hub.ip(fmt::format("link add port{} up master switch type veth peer name wire netns {}", i,
                       host.pid()));
    host.ip(fmt::format("address add 10.77.0.{}/24 dev wire", i + 2));
    host.ip("link set wire up");
    nodes.add(fmt::format("10.77.0.{}:7600", i + 2), "0.0.0.0:7600", host.launcher());
  }
  auto check = hub.launcher();
  std::ranges::copy(nodes.command({"check"}), std::back_inserter(check));
  const auto checked = subprocess{check}.wait();
  CAPTURE(checked.err);
  CHECK(checked.status == 0);

  // Off the switch, its packets vanish and nobody is told.
  chaos_run chaos{nodes, hub.launcher()};
  chaos.lose(
      1, [&] { hub.ip("link set port1 nomaster"); },
      [&] {
        CHECK(eventually([&] { return nodes[1].workers().empty(); }));
        hub.ip("link set port1 master switch");
      });
  chaos.finish();
  CHECK(mentions(nodes[1].log(), "was silent"));
}

TEST_CASE("a node on loopback that another cannot reach is named at the start", "[nodes]") {
  if (!has_namespaces())
    return;
  const network_namespace near;
  const network_namespace far;
  near.ip(fmt::format("link add wire up type veth peer name wire netns {}", far.pid()));
  near.ip("address add 10.77.0.1/24 dev wire");
  far.ip("address add 10.77.0.2/24 dev wire");
  far.ip("link set wire up");
  test_nodes nodes{0};
  nodes.add("127.0.1.1:7600", "0.0.0.0:7600", near.launcher());
  nodes.add("10.77.0.2:7600", "0.0.0.0:7600", far.launcher());
  auto doctor = near.launcher();
  std::ranges::copy(nodes.command({"doctor"}), std::back_inserter(doctor));
  const auto run = subprocess{doctor}.wait();
  CHECK(run.status != 0);
  CHECK(mentions(run.err, "node 127.0.1.1:7600 has NCCL and Gloo on loopback"));
  CHECK(mentions(run.err, "--interface"));
}

TEST_CASE("a world that would run out of ports is refused at its start", "[limits]") {
  if (!has_namespaces())
    return;
  const network_namespace narrow;
  auto words = narrow.launcher();
  words.insert(words.end(),
               {"sh", "-c", R"(echo 40000 40099 >/proc/sys/net/ipv4/ip_local_port_range && "$@")",
                "sh", program_path("regroup"), "check", "--engine", "gloo", "--ranks", "30"});
  CHECK(mentions(subprocess{words}.wait().err,
                 "30 ranks need 120 ports on Gloo, and the limit is 100"));
}

TEST_CASE("the other commands take nodes too", "[command][nodes]") {
  const test_nodes nodes{2};
  for (auto arguments : std::vector<std::vector<std::string>>{
           {"doctor"}, {"demo"}, {"bench", "all_gather", "-e", "4K", "-n", "2"}}) {
    arguments.emplace_back("--json");
    const auto run = subprocess{nodes.command(arguments)}.wait();
    CAPTURE(arguments, run.err);
    REQUIRE(run.status == 0);
    CHECK(json::parse(run.out).at("nodes").size() == 2);
  }
}

TEST_CASE("certs replaces no file, and node names what it cannot use", "[command][nodes]") {
  namespace fs = std::filesystem;
  const temp_folder folder;
  const auto certs = folder / "new/tls";
  REQUIRE(run_command({"certs", certs}).status == 0);
  for (const char* key : {"/world.key", "/node.key"})
    CHECK(fs::status(certs + key).permissions() ==
          (fs::perms::owner_read | fs::perms::owner_write));
  write_file(folder / "node.key", "mine");
  CHECK(mentions(run_command({"certs", folder.path()}).err, "exists"));
  CHECK(read_file(folder / "node.key") == "mine");
  CHECK(count_entries(folder.path()) == 2);

  for (auto [arguments, cause] : std::vector<std::pair<std::vector<std::string>, std::string>>{
           {{}, "mutual TLS"},
           {{"--certs", folder.path()}, "ca.pem is not usable"},
           {{"--certs", certs, "--listen", "7600"}, "not HOST:PORT"},
           {{"--certs", certs, "--libraries", folder / "none"}, "no folder"},
           {{"--certs", certs, "--interface", "none0"}, "none0"}}) {
    arguments.insert(arguments.begin(), "node");
    const auto run = run_command(arguments);
    CHECK(run.status == 2);
    CHECK(mentions(run.err, cause));
  }

  test_nodes nodes{1};
  CHECK(mentions(run_command({"node", "--certs", certs, "--listen", nodes.address(0)}).err,
                 "in use"));
  const test_world world{nodes.settings(1)};
  world->call(await_ready{});
  const int worker = world.device(0).pid;
  nodes[0].signal(SIGTERM);
  CHECK(nodes[0].wait().status == 0);
  CHECK(process_state(worker) == 0);
}

} // namespace
} // namespace regroup::test
