#include "runtime/link/gloo_needs.hpp"
#include "runtime/worker/host/gloo_engine.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/system.hpp"

#include <fmt/core.h>

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <random>

namespace regroup::runtime {
namespace {

/// An engine with one communicator at a time, and what it has reported about that.
struct gloo_member final : reporter {
  struct reports {
    std::vector<std::byte> published;
    std::optional<std::string> failure;
    bool connected = false;
    bool finished = false;
    bool drained = false;
    bool closed = false;
  };

  void send(const report& what, byte_view tail) override {
    if (std::holds_alternative<rendezvous>(what))
      has.published.assign(tail.begin(), tail.end());
    if (std::holds_alternative<comm_failed>(what))
      has.failure = text_of(tail);
    has.connected |= std::holds_alternative<connected>(what);
    has.finished |= std::holds_alternative<finished>(what);
    has.drained |= std::holds_alternative<drained>(what);
    has.closed |= has.drained && std::holds_alternative<closed>(what);
  }

  void run(operation what) {
    bound_item work;
    work.item.what = what;
    work.input = work.output = reinterpret_cast<std::byte*>(data.data());
    gloo->run({&work, 1});
  }

  reports has;
  std::vector<std::uint32_t> data;
  doorbell bell;
  std::unique_ptr<engine> gloo = make_gloo_engine(bell, std::chrono::hours{1});
};

/// Stands in for the world.
struct gloo_team {
  static constexpr int size = 3;

  void await(const std::function<bool()>& holds) {
    REQUIRE(test::eventually([&] {
      for (auto& each : members)
        each.gloo->poll(each);
      return holds();
    }));
  }

  /// Until all members have come that far, or one has failed.
  void await_all(bool gloo_member::reports::* reached) {
    await([&] {
      return failure() ||
             std::ranges::all_of(members, [&](const auto& each) { return each.has.*reached; });
    });
  }

  std::optional<std::string> failure() const {
    for (const auto& each : members) {
      if (each.has.failure)
        return each.has.failure;
    }
    return std::nullopt;
  }

  /// One after another, so that they do not compete for what is scarce.
  void start() {
    int number = 0;
    for (auto& each : members) {
      each.has = {};
      each.gloo->connect({.member = number++, .members = size});
      await([&] { return !each.has.published.empty() || each.has.failure; });
    }
  }

  void introduce_others_to(gloo_member& listener) {
    for (const auto& other : members) {
      if (&other != &listener && !other.has.published.empty())
        listener.gloo->rendezvous({}, other.has.published);
    }
  }

  void connect() {
    start();
    for (auto& each : members)
      introduce_others_to(each);
    await_all(&gloo_member::reports::connected);
  }

  void check_all_reduce() {
    std::vector<std::uint32_t> sum(1000);
    for (auto& each : members) {
      each.data.resize(sum.size());
      std::ranges::generate(each.data, std::ref(random));
      std::ranges::transform(each.data, sum, sum.begin(), std::plus{});
      each.run({.kind = work_kind::all_reduce, .type = dtype::u32, .count = sum.size()});
    }
    await_all(&gloo_member::reports::finished);
    for (const auto& each : members)
      REQUIRE(each.data == sum);
  }

  /// All that have not been closed yet.
  void disconnect() {
    for (auto& each : members) {
      if (!each.has.closed)
        each.gloo->disconnect({});
    }
    await([&] {
      return std::ranges::all_of(members, [](const auto& each) { return each.has.closed; });
    });
  }

  void disconnect(gloo_member& one) {
    one.gloo->disconnect({});
    await([&] { return one.has.closed; });
  }

