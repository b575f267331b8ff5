#include "tests/support/test_world.hpp"

#include <algorithm>

namespace regroup::test {
namespace {

TEST_CASE("a buffer starts as zeroes, even in memory that was used before", "[buffers]") {
  test_world world{1};
  for (int round = 0; round < 3; ++round) {
    const buffer<std::uint64_t> fresh{world->call(allocate{0, dtype::u64, 70'001})};
    CHECK(world.read(fresh).to_vector<std::uint64_t>() == std::vector<std::uint64_t>(70'001));
    world->call(upload{fresh, random_data(dtype::u64, 70'001, world.random())});
  }
  CHECK(world.status().memory[0].reserved_bytes == 8 * mib);
}

TEST_CASE("uploads and downloads of any size arrive whole", "[buffers]") {
  test_world world{1};
  for (const std::size_t count : {0UL, 1UL, mib / 2, (mib / 2) + 1, (40 * mib) + 3})
    world.check_unchanged(world.fill(dtype::u8, count));
}

TEST_CASE("the last handle frees the memory, and a slice is a handle", "[buffers]") {
  test_world world{1};
  auto whole = world.fill(dtype::f32, 1000);
  auto part = whole.buffers[0].slice(10, 5);
  whole.buffers.clear();
  CHECK(same_bits(world.read(part), slice(whole.data[0], 10, 5)));
  CHECK(world.status().live_buffers == 1);
  part = {};
  CHECK(eventually([&] { return world.status().live_buffers == 0; }));
  CHECK(world.status().memory[0].used_bytes == 0);
}

TEST_CASE("100,000 small buffers take few descriptors and survive their worker",
          "[buffers][local]") {
  auto settings = test_config(1);
  settings.worker_path.clear();
  test_world world{settings};
  world->call(await_ready{});
  const auto descriptors = count_entries("/proc/self/fd");
  std::vector<pending<any_buffer>> replies;
  replies.reserve(100'000);
  for (int i = 0; i < 100'000; ++i)
    replies.push_back(world->submit(allocate{0, dtype::i32, 3}));
  for (int i = 0; i < 100'000; ++i)
    world->submit(upload{*replies[static_cast<std::size_t>(i)].get(), std::vector{i, -i, 7}});
  CHECK(count_entries("/proc/self/fd") < descriptors + 10);

  world.ask_device(0, rebuild_context{}).get().value();
  for (int i = 0; i < 100'000; i += 997)
    CHECK(world.read(*replies[static_cast<std::size_t>(i)].get()).to_vector<int>() ==
          std::vector{i, -i, 7});
  CHECK(world.status().live_buffers == 100'000);
}

TEST_CASE("a handle from another world, live or gone, is stale", "[buffers]") {
  auto first = std::make_unique<test_world>(1);
  const auto foreign = first->fill(dtype::f32, 4);
  test_world second{1};
  const auto own = second.fill(dtype::f32, 4);
  CHECK(second.refusal(download{foreign.buffers[0]}).code == errc::stale_buffer);
  first.reset();
  CHECK(second.refusal(all_reduce{foreign.buffers}).code == errc::stale_buffer);
  CHECK(second.refusal(upload{foreign.buffers[0], foreign.data[0]}).code == errc::stale_buffer);

  const any_buffer dangling{second->call(allocate{0, dtype::f32, 4}).id(), nullptr};
  REQUIRE(eventually([&] { return second.status().live_buffers == 1; }));
  const auto successor = second->call(allocate{0, dtype::f32, 4});
  CHECK(successor.id().allocation.slot == dangling.id().allocation.slot);
  CHECK(second.refusal(download{dangling}).code == errc::stale_buffer);
  second.check_unchanged(own);
}

TEST_CASE("running out of memory fails one request and restarts nothing", "[buffers]") {
  test_world world{2};
  const auto kept = world.fill(dtype::f32, 100);
  for (const std::size_t count : {1UL << 42U, ~0UL}) {
    const auto why = world.refusal(allocate{1, dtype::f32, count});
    CHECK(why.code == errc::out_of_memory);
    CHECK(why.rank == 1);
  }
  world.check_unchanged(kept);
  world.check_working();
  CHECK(world.device(1).generation == 1);
}

TEST_CASE("freed arenas make room for a larger buffer under a memory limit", "[buffers]") {
  auto settings = test_config(1);
  settings.memory_limit = 64 * mib;
  test_world world{settings};
  auto first = world->call(allocate{0, dtype::u8, 40 * mib});
  CHECK(mentions(world.refusal(allocate{0, dtype::u8, 60 * mib}).cause, "memory_limit"));
  CHECK(mentions(world.refusal(all_reduce{{first}}).cause, "scratch"));
  world->call(all_reduce{{first}, op::sum, {}, {.all_or_nothing = false}});
  first = {};
  REQUIRE(eventually([&] { return world.status().live_buffers == 0; }));
  world.check_unchanged(world.fill(dtype::u64, 60 * mib / 8));
}

TEST_CASE("bad allocations and transfers are refused by name", "[buffers]") {
  test_world world{1};
  const auto floats = world->call(allocate{0, dtype::f32, 4});
  CHECK(mentions(world.refusal(allocate{1, dtype::f32, 4}).cause, "rank 1 is not in a world of 1"));
  CHECK(world.refusal(allocate{-1, dtype::f32, 4}).code == errc::invalid_argument);
  CHECK(mentions(world.refusal(upload{floats, std::vector<float>(3)}).cause, "12 bytes of f32"));
  CHECK(mentions(world.refusal(upload{floats, std::vector<int>(4)}).cause, "16 bytes of i32"));
  CHECK(mentions(world.refusal(download{floats.slice(2, ~0UL)}).cause, "past the end"));
  CHECK_THROWS_AS(buffer<double>{floats}, std::invalid_argument);
  CHECK_THROWS_AS(world.read(floats).as<int>(), std::invalid_argument);
}

} // namespace
} // namespace regroup::test
