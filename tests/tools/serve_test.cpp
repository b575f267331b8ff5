// regroup serve and regroup status.

#include "tests/served/test_server.hpp"
#include "tests/support/command.hpp"
#include "tests/support/test_nodes.hpp"

#include <httplib.h>

#include <csignal>

namespace regroup::test {
namespace {

using nlohmann::json;

/// Waits for the line, and returns the rest of it.
std::string said_after(const subprocess& serving, const std::string& mark) {
  REQUIRE(eventually([&] { return serving.err_so_far().find(mark) != std::string::npos; }));
  const auto rest = serving.err_so_far().substr(serving.err_so_far().find(mark) + mark.size());
  return rest.substr(0, rest.find('\n'));
}

TEST_CASE("serve answers probes, and drains on SIGTERM", "[command][served]") {
  const temp_folder folder;
  subprocess serving{command_line(
      {"serve", "--socket", folder / "socket", "--http", "127.0.0.1:0", "--grace", "80"})};
  httplib::Client browser{"http://" + said_after(serving, "metrics are at ")};
  browser.set_read_timeout(80s);
  client_system own;
  const auto world = own.open(said_after(serving, "serving at "));
  const auto word = world.call(allocate{0, dtype::u32, 1});
  CHECK(browser.Get("/ready")->status == 200);
  CHECK(mentions(browser.Get("/metrics")->body, "allocate"));

  const auto held = world.call(lease{word});
  const auto behind = world.submit(fill{word, 7U});
  const auto read = world.submit(download{word});
  world.call(status{});
  ::kill(serving.pid(), SIGTERM);
  REQUIRE(eventually([&] { return browser.Get("/ready")->status == 503; }));
  CHECK(test_world::failure_in(world.submit(fill{word, 8U})).code == errc::world_stopped);
  held.end();
  CHECK(behind.get());
  CHECK(read.get()->as<std::uint32_t>()[0] == 7);
  CHECK(serving.wait().status == 0);
  CHECK(count_entries(folder.path()) == 0);
}

TEST_CASE("status shows a world on nodes over TLS, which a client can shut down",
          "[command][served]") {
  const test_nodes nodes{2};
  subprocess serving{nodes.command({"serve", "--listen", "127.0.0.1:0"})};
  const auto address = said_after(serving, "serving at ");
  client_system own;
  const auto world = own.open(address, {nodes.certs()});
  world.call(seal{world.call(allocate{1, dtype::bf16, 6, {}, "w\x1b[2J", {2, 3}})});
  world.submit(world.call(get_device{1}), rebuild_context{}).get().value();

  const auto report =
      json::parse(run_command({"status", address, "--certs", nodes.certs(), "--json"}).out);
  CHECK(report.at("ranks").at(1).at("restarts") == 1);
  CHECK(report.at("buffers") == json::array({{{"name", "w\x1b[2J"},
                                              {"rank", 1},
                                              {"type", "bf16"},
                                              {"shape", {2, 3}},
                                              {"bytes", 12},
                                              {"sealed", true}}}));
  CHECK(report.at("clients").size() == 2);
  CHECK(report.at("faults").at(0).at("reason") == "requested");

  subprocess watching{
      command_line({"status", address, "--certs", nodes.certs(), "--watch", "--interval", "0.01"})};
  REQUIRE(eventually([&] { return world.call(status{}).clients.back().id == 3; }));
  const auto table = run_command({"status", address, "--certs", nodes.certs()}).out;
  CHECK(mentions(table, "w\\u001b[2J  1     bf16  [2,3]  12 B"));
  world.call(shutdown{});
  CHECK(serving.wait().status == 0);
  CHECK(watching.wait().status == 1);
}

TEST_CASE("serve and status name what is wrong", "[command][served]") {
  const temp_folder folder;
  const auto socket = folder / "socket";
  for (const auto& [arguments, status, cause] :
       std::vector<std::tuple<std::vector<std::string>, int, const char*>>{
           {{"serve"}, 2, "neither socket nor listen"},
           {{"serve", "--listen", "127.0.0.1:0"}, 2, "mutual TLS"},
           {{"serve", "--socket", socket, "--http", "80"}, 2, "not HOST:PORT"},
           {{"serve", "--socket", socket, "--grace", "nan"}, 2, "--grace"},
           {{"serve", "--socket", folder / "none/socket"}, 1, "No such file"},
           {{"serve", "--socket", socket, "--backend", "cuda", "--devices", "99"},
            1,
            "start_failed"},
           {{"status", socket}, 1, "cannot connect to"},
           {{"certs", folder / "certs", "--host", "a b"}, 2, "no host name"}}) {
    const auto run = run_command(arguments);
    CHECK(run.status == status);
    CHECK(mentions(run.err, cause));
  }
  CHECK(count_entries(folder.path()) == 0);
}

} // namespace
} // namespace regroup::test
