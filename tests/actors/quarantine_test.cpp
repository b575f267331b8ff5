// A worker that is a thread cannot be killed. One that sleeps through its loss wakes up and writes,
// as the queued kernels of a dead process do, but long enough afterwards to be watched.

#include "tests/support/own_device.hpp"
#include "tests/support/test_world.hpp"

namespace regroup::test {
namespace {

constexpr std::size_t elements = 5000;

/// Loses rank 0's worker while that sleeps at a point of the request, and returns the reply.
done outrun(test_world& world, point at, all_reduce request) {
  request.options.tag = 1;
  const auto sleep = world.faults().inject(
      {.what = fault_kind::slow, .rank = 0, .at = at, .tag = 1, .length = 3s});
  const auto reply = world->submit(std::move(request));
  world.faults().await(sleep);
  world.ask_device(0, rebuild_context{}).get().value();
  return reply.get().value();
}

bool fenced(const test_world& world) {
  const auto flight = world->call(dump_flight{});
  return std::ranges::find(flight.requests, 1U, &request_record::tag)->fenced != time_point{};
}

TEST_CASE("work in place is replayed into fresh scratch while the dead can write", "[quarantine]") {
  test_world world{thread_config(2)};
  const auto in = world.fill(dtype::u32, elements);
  CHECK(outrun(world, point::before_launch, {in.buffers}).attempts == 2);
  world.check_reduced(op::sum, in.data, in.buffers);

  // These would get the old scratch if it were free, and no writer of the buffers has to wait.
  const auto others = world.fill(dtype::u32, elements);
  world->call(upload{in.buffers[0], in.data[0]});
  CHECK_FALSE(fenced(world));
  CHECK(world.status().memory[0].scratch_bytes != 0);

  REQUIRE(eventually([&] { return fenced(world); }));
  CHECK(world.status().memory[0].scratch_bytes == 0);
  world.check_unchanged(others);
  CHECK(same_bits(world.read(in.buffers[0]), in.data[0]));
}

TEST_CASE("late writes that repeat the result hold up only later writers", "[quarantine]") {
  test_world world{thread_config(2)};
  const own_device device;
  const auto in = world.fill(dtype::u32, elements);
  const bool committed = GENERATE(true, false);
  const auto out = committed ? in.buffers : world.fill(dtype::u32, elements).buffers;
  CHECK(outrun(world, committed ? point::after_commit : point::before_launch,
               {in.buffers, op::sum, committed ? buffer_list{} : out})
            .attempts == 2);
  world.check_reduced(op::sum, in.data, out);
  const auto sum = world.read(out[1]);

  // The test marks an output behind the world's back, to see that the late write does land.
  const auto next = random_data(dtype::u32, elements, world.random());
  const auto watched = world->call(lease{out[1], usage::read});
  own_device::write(watched.data(), next);
  const auto writer = world->submit(upload{in.buffers[0], next});
  world->call(status{});
  CHECK_FALSE(writer.ready());
  CHECK_FALSE(fenced(world));

  writer.get().value();
  CHECK(fenced(world));
  CHECK(same_bits(own_device::read(watched.data(), dtype::u32, elements), sum));
  CHECK(same_bits(world.read(in.buffers[0]), next));
}

TEST_CASE("a replay that can have no fresh scratch waits for the fence", "[quarantine]") {
  auto settings = thread_config(2);
  settings.scratch_limit = elements * 6;
  test_world world{settings};
  const auto in = world.fill(dtype::u32, elements);
  CHECK(outrun(world, point::before_launch, {in.buffers}).attempts == 2);
  CHECK(fenced(world));
  world.check_reduced(op::sum, in.data, in.buffers);
}

} // namespace
} // namespace regroup::test
