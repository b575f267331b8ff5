#include "tests/support/test_world.hpp"

#include <csignal>

namespace regroup::test {
namespace {

constexpr std::size_t many_chunks = 3'000'017;

host_data view(const host_buffer& held) {
  return {held.type(), held.data(), nullptr};
}

host_buffer random_host_buffer(test_world& world, std::size_t count) {
  const auto held = world->call(allocate_host{0, dtype::u32, count});
  std::ranges::copy(random_data(dtype::u32, count, world.random()).bytes(), held.data().begin());
  return held;
}

TEST_CASE("copies between host and device run in order, at any offset", "[host_buffers]") {
  test_world world{1, engine_kind::direct};
  const std::size_t count = GENERATE(0U, 1U, many_chunks);
  const auto source = random_host_buffer(world, count + 3).slice(3, count);
  const auto first = world->call(allocate{0, dtype::u32, count + 1}).slice(1, count);
  const auto second = world->call(allocate{0, dtype::u32, count});
  const auto back = random_host_buffer(world, count);
  const auto last = random_host_buffer(world, count);
  world->submit(copy{source, first});
  world->submit(copy{first, second});
  world->submit(copy{second, back});
  world->call(copy{back, last});
  CHECK(same_bits(view(last), view(source)));
}

TEST_CASE("a host buffer starts as zeroes, is pooled, and outlives its world", "[host_buffers]") {
  host_buffer kept;
  {
    test_world world{1, engine_kind::direct};
    random_host_buffer(world, 1000);
    const auto reserved = world.status().memory[0].host_reserved_bytes;
    kept = world->call(allocate_host{0, dtype::u32, 1000});
    CHECK(std::ranges::count(kept.as<std::uint32_t>(), 0U) == 1000);
    CHECK(world.status().memory[0].host_reserved_bytes == reserved);
    CHECK(world.status().memory[0].host_used_bytes == 4096);
    CHECK(world.status().memory[0].reserved_bytes == 0);
    kept.as<std::uint32_t>()[999] = 7;
  }
  CHECK(kept.slice(999, 1).as<std::uint32_t>()[0] == 7);
  CHECK_THROWS_AS(kept.as<float>(), std::invalid_argument);
}

TEST_CASE("a copy that is cut off halfway is repeated", "[host_buffers]") {
  test_world world{1, engine_kind::direct};
  const auto source = random_host_buffer(world, many_chunks);
  const auto back = random_host_buffer(world, many_chunks);
  const auto device = world->call(allocate{0, dtype::u32, many_chunks});
  world.arm(0, point::in_transfer, fault_kind::kill);
  CHECK(world->call(copy{source, device}).attempts == 2);
  world.arm(0, point::in_transfer, fault_kind::kill);
  CHECK(world->call(copy{device, back}).attempts == 2);
  CHECK(same_bits(view(back), view(source)));
  CHECK(world.device(0).generation == 3);
}

TEST_CASE("after a copy expires in flight, await_buffer says when it is whole", "[host_buffers]") {
  test_world world{patient_config(1, engine_kind::direct)};
  const auto in = world.fill(dtype::u32, many_chunks);
  const auto back = random_host_buffer(world, many_chunks);
  world.arm(0, point::in_transfer, fault_kind::stop);
  CHECK(world.refusal(copy{in.buffers[0], back, {.timeout = 200ms}}).effect == effect::committed);
  const auto impatient = world->submit(await_buffer{back, {.timeout = 10ms}});
  const auto patient = world->submit(await_buffer{back});
  CHECK(test_world::failure_in(impatient).code == errc::deadline_exceeded);
  REQUIRE(eventually([&] { return world.landed(0, point::in_transfer); }));
  CHECK_FALSE(patient.ready());
  world.signal(0, SIGKILL);
  CHECK(patient.get());
  CHECK(same_bits(view(back), in.data[0]));
}

TEST_CASE("wrong uses of host buffers and copy are refused", "[host_buffers]") {
  auto settings = test_config(2, engine_kind::direct);
  settings.host_buffer_limit = std::size_t{8} << 20U;
  test_world world{settings};
  const auto held = random_host_buffer(world, 10);
  const auto device = world.fill(dtype::u32, 10).buffers;
  CHECK(mentions(world.refusal(all_reduce{{held, device[1]}}).cause, "inputs[0] is a host buffer"));
  CHECK(mentions(world.refusal(download{held}).cause, "from is a host buffer"));
  CHECK(mentions(world.refusal(copy{held, device[1]}).cause, "within its rank"));
  CHECK(mentions(world.refusal(copy{held.slice(0, 9), device[0]}).cause, "from has 9 of u32"));
  CHECK(mentions(world.refusal(copy{held.slice(0, 6), held.slice(4, 6)}).cause, "overlap"));
  CHECK(mentions(world.refusal(copy{held.slice(8, 3), device[0]}).cause, "past the end"));
  CHECK(world.refusal(await_buffer{}).code == errc::stale_buffer);
  CHECK(mentions(world.refusal(allocate_host{0, dtype::u32, many_chunks}).cause,
                 "host_buffer_limit"));
  world.check_working();
}

} // namespace
} // namespace regroup::test
