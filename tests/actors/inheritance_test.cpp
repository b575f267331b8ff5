// What a process or a thread inherits must not reach the data.

#include "runtime/base/descriptor.hpp"
#include "tests/support/compute_world.hpp"
#include "tests/support/test_nodes.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <csignal>
#include <filesystem>
#include <iterator>
#include <sstream>

namespace regroup::test {
namespace {

/// What the process has open or mapped.
std::string holdings_of(int pid) {
  auto all = read_file("/proc/" + std::to_string(pid) + "/maps");
  for (const auto& [number, name] : descriptors_of(pid))
    all += name + '\n';
  return all;
}

std::string holdings_of_a_fork() {
  const int child = ::fork();
  if (child == 0) {
    static_cast<void>(std::raise(SIGSTOP));
    std::_Exit(0);
  }
  REQUIRE(eventually([&] { return process_state(child) == 'T'; }));
  auto inherited = holdings_of(child);
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
  return inherited;
}

int connections_in(const std::string& holdings) {
  int count = 0;
  std::istringstream table{read_file("/proc/net/tcp") + read_file("/proc/net/tcp6")};
  for (std::string line; std::getline(table, line);) {
    std::istringstream words{line};
    const std::vector<std::string> row{std::istream_iterator<std::string>{words}, {}};
    const bool established = row.at(3) == "01";
    count +=
        established && holdings.find("socket:[" + row.at(9) + ']') != std::string::npos ? 1 : 0;
  }
  return count;
}

bool has_ended(int pid) {
  return process_state(pid) == 0 || process_state(pid) == 'Z';
}

/// Closes 0, 1 and 2 for as long as it lives.
class closed_streams {
public:
  closed_streams() {
    for (int fd = 0; auto& copy : copies_) {
      copy = ::fcntl(fd, F_DUPFD_CLOEXEC, 3);
      ::close(fd++);
    }
  }
  closed_streams(const closed_streams&) = delete;
  closed_streams& operator=(const closed_streams&) = delete;