  std::array<gloo_member, size> members;
  std::mt19937 random{std::random_device{}()};
};

/// Runs the named test again in a new process, whose limits it may change. Returns true there.
bool in_own_process(const std::string& name, std::vector<std::string> launcher = {}) {
  if (::secure_getenv("REGROUP_TEST_OWN_PROCESS") != nullptr)
    return true;
  launcher.insert(launcher.end(), {std::filesystem::read_symlink("/proc/self/exe"), name});
  const auto run = test::subprocess{launcher, {"REGROUP_TEST_OWN_PROCESS=1"}}.wait();
  CAPTURE(run.out, run.err);
  CHECK(run.status == 0);
  CHECK(test::mentions(run.out, "1 passed"));
  return false;
}

/// Sets a soft limit, and returns the one before.
rlim_t set_soft_limit(int resource, rlim_t value) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  const auto before = std::exchange(limit.rlim_cur, value);
  REQUIRE(::setrlimit(resource, &limit) == 0);
  return before;
}

/// Gives a new team more and more room, and returns how much it needed to connect. Each team that
/// fails must name one of the causes, leave nothing open, and work once the limit is lifted.
std::size_t room_to_connect(const std::function<void(std::size_t)>& limit_to,
                            const std::function<void()>& lift,
                            const std::vector<std::string>& causes) {
  const auto descriptors = test::count_entries("/proc/self/fd");
  for (std::size_t room = 0;; ++room) {
    CAPTURE(room);
    REQUIRE(test::count_entries("/proc/self/fd") == descriptors);
    gloo_team team;
    limit_to(room);
    team.connect();
    const auto failure = team.failure();
    if (!failure)
      team.check_all_reduce();
    team.disconnect();
    lift();
    if (!failure)
      return room;
    CAPTURE(*failure);
    REQUIRE(std::ranges::any_of(
        causes, [&](const auto& cause) { return failure->find(cause) != std::string::npos; }));
    team.connect();
    team.check_all_reduce();
  }
}

TEST_CASE("Gloo stops waiting for a peer that never calls, and leaves nothing open", "[gloo]") {
  const bool disconnects = GENERATE(true, false);
  const auto descriptors = test::count_entries("/proc/self/fd");
  {
    gloo_team team;
    auto& waiting = team.members.front();
    auto& calling = team.members.back();
    team.start();
    team.introduce_others_to(waiting);
    team.introduce_others_to(calling);
    team.await([&] { return calling.has.connected; });
    CHECK(!waiting.has.connected);
    if (disconnects)
      team.disconnect(waiting);
  }
  CHECK(test::count_entries("/proc/self/fd") <= descriptors);
}

TEST_CASE("Gloo can be aborted while its members connect", "[gloo]") {
  gloo_team team;
  team.connect();
  team.disconnect();
  const auto descriptors = test::count_entries("/proc/self/fd");
  for (std::size_t round = 0; round < 30; ++round) {
    team.start();
    for (auto& each : team.members)
      team.introduce_others_to(each);
    // The polls only let the members get further in each round.
    auto& first = team.members.at(round % gloo_team::size);
    for (std::size_t i = 0; i < round * round; ++i)
      first.gloo->poll(first);
    team.disconnect(first);
    team.disconnect();
  }
  CHECK(test::count_entries("/proc/self/fd") <= descriptors);
  team.connect();
  team.check_all_reduce();
}

TEST_CASE("Gloo fails a member that calls a peer which has gone", "[gloo]") {
  gloo_team team;
  team.start();
  team.disconnect(team.members[0]);
  team.introduce_others_to(team.members[2]);
  team.await([&] { return team.failure().has_value(); });
  CHECK(test::mentions(team.failure().value(), "cannot call member 0: Connection refused"));
}

TEST_CASE("Gloo fails a transfer that is half done when its peer goes", "[gloo]") {
  constexpr std::size_t count = std::size_t{16} << 20U;
  const bool sender_goes = GENERATE(true, false);
  gloo_team team;
  auto& sender = team.members[0];
  auto& receiver = team.members[1];
  auto& survivor = sender_goes ? receiver : sender;
  sender.data.assign(count, 7);
  // A transfer that ends before its peer has gone is tried again.
  REQUIRE(test::eventually([&] {
    receiver.data.assign(count, 9);
    team.connect();
    for (auto* each : {&sender, &receiver})
      each->run({.kind = work_kind::send_recv, .type = dtype::u32, .peer = 1, .count = count});
    team.await([&] { return std::atomic_ref{receiver.data.front()}.load() == 7; });
    team.disconnect(sender_goes ? sender : receiver);
    team.await([&] { return survivor.has.failure || survivor.has.finished; });
    team.disconnect();
    return survivor.has.failure.has_value();
  }));
  CHECK(receiver.data.back() == 9);
}

TEST_CASE("Gloo says when descriptors run out", "[gloo]") {
  if (!in_own_process("Gloo says when descriptors run out"))
    return;
  rlim_t usual = 0;
  const auto needed = room_to_connect(
      [&](std::size_t room) {
        const auto open = test::count_entries("/proc/self/fd") - 1; // without the listing's own
        usual = set_soft_limit(RLIMIT_NOFILE, open + room);
      },
      [&] { set_soft_limit(RLIMIT_NOFILE, usual); }, {"Too many open files"});
  CHECK(needed > 0);
  CHECK(needed <= gloo_team::size * gloo_descriptors(gloo_team::size));
}

TEST_CASE("Gloo says when threads run out", "[gloo]") {
  if (::geteuid() != 0) {
    test::skip("only root can become another user");
    return;
  }
  if (!in_own_process("Gloo says when threads run out"))
    return;
  // Root is exempt from the limit, which counts all of a user's threads. So it becomes a user who
  // has no others.
  REQUIRE(::setuid(static_cast<uid_t>(50'000 + (::getpid() % 10'000))) == 0);
  rlim_t usual = 0;
  const auto needed =
      room_to_connect([&](std::size_t room) { usual = set_soft_limit(RLIMIT_NPROC, room); },
                      [&] { set_soft_limit(RLIMIT_NPROC, usual); }, {"no thread can be made"});
  CHECK(needed > 0);
}

TEST_CASE("Gloo says when ports run out", "[gloo]") {
  if (test::subprocess{{"unshare", "-n", "ip", "link", "set", "lo", "up"}}.wait().status != 0) {
    test::skip("it may not make a network namespace");
    return;
  }
  if (!in_own_process("Gloo says when ports run out",
                      {"unshare", "-n", "sh", "-c", R"(ip link set lo up && exec "$0" "$1")"}))
    return;
  const auto use_ports = [](std::size_t first, std::size_t last) {
    test::write_file("/proc/sys/net/ipv4/ip_local_port_range", fmt::format("{} {}", first, last));
  };
  // Closed connections keep their ports for a minute, so each team is given others.
  const auto needed = 1 + room_to_connect(
                              [&](std::size_t room) {
                                const auto first = 2000 + (100 * room);
                                use_ports(first, first + room);
                              },
                              [&] { use_ports(30000, 60000); }, {"ip_local_port_range"});
  CHECK(needed > 1);
  CHECK(needed <= gloo_team::size * gloo_ports(gloo_team::size));
}

} // namespace
} // namespace regroup::runtime
