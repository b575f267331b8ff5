// Who can reach a served world.

#include "actors/remote/caf_io_compat.hpp"
#include "tests/served/raw_client.hpp"
#include "tests/served/test_server.hpp"

#include <caf/scoped_actor.hpp>

#include <sys/stat.h>

namespace regroup::test {
namespace {

failure start_failure(const server_config& access) try {
  const test_server served{test_config(1, direct), access};
  FAIL("it has started");
  return {};
} catch (const request_failed& problem) {
  return problem.error();
}

TEST_CASE("a socket admits its owner, and a group only if one is named", "[served]") {
  const bool shared = GENERATE(false, true);
  const auto before = ::umask(0);
  const test_server served{test_config(1, direct),
                           {.group = shared ? std::to_string(::getgid()) : ""}};
  ::umask(before);
  struct stat file{};
  REQUIRE(::stat(served.socket().c_str(), &file) == 0);
  CHECK((file.st_mode & 0777U) == (shared ? 0660 : 0600));
  CHECK(file.st_gid == ::getgid());
}

TEST_CASE("a server takes the place of a dead one's socket, and of nothing else", "[served]") {
  const temp_folder folder;
  raw_peer::open(::bind, folder / "socket");
  CHECK(client_system{}.turned_away(folder / "socket").code == errc::start_failed);
  {
    test_server served{test_config(1, direct), {folder / "socket"}};
    CHECK(mentions(start_failure({folder / "socket"}).cause, "another server listens there"));
    check_served(served.another());
  }
  CHECK(count_entries(folder.path()) == 0);
  write_file(folder / "notes", "mine");
  CHECK(mentions(start_failure({folder / "notes"}).cause, "no socket"));
  CHECK(read_file(folder / "notes") == "mine");
  for (const auto& [access, cause] :
       {std::pair{server_config{std::string(108, 'x')}, "from 1 to 107 bytes"},
        {{.group = "no such group"}, "there is no group"},
        {{.listen = "127.0.0.1:0"}, "needs mutual TLS"},
        {{.listen = "7600"}, "not HOST:PORT"}}) {
    CHECK(start_failure(access).code == errc::invalid_argument);
    CHECK(mentions(start_failure(access).cause, cause));
  }
}

TEST_CASE("a port needs a certificate of the server's authority, and shares no memory",
          "[served]") {
  const temp_folder folder;
  REQUIRE_FALSE(make_certificates(folder / "own"));
  REQUIRE_FALSE(make_certificates(folder / "other"));
  test_server served{test_config(2, direct), {.listen = "127.0.0.1:0", .certs = folder / "own"}};
  const auto world = served.open(served.port_address(), {folder / "own"});
  check_served(world);
  CHECK(world.call(status{}).clients.at(0).address.starts_with("127.0.0.1:"));
  const auto own = world.call(allocate{0, dtype::u8, 1});
  CHECK(test_world::failure_in(world.submit(lease{own})).code == errc::unsupported);
  CHECK(test_world::failure_in(world.submit(allocate_host{0, dtype::u8, 1})).code ==
        errc::unsupported);

  CHECK(served.turned_away(served.port_address()).code == errc::invalid_argument);
  CHECK(mentions(served.turned_away(served.port_address(), {folder / "other"}).cause,
                 "its certificate is not from"));
  write_file(folder / "other/ca.pem", read_file(folder / "own/ca.pem"));
  CHECK(served.turned_away(served.port_address(), {folder / "other"}).code == errc::start_failed);
  CHECK(served.logs("is refused: its certificate is not from"));
}

TEST_CASE("a certificate with host names is good only at those", "[served][nodes]") {
  const temp_folder folder;
  const auto [host, good] = GENERATE(table<const char*, const char*>(
      {{"localhost", "localhost"}, {"127.0.0.1", "127.0.0.1"}, {"*.example.org", ""}}));
  REQUIRE_FALSE(make_certificates(folder.path(), {"other.example.org", host}));
  test_server served{test_config(1, direct), {.listen = "127.0.0.1:0", .certs = folder.path()}};
  const node machine{{.listen = "127.0.0.1:0", .certs = folder.path()}};
  for (const std::string dialled : {"localhost", "127.0.0.1"}) {
    const auto at = [&](const std::string& address) {
      return dialled + address.substr(address.rfind(':'));
    };
    auto settings = test_config(1);
    settings.nodes = {at(machine.address())};
    settings.certs = folder.path();
    const test_world on_node{settings};
    if (dialled == good) {
      check_served(served.open(at(served.port_address()), {folder.path()}));
      on_node->call(await_ready{});
      continue;
    }
    const auto cause = "not for the host " + dialled;
    CHECK(mentions(served.turned_away(at(served.port_address()), {folder.path()}).cause, cause));
    CHECK(mentions(on_node.refusal(await_ready{}).cause, cause));
  }
  CHECK(mentions(make_certificates(folder / "bad", {"a,DNS:b"}).value().cause, "no host name"));
}

TEST_CASE("another release is refused by name, on either side", "[served]") {
  test_server served{test_config(1, direct)};
  const auto old_client = raw_peer::dial(served.socket());
  old_client.say(hello_of("regroup 0.0.1").bytes());
  CHECK(old_client.hear().value().head == hello_of().head);
  CHECK_FALSE(old_client.hear());
  CHECK(served.logs("the client is regroup 0.0.1, and this is " + remote::protocol_version()));

  const temp_folder folder;
  const auto listening = raw_peer::open(::bind, folder / "socket");
  REQUIRE(::listen(listening.get(), 1) == 0);
  const std::jthread old_server{[&] {
    const raw_peer peer{runtime::unique_fd{::accept(listening.get(), nullptr, nullptr)}};
    runtime::send_descriptor(peer.socket(), runtime::socket_pair().first);
    peer.say(hello_of("regroup 0.0.1").bytes());
    while (peer.hear()) {
    }
  }};
  CHECK(mentions(served.turned_away(folder / "socket").cause, "the server is regroup 0.0.1"));
}

TEST_CASE("a server has room for 256 clients, and for one more when one has gone", "[served]") {
  test_server served{test_config(1, direct)};
  std::vector<raw_peer> others;
  const auto world = served.another();
  while (others.size() < 255) {
    const auto& next = others.emplace_back(raw_peer::dial(served.socket()));
    next.say(hello_of().bytes());
    REQUIRE((next.hear() && next.hear()));
  }
  CHECK(served.turned_away(served.socket()).code == errc::overloaded);
  others.pop_back();
  REQUIRE(eventually([&] { return world.call(status{}).clients.size() == 255; }));
  check_served(served.another());
}

TEST_CASE("a world that CAF has published says to use connect", "[served]") {
  struct networked : caf::actor_system_config {
    networked() { load<caf::io::middleman>(); }
  };
  std::array<networked, 2> settings;
  caf::actor_system here{settings[0]};
  caf::actor_system there{settings[1]};
  const auto world = spawn_world(here, test_config(1, direct));
  const auto port = here.middleman().publish(world, 0, "127.0.0.1");
  REQUIRE(port);
  const auto remote = there.middleman().remote_actor<world_actor>("127.0.0.1", *port);
  REQUIRE(remote);
  const auto refusal = test_world::failure_in(client{*remote}.submit(status{}));
  CHECK(refusal.code == errc::unsupported);
  CHECK(mentions(refusal.cause, "regroup::connect"));

  const caf::scoped_actor self{there};
  failure heard;
  compat::request(self.ptr(), *remote, allocate{0, dtype::u8, 1})
      .receive([](const any_buffer&) {},
               [&](const caf::error& error) { heard = failure_of(error); });
  CHECK(mentions(heard.cause, "regroup::connect"));
  client{world}.call(shutdown{});
}

} // namespace
} // namespace regroup::test