  ~closed_streams() {
    for (int fd = 0; const int copy : copies_) {
      ::dup2(copy, fd++);
      ::close(copy);
    }
  }

private:
  std::array<int, 3> copies_{};
};

TEST_CASE("no descriptor of regroup's is 0, 1 or 2", "[inheritance]") {
  const auto where = GENERATE(as<std::string>{}, "processes", "threads", "nodes");
  test_nodes nodes{where == "nodes" ? 1 : 0};
  auto settings = where == "threads" ? thread_config(2, communicator_engine()) : test_config(2);
  if (where == "nodes")
    settings = nodes.settings(2);
  std::mt19937_64 random{std::random_device{}()};
  const auto data = random_data(dtype::u32, 1000, random);
  int reached = 0;
  std::vector<host_buffer> written;
  std::optional<test_world> world;
  // The second time, the service closes them under a world that runs.
  for (const auto count : {std::size_t{1000}, 4 * mib}) {
    const closed_streams closed;
    if (!world)
      world.emplace(settings).front().call(await_ready{});
    written.push_back(world->front().call(allocate_host{0, dtype::u32, count}));
    std::ranges::copy(data.bytes(), written.back().data().begin());
    for (int fd = 0; fd < 3; ++fd)
      reached += ::write(fd, "a log line", 10) >= 0 || errno != EBADF ? 1 : 0;
  }
  CHECK(reached == 0);
  for (const auto& each : written)
    CHECK(std::ranges::equal(each.data().first(data.bytes().size()), data.bytes()));
  written.clear();
}

TEST_CASE("a descriptor that a library has opened in a stream's place is moved", "[inheritance]") {
  std::optional<closed_streams> closed{std::in_place};
  const int opened = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  const runtime::unique_fd taken{opened};
  const bool still_there = ::fcntl(opened, F_GETFD) >= 0;
  closed.reset();
  REQUIRE(opened == 0);
  CHECK(taken.get() > 2);
  CHECK_FALSE(still_there);
}

TEST_CASE("a child that the service forks holds nothing of a world's", "[inheritance]") {
  compute_world world{isolated_config(2, EACH_ISOLATION)};
  const auto in = world.fill(dtype::u32, 1000);
  const auto pinned = world->call(allocate_host{0, dtype::u8, 1000});
  const auto held = world->call(lease{in.buffers[0], usage::read});
  REQUIRE(mentions(holdings_of(::getpid()), "memfd:regroup-arena"));
  const auto inherited = holdings_of_a_fork();
  for (const char* kind : {"regroup-arena", "regroup-link", "regroup-module"}) {
    CAPTURE(kind);
    CHECK(inherited.find(kind) == std::string::npos);
  }
  held.end();
  world.check_working();
}

TEST_CASE("a child that the service forks holds no connection to a node or a peer",
          "[inheritance]") {
  const bool on_nodes = GENERATE(false, true);
  if (on_gpu() && !on_nodes)
    return; // threads on NCCL have no peers
  test_nodes nodes{on_nodes ? 1 : 0};
  const int before = connections_in(holdings_of_a_fork());
  test_world world{on_nodes ? nodes.settings(2) : thread_config(2, communicator_engine())};
  world.check_working();
  CHECK(connections_in(holdings_of(::getpid())) > before);
  CHECK(connections_in(holdings_of_a_fork()) == before);
  world.check_working();
}

int fork_in_task(const compute_world& world, std::uint64_t leaves_group) {
  const int child = std::stoi(world->call(world.named("fork", 0, {leaves_group})).returned.at(0));
  REQUIRE(eventually([&] { return process_state(child) == 'T'; }));
  return child;
}

TEST_CASE("a process that a task forks ends with its worker", "[inheritance]") {
  compute_world world{1, direct};
  const int child = fork_in_task(world, 0);
  if (GENERATE(false, true))
    world->call(shutdown{});
  else
    world.signal(0, SIGKILL);
  CHECK(eventually([&] { return has_ended(child); }));
}

TEST_CASE("a process that a task forks ends with a service that is killed", "[inheritance]") {
  test_nodes nodes{1};
  auto settings = nodes.settings(1);
  settings.engine = direct;
  const compute_world world{settings};
  const int child = fork_in_task(world, 0);
  nodes[0].kill();
  CHECK(eventually([&] { return has_ended(child); }));
}

TEST_CASE("a daemon that a task forks holds no memory, and keeps no worker's death a secret",
          "[inheritance]") {
  compute_world world{1, direct};
  const auto in = world.fill(dtype::u32, 1000);
  const int child = fork_in_task(world, 1);
  const auto inherited = holdings_of(child);
  world.signal(0, SIGKILL);
  world.check_unchanged(in);
  ::kill(child, SIGKILL);
  for (const char* kind : {"regroup-arena", "regroup-link", "/dev/nvidia"}) {
    CAPTURE(kind, inherited);
    CHECK(inherited.find(kind) == std::string::npos);
  }
}

TEST_CASE("later workers get the environment and folder that the world started with",
          "[inheritance]") {
  const temp_folder elsewhere;
  const auto home = std::filesystem::current_path();
  auto settings = test_config(1, direct);
  settings.spares = 0;
  const scoped_variable first{"TEST_TASKS_SETTING", "first"};
  const compute_world world{settings};
  const scoped_variable second{"TEST_TASKS_SETTING", "second"};
  std::filesystem::current_path(elsewhere.path());
  const auto rebuilt = world.ask_device(0, rebuild_context{}).get();
  std::filesystem::current_path(home);
  REQUIRE(rebuilt);
  CHECK(world->call(world.named("surroundings")).returned.at(0) == "first in " + home.string());
}

TEST_CASE("threads round to nearest, whatever the service's threads do", "[inheritance]") {
  const auto settings = thread_config(2, EACH_ENGINE);
  std::fesetround(FE_UPWARD);
  test_world world{settings};
  std::fesetround(FE_TONEAREST);
  const auto buffer = world->call(allocate{0, dtype::f32, 1});
  world->call(upload{buffer, std::vector{1.0F + 0x1p-23F}});
  world->call(scale{buffer, 1.0F + 0x1p-23F});
  CHECK(world.read(buffer).to_vector<float>() == std::vector{1.0F + 0x1p-22F});
}

} // namespace
} // namespace regroup::test
