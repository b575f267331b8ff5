#include "runtime/base/available_memory.hpp"
#include "runtime/ledger/containers/heap.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/system.hpp"

#include <random>

namespace regroup::runtime {
namespace {

TEST_CASE("a heap's blocks never overlap, and all come back together", "[memory]") {
  constexpr std::uint64_t arena_bytes = 64 * heap::alignment;
  std::mt19937 random{std::random_device{}()};
  heap memory;
  memory.add_arena(1, arena_bytes);
  memory.add_arena(2, arena_bytes);
  std::map<place, std::uint64_t> taken;
  for (int turn = 0; turn < 5000; ++turn) {
    const auto bytes = (1 + (random() % 9)) * heap::alignment;
    if (const auto block = random() % 2 == 0 ? memory.take(bytes) : std::nullopt) {
      const auto after = taken.lower_bound(*block);
      REQUIRE(block->offset + bytes <= arena_bytes);
      REQUIRE((after == taken.end() || *block + bytes <= after->first));
      REQUIRE(
          (after == taken.begin() || std::prev(after)->first + std::prev(after)->second <= *block));
      taken[*block] = bytes;
    } else if (!taken.empty()) {
      const auto victim = std::next(taken.begin(), static_cast<long>(random() % taken.size()));
      memory.give(victim->first, victim->second);
      taken.erase(victim);
    }
  }
  for (const auto& [block, bytes] : taken)
    memory.give(block, bytes);
  CHECK(memory.used() == 0);
  CHECK_FALSE(memory.take(arena_bytes + heap::alignment));
  CHECK(memory.take(arena_bytes));
  CHECK(memory.remove_empty_arenas().size() == 1);
  CHECK(memory.capacity() == arena_bytes);
}

TEST_CASE("available memory is the least that the machine and its cgroups have left", "[memory]") {
  const test::temp_folder root;
  test::write_file(root / "proc/meminfo", "MemTotal: 900 kB\nMemAvailable:   500 kB\n");
  test::write_file(root / "proc/self/cgroup", "0::/outer/inner\n");
  test::write_file(root / "sys/fs/cgroup/outer/inner/memory.max", "max\n");
  CHECK(available_memory(root.path()) == 500 * 1024);
  test::write_file(root / "sys/fs/cgroup/outer/memory.max", "9000\n");
  test::write_file(root / "sys/fs/cgroup/outer/memory.current", "8000\n");
  test::write_file(root / "sys/fs/cgroup/outer/memory.stat", "inactive_file 30\nactive_file 4\n");
  CHECK(available_memory(root.path()) == 1034);
}

} // namespace
} // namespace regroup::runtime
