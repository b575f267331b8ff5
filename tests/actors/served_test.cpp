// Sessions of a served world. The other tests run against one too, with REGROUP_TEST_SERVED set.

#include "tests/served/raw_client.hpp"
#include "tests/served/test_server.hpp"
#include "tests/support/command.hpp"

#include <csignal>

namespace regroup::test {
namespace {

template <class Request>
errc code_of(const basic_client& world, Request request) {
  return test_world::failure_in(world.submit(std::move(request))).code;
}

TEST_CASE("what has a name outlives its client, and the rest does not", "[served]") {
  test_server served;
  const std::vector<std::uint32_t> data{3, 1, 4};
  {
    const auto first = served.another();
    const auto unnamed = first.call(allocate{1, dtype::u32, 1000});
    first.call(create_team{"pair", {1, 0}});
    first.call(load_library{.path = program_path("regroup-test-tasks.so"), .name = "tasks"});
    first.submit(upload{first.call(allocate{0, dtype::u32, 3, {}, "kept"}), data});
  }
  const auto next = served.another();
  CHECK(eventually([&] {
    const auto now = next.call(status{});
    return now.live_buffers == 1 && now.clients.size() == 1;
  }));
  CHECK(next.call(download{next.call(find{0, "kept"})}).to_vector<std::uint32_t>() == data);
  next.call(await_ready{{.team = "pair"}});
  CHECK(next.call(task{next.call(find_library{"tasks"})["echo"], 1, {'x'}}).returned.at(0) == "x");
  const auto own = next.call(status{}).clients.at(0);
  CHECK(own.pid == ::getpid());
  CHECK(own.id == 2);
}

TEST_CASE("a client cannot use a handle that it was not given", "[served]") {
  test_server served;
  const auto owner = served.another();
  const auto other = served.another();
  const auto secret = owner.call(allocate{0, dtype::u32, 64});
  const auto own = other.call(allocate{0, dtype::u32, 64});
  auto disguised = secret.id();
  disguised.allocation.serial = own.id().allocation.serial;
  auto widened = own.id();
  widened.count *= 2;
  for (const auto& id : {secret.id(), disguised}) {
    const any_buffer forged{id, nullptr};
    CHECK(code_of(other, download{forged}) == errc::stale_buffer);
    CHECK(code_of(other, lease{forged}) == errc::stale_buffer);
    CHECK(code_of(other, run_sequence{sequence{{fill{slice(forged, value_parameter{}, 1), 1U}}},
                                      {},
                                      {0}}) == errc::stale_buffer);
  }
  CHECK(code_of(other, download{{widened, nullptr}}) == errc::invalid_argument);
  const auto library = owner.call(load_library{program_path("regroup-test-tasks.so")});
  CHECK(code_of(other, task{library["count"]}) == errc::invalid_argument);
  owner.call(task{library["count"]});
}

TEST_CASE("memory that a client still maps is kept after it has disconnected", "[served]") {
  test_server served;
  const auto watcher = served.another();
  const auto page = watcher.call(allocate{0, dtype::u32, 64, {}, "page"});
  std::optional<leased_buffer> held;
  host_buffer mapped;
  {
    const auto leaving = served.another();
    held = leaving.call(lease{leaving.call(find{0, "page"}).slice(0, 32)});
    mapped = leaving.call(allocate_host{0, dtype::u8, 4096});
  }
  REQUIRE(eventually([&] { return !watcher.call(status{}).clients.at(1).connected; }));
  CHECK(code_of(watcher, download{page, {.timeout = 300ms}}) == errc::deadline_exceeded);
  CHECK(watcher.call(status{}).memory.at(0).host_used_bytes == 4096);
  held.reset();
  mapped = {};
  CHECK(code_of(watcher, download{page}) == errc::data_lost);
  watcher.call(download{page.slice(32, 32)});
  CHECK(eventually([&] { return watcher.call(status{}).memory.at(0).host_used_bytes == 0; }));
}

TEST_CASE("a lease that ends just before its client does loses nothing", "[served]") {
  test_server served;
  served.another().call(allocate{0, dtype::u32, 64, {}, "page"});
  for (int round = 0; round < 20; ++round) {
    const auto brief = served.another();
    CHECK(brief.call(lease{brief.call(find{0, "page"})}).data() != nullptr);
  }
}

TEST_CASE("a lease that is on its way when its client leaves loses nothing", "[served]") {
  test_server served;
  const auto watcher = served.another();
  const auto page = watcher.call(allocate{0, dtype::u32, 64, {}, "page"});
  for (int round = 0; round < 50; ++round) {
    const auto brief = served.another();
    brief.submit(lease{brief.call(find{0, "page"})});
    caf::anon_send_exit(brief.world(), caf::exit_reason::user_shutdown);
    REQUIRE(eventually([&] { return watcher.call(status{}).clients.size() == 1; }));
    watcher.call(download{page});
  }
}

TEST_CASE("all that a client has sent before it died is done", "[served]") {
  test_server served;
  const auto watcher = served.another();
  {
    const auto dying = raw_peer::dial(served.socket());
    auto burst = hello_of().bytes();
    for (std::uint64_t id = 1; id < 1000; ++id)
      burst += raw_request(id, request_number<health>).bytes();
    const auto team = big_endian(4) + "last" + big_endian(1) + big_endian(0) + '\0';
    REQUIRE(dying.say(burst + raw_request(1000, request_number<create_team>, team).bytes()));
  }
  CHECK(eventually(
      [&] { return static_cast<bool>(watcher.submit(await_ready{{.team = "last"}}).get()); }));
}

TEST_CASE("an upload's owner may hold handles of the same world", "[served]") {
  test_server served;
  const auto world = served.another();
  const auto to = world.call(allocate{0, dtype::u8, 8 * mib});
  auto from = std::make_shared<host_buffer>(world.call(allocate_host{0, dtype::u8, 8 * mib}));
  const auto bytes = from->data();
  world.call(upload{to, {dtype::u8, bytes, std::move(from)}});
  CHECK(eventually([&] { return world.call(status{}).live_buffers == 1; }));
}

TEST_CASE("a refusal at the client fails the rest of its chain, and nothing before it",
          "[served]") {
  test_server served;
  const auto world = served.another();
  const auto word = world.call(allocate{0, dtype::u32, 1});
  for (int round = 0; round < 200; ++round) {
    const options how{.chain = chain::create()};
    const auto before = world.submit(fill{word, 1U, how});
    world.submit(borrow{.options = how});
    REQUIRE(code_of(world, fill{word, 2U, how}) == errc::dependency_failed);
    REQUIRE(before.get());
  }
}

TEST_CASE("a request to a device keeps its connection open", "[served]") {
  test_server served;
  const auto rebuilt = [&] {
    const auto brief = served.another();
    brief.call(await_ready{});
    return brief.submit(brief.call(get_device{0}), rebuild_context{});
  }();
  CHECK(rebuilt.get()->generation == 2);
}

TEST_CASE("a client lets go of an arena when the world does", "[served]") {
  test_server served;
  const auto world = served.another();
  const auto count_open = [] { return descriptors_of(::getpid()).size(); };
  world.call(lease{world.call(allocate{0, dtype::u8, 1, {}, "first"})});
  world.call(await_ready{{}, true});
  const auto before = count_open();
  world.call(lease{world.call(allocate{0, dtype::u8, 1, {}, "second"})});
  CHECK(count_open() >= before + 2);
  world.call(drop{0, "second"});
  CHECK(eventually([&] { return count_open() <= before; }));
}

TEST_CASE("a client that floods is refused, and the others have room", "[served]") {
  auto settings = test_config(2, direct);
  settings.max_open_requests = 64;
  test_server served{settings};
  const auto greedy = served.another();
  const auto own = greedy.call(allocate{0, dtype::u32, 64});
  const auto held = greedy.call(lease{own});
  std::vector<pending<done>> waiting;
  while (waiting.size() < 32)
    waiting.push_back(greedy.submit(fill{own, 1U, {.tag = 5}}));
  const auto refused = test_world::failure_in(greedy.submit(fill{own, 1U}));
  CHECK(refused.code == errc::overloaded);
  CHECK(refused.effect == effect::not_started);
  check_served(served.another());
  CHECK(greedy.call(cancel{5}).cancelled == 32);
}

TEST_CASE("the server itself holds a client to its share", "[served]") {
  auto settings = patient_config(2, direct);
  settings.max_open_requests = 64;
  test_server served{settings};
  const auto world = served.another();
  const auto greedy = raw_peer::dial(served.socket());
  greedy.say(hello_of().bytes());

  world.call(await_ready{});
  const auto worker = world.call(status{}).devices.at(0).pid;
  REQUIRE(::kill(worker, SIGSTOP) == 0);
  REQUIRE(eventually([&] { return process_state(worker) == 'T'; }));
  const std::string no_options =
      std::string{"\0\0\0\1", 4} + big_endian(0) + big_endian(0) + std::string(4, '\0');
  const auto allocation =
      big_endian(0) + '\1' + big_endian(8) + no_options + big_endian(0) + big_endian(0);
  for (std::uint64_t id = 1; id <= 33; ++id)
    greedy.say(raw_request(id, request_number<allocate>, allocation).bytes());
  auto reply = greedy.hear();
  while (reply && (!reply->head.starts_with('\2') || reply->id() == 0))
    reply = greedy.hear();
  ::kill(worker, SIGCONT);
  REQUIRE(reply);
  CHECK(reply->id() == 33);
  CHECK(mentions(reply->head, "one client may have 32 requests open"));
}

TEST_CASE("a client that sends garbage is dropped, and one that stalls holds nobody up",
          "[served]") {
  test_server served;
  const auto world = served.another();
  const auto asks = raw_request(1, request_number<status>);
  const auto greeting = hello_of().bytes();
  for (const auto& [bytes, cause] : std::initializer_list<std::pair<std::string, const char*>>{
           {"GET / HTTP/1.1\r\n\r\n", "longer than the limit"},
           {asks.bytes(), "has not said which release"},
           {greeting + raw_request(1, 200).bytes(), "does not exist"},
           {greeting + asks.bytes() + asks.bytes(), "not numbered in order"},
           {greeting + raw_request(1, request_number<find>, big_endian(0) + big_endian(9)).bytes(),
            "longer than its frame"},
           {greeting + raw_frame{'\3' + big_endian(1)}.bytes(), "does not hold"}}) {
    const auto peer = raw_peer::dial(served.socket());
    peer.say(bytes);
    while (peer.hear()) {
    }
    CHECK(served.logs(cause));
  }
  const auto halfway = raw_peer::dial(served.socket());
  halfway.say(greeting + asks.bytes().substr(0, 20));
  const auto deaf = raw_peer::dial(served.socket());
  deaf.say(greeting);
  for (std::uint64_t id = 1; id < 5000; ++id)
    REQUIRE(deaf.say(raw_request(id, request_number<status>).bytes()));
  check_served(world);
}

TEST_CASE("mutated requests harm no server", "[served]") {
  const auto run = subprocess{{program_path("regroup-fuzz-server"), "2000", "1"}}.wait();
  CAPTURE(run.err);
  CHECK(run.status == 0);
  CHECK(mentions(run.out, "the server took"));
}

TEST_CASE("a client keeps its deadlines while its server is stopped, and when that is gone",
          "[served]") {
  const temp_folder folder;
  subprocess serving{command_line({"serve", "--socket", folder / "socket", "--timeout", "2"})};
  REQUIRE(eventually([&] { return serving.err_so_far().find("serving at") != std::string::npos; }));
  client_system own;
  const auto world = own.open(folder / "socket");
  const options patient{.timeout = 80s};
  const auto word = world.call(allocate{0, dtype::u32, 1, patient});
  world.call(create_barrier{"alone", {0}, 1h});
  const auto stop = [&] {
    ::kill(serving.pid(), SIGSTOP);
    REQUIRE(eventually([&] { return process_state(serving.pid()) == 'T'; }));
  };
  stop();
  const auto steps = chain::create();
  const auto waits = world.submit(wait_at_barrier{"alone", 0});
  const auto overdue =
      test_world::failure_in(world.submit(fill{word, 7U, {.timeout = 10ms, .chain = steps}}));
  CHECK(overdue.code == errc::deadline_exceeded);
  CHECK(overdue.effect == effect::unknown);
  CHECK(steps.broken_by().has_value());
  CHECK(test_world::failure_in(waits).effect == effect::unknown);
  CHECK(mentions(own.turned_away(folder / "socket", {.timeout = 50ms}).cause, "in time"));
  ::kill(serving.pid(), SIGCONT);
  CHECK(world.call(download{word, patient}).as<std::uint32_t>()[0] ==
        0); // expired work never starts

  stop();
  const auto open = world.submit(fill{word, 7U, patient});
  ::kill(serving.pid(), SIGKILL);
  CHECK(test_world::failure_in(open).code == errc::world_stopped);
  CHECK(test_world::failure_in(open).effect == effect::unknown);
  CHECK(test_world::failure_in(world.submit(fill{word, 7U})).effect == effect::not_started);
}

TEST_CASE("a wait at a barrier may outlast the default timeout", "[served]") {
  auto settings = test_config(2, direct);
  settings.timeout = 50ms;
  test_server served{settings};
  const auto world = served.another();
  world.call(await_ready{{.timeout = 80s}});
  REQUIRE(eventually(
      [&] { return static_cast<bool>(world.submit(create_barrier{"slow", {0, 1}, 80s}).get()); }));
  const auto first = world.submit(wait_at_barrier{"slow", 0});
  CHECK_FALSE(first.wait_for(1s));
  world.call(wait_at_barrier{"slow", 1});
  CHECK(first.get());
}

TEST_CASE("a client may run more sequences than its server keeps for it", "[served]") {
  test_server served;
  const auto world = served.another();
  std::vector<sequence> all;
  auto word = world.call(allocate{0, dtype::u32, 1});
  for (std::uint32_t i = 0; i < 1100; ++i)
    world.submit(run_sequence{all.emplace_back(sequence{{fill{word, i}}})});
  world.call(run_sequence{all.at(3)});
  CHECK(world.call(download{word}).as<std::uint32_t>()[0] == 3);
  word = {};
  all.clear();
  CHECK(eventually([&] { return world.call(status{}).live_buffers == 0; }));
}

} // namespace
} // namespace regroup::test
