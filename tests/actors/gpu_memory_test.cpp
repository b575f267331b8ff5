// What rebuilds and forks need of memory on a GPU, and leave behind. Tests that are tagged
// [whole_gpu] need the card to themselves.

#include "tests/support/compute_world.hpp"
#include "tests/support/own_device.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <sstream>

namespace regroup::test {
namespace {

std::size_t resident_mib(int pid) {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::istringstream{read_file("/proc/" + std::to_string(pid) + "/statm")} >> mapped >> resident;
  return resident * static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)) / mib;
}

std::vector<std::shared_ptr<void>> take_all_memory() {
  std::vector<std::shared_ptr<void>> taken;
  for (std::size_t bytes = 16384 * mib; bytes >= 2 * mib;) {
    try {
      taken.push_back(own_device::allocate(bytes));
    } catch (const std::runtime_error&) {
      bytes /= 2;
    }
  }
  return taken;
}

TEST_CASE("a rebuild works on a full GPU", "[gpu][whole_gpu]") {
  if (!has_gpu())
    return;
  const own_device service;
  test_world world{2};
  const auto in = world.fill(dtype::u32, 100'000);
  const auto out = world.fill(dtype::u32, 100'000).buffers;
  const all_reduce sum{in.buffers, op::sum, out};
  world->call(sum);
  world->call(await_ready{.spares = true});
  for (const auto what : {fault_kind::comm_error, fault_kind::kill}) {
    const auto taken = take_all_memory();
    world.arm(1, point::before_launch, what);
    world->call(sum);
    CHECK(world.landed(1, point::before_launch));
    world.check_reduced(op::sum, in.data, out);
  }
}

TEST_CASE("no forked process keeps a GPU's memory in use", "[gpu][whole_gpu]") {
  if (!has_gpu())
    return;
  const own_device service;
  const auto is_free = [](std::size_t bytes) {
    return eventually([&] { return own_device::free_memory() + (64 * mib) > bytes; });
  };
  const auto without_world = own_device::free_memory();
  std::optional<compute_world> world{std::in_place, 1, direct};
  world->front().call(await_ready{.spares = true});
  const auto without_buffer = own_device::free_memory();
  auto buffer = world->front().call(allocate{0, dtype::u8, 1024 * mib});
  world->front().call(lease{buffer}).end();
  const int daemon =
      std::stoi(world->front().call(world->named("fork", 0, {std::uint64_t{1}})).returned.at(0));
  const int child = ::fork();
  if (child == 0) {
    static_cast<void>(std::raise(SIGSTOP));
    std::_Exit(0);
  }
  CHECK(own_device::free_memory() + (512 * mib) < without_buffer);
  buffer = {};
  CHECK(is_free(without_buffer));
  world.reset();
  CHECK(is_free(without_world));
  CHECK(process_state(daemon) == 'T');
  ::kill(daemon, SIGKILL);
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
}

TEST_CASE("rebuilds do not make a surviving worker grow", "[gpu]") {
  if (!has_gpu())
    return;
  test_world world{2};
  const auto in = world.fill(dtype::u32, 1000);
  const auto size = [&] { return resident_mib(world.device(0).pid); };
  const auto rebuild = [&](int times) {
    for (int i = 0; i < times; ++i) {
      world.arm(1, point::before_launch, fault_kind::comm_error);
      world->call(all_reduce{in.buffers});
    }
  };
  rebuild(3);
  const auto first = size();
  rebuild(77);
  // Each communicator keeps its memory until its abort returns.
  CAPTURE(first, size());
  CHECK(eventually([&] { return size() < first + 64; }));
  CHECK(world.device(0).generation == 1);
}

} // namespace
} // namespace regroup::test
