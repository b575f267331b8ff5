#include "tests/support/own_device.hpp"
#include "tests/support/test_world.hpp"

#include <regroup/regroup.hpp>

#include <regroup/dlpack.hpp>

#include <dlpack/dlpack.h>

#include <thread>

namespace regroup::test {
namespace {

host_data read_leased(const leased_buffer& held) {
  return own_device::read(held.data(), held.buffer().type(), held.buffer().count());
}

std::string_view stage_of(const test_world& world, std::uint64_t tag) {
  const auto all = world->call(dump_flight{}).requests;
  const auto found = std::ranges::find(all, tag, &request_record::tag);
  REQUIRE(found != all.end());
  return found->stage;
}

TEST_CASE("a lease sees earlier requests, and later ones see what it wrote", "[lease]") {
  const own_device own;
  test_world world{isolated_config(2, EACH_ISOLATION)};
  auto in = world.fill(dtype::i32, 5003);
  const auto reduced = world->submit(all_reduce{in.buffers});
  const auto held = world->call(lease{in.buffers[1]});
  CHECK(reduced.ready());
  CHECK(held.device() == (on_gpu() ? 0 : host_memory));
  in.data[0] = read_leased(held);
  CHECK(same_bits(in.data[0], world.read(in.buffers[0])));

  const auto again = world->submit(all_reduce{in.buffers, op::sum, {}, {.tag = 1}});
  CHECK(stage_of(world, 1) == "waiting");
  CHECK(world.status().leases == 1);
  in.data[1] = random_data(dtype::i32, 5003, world.random());
  own_device::write(held.data(), in.data[1]);
  held.end();
  held.end();
  CHECK(again.get());
  world.check_reduced(op::sum, in.data, in.buffers);
  CHECK(world.status().leases == 0);
  CHECK_THROWS_AS(held.as<float>(), std::invalid_argument);
}

TEST_CASE("a lease holds up only what conflicts with it, until its last copy is gone", "[lease]") {
  const own_device own;
  test_world world{1, engine_kind::direct};
  const auto in = world.fill(dtype::u32, 100);
  const auto front = in.buffers[0].slice(0, 33);
  const auto back = in.buffers[0].slice(33, 67);
  auto held = world->call(lease{back, usage::read});
  CHECK(std::ranges::equal(read_leased(held).as<std::uint32_t>(),
                           in.data[0].as<std::uint32_t>().subspan(33)));
  CHECK(world->call(lease{back, usage::read}).data() == held.data());
  world->call(download{back});
  world->call(fill{front, 1U});
  world->call(create_barrier{"b", {0}});
  world->call(wait_at_barrier{"b", 0});
  for (const auto& why : {world.refusal(fill{back, 1U, {.timeout = 20ms}}),
                          world.refusal(lease{back, usage::write, {.timeout = 20ms}})}) {
    CHECK(why.code == errc::deadline_exceeded);
    CHECK(why.effect == effect::not_started);
  }
  const auto waiting = world->submit(fill{back, 2U});
  held = {};
  CHECK(waiting.get());
  CHECK(world.refusal(lease{}).code == errc::stale_buffer);
  CHECK(world.refusal(lease{back.slice(60, 8)}).code == errc::invalid_argument);
  CHECK(world->call(lease{back.slice(3, 0)}).data() == nullptr);
}

TEST_CASE("a leased pointer stays valid through a rebuild, and after the world", "[lease]") {
  const own_device own;
  leased_buffer held;
  host_data written;
  {
    test_world world{isolated_config(2, EACH_ISOLATION)};
    auto in = world.fill(dtype::i32, 4001);
    held = world->call(lease{in.buffers[0]});
    world.ask_device(0, rebuild_context{}).get().value();
    CHECK(same_bits(read_leased(held), in.data[0]));
    in.data[0] = random_data(dtype::i32, 4001, world.random());
    own_device::write(held.data(), in.data[0]);
    held.end();
    world.arm(0, point::in_flight, fault_kind::kill);
    CHECK(world->call(all_reduce{in.buffers}).attempts == 2);
    world.check_reduced(op::sum, in.data, in.buffers);
    written = world.read(in.buffers[0]);
    const auto* address = held.data();
    held = world->call(lease{in.buffers[0]});
    CHECK(held.data() == address);
  }
  CHECK(same_bits(read_leased(held), written));
}

TEST_CASE("a lost range can be leased only to be overwritten", "[lease]") {
  const own_device own;
  test_world world{2, engine_kind::direct};
  const auto in = world.fill(dtype::f32, 1000);
  world.arm(0, point::in_flight, fault_kind::kill);
  world.refusal(all_reduce{in.buffers, op::sum, {}, {.all_or_nothing = false}});
  world->submit(lease{in.buffers[1], usage::write}); // which nobody receives
  CHECK(world.refusal(lease{in.buffers[1]}).code == errc::data_lost);
  own_device::write(world->call(lease{in.buffers[1], usage::write}).data(), in.data[0]);
  CHECK(same_bits(world.read(in.buffers[1]), in.data[0]));
}

TEST_CASE("a lease whose reply nobody takes ends", "[lease]") {
  test_world world{1, engine_kind::direct};
  const auto in = world.fill(dtype::u8, 10);
  world->submit(lease{in.buffers[0]});
  compat::post(world.actor_client().world(), lease{in.buffers[0]});
  world.faults().inject({.what = fault_kind::error, .tag = 1, .effect = effect::committed});
  world.refusal(lease{in.buffers[0], usage::update, {.tag = 1}});
  world.check_unchanged(in);
  const auto staging = world->call(allocate_host{0, dtype::u8, 10});
  const auto held = world->call(lease{staging});
  *held.as<std::uint8_t>() = 7;
  CHECK(staging.as<std::uint8_t>()[0] == 7);
}

TEST_CASE("a lease ends behind the work on the service's stream", "[lease][gpu]") {
  if (!has_gpu())
    return;
  test_world world{isolated_config(1, EACH_ISOLATION)};
  own_device own;
  const auto in = world.fill(dtype::u32, 1000);
  const auto data = random_data(dtype::u32, 1000, world.random());
  const auto source = own_device::allocate(4000);
  own_device::write(source.get(), data);
  const auto held = world->call(lease{in.buffers[0]});
  own.close_gate();
  own.enqueue_copy(held.data(), source.get(), 4000);
  held.end(own.stream());
  CHECK(world.refusal(download{in.buffers[0], {.timeout = 200ms}}).code == errc::deadline_exceeded);
  own.open_gate();
  CHECK(same_bits(world.read(in.buffers[0]), data));
}

TEST_CASE("memory stays mapped for work that outlasts its lease and its world", "[lease][gpu]") {
  if (!has_gpu())
    return;
  own_device own;
  const auto target = own_device::allocate(4000);
  host_data data;
  std::jthread opener;
  {
    test_world world{isolated_config(1, isolation_kind::process)};
    const auto in = world.fill(dtype::u32, 1000);
    data = in.data[0];
    const auto held = world->call(lease{in.buffers[0]});
    own.close_gate();
    own.enqueue_copy(target.get(), held.data(), 4000);
    held.end(own.stream());
    world->call(shutdown{});
    // The later the gate opens, the surer an early unmapping would show. No order fails the test.
    opener = std::jthread{[&] {
      std::this_thread::sleep_for(500ms);
      own.open_gate();
    }};
  }
  CHECK(same_bits(own_device::read(target.get(), dtype::u32, 1000), data));
}

TEST_CASE("a DLPack tensor describes its lease, holds it, and can be borrowed back",
          "[lease][local]") {
  test_world world{thread_config(2)};
  for (const auto type : all_dtypes) {
    const auto in = world.fill(type, 24);
    auto* tensor = to_dlpack(world->call(lease{in.buffers[1]}), {2, 3, 4});
    const auto& view = tensor->dl_tensor;
    CHECK(view.device.device_type == (on_gpu() ? kDLCUDA : kDLCPU));
    CHECK(view.dtype.bits == 8 * size_of(type));
    CHECK(std::vector(view.strides, view.strides + view.ndim) ==
          std::vector<std::int64_t>{12, 4, 1});
    CHECK(world.status().leases == 1);
    {
      const auto back = world->call(from_dlpack(0, tensor).value());
      CHECK(back.type() == type);
      CHECK(same_bits(world.read(back), in.data[1]));
    }
    REQUIRE(eventually([&] { return world.status().leases == 0; }));
  }
  const auto held = world->call(lease{world.fill(dtype::f32, 24).buffers[0]});
  CHECK_THROWS_AS(to_dlpack(held, {5, 5}), std::invalid_argument);
  CHECK_THROWS_AS(to_dlpack(held, {-2, -12}), std::invalid_argument);
}

TEST_CASE("a DLPack tensor that cannot be borrowed says why, and stays its owner's", "[lease]") {
  std::array<float, 8> memory{};
  std::array<std::int64_t, 3> shape{2, 1, 3};
  std::array<std::int64_t, 3> strides{3, 99, 1};
  int deleted = 0;
  DLManagedTensor tensor{
      {memory.data(), {kDLCPU, 0}, 3, {kDLFloat, 32, 1}, shape.data(), strides.data(), 8},
      &deleted,
      [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  const auto cause = [&] { return from_dlpack(0, &tensor).error().cause; };
  CHECK(from_dlpack(0, &tensor)->count == 6);
  CHECK(from_dlpack(0, &tensor)->memory.take().get() == &memory[2]);
  CHECK(deleted == 2);
  strides = {1, 1, 2};
  CHECK(mentions(cause(), "not contiguous"));
  shape[0] = -1;
  CHECK(mentions(cause(), "shape"));
  tensor.dl_tensor.dtype = {kDLInt, 16, 1};
  CHECK(mentions(cause(), "16 bits"));
  tensor.dl_tensor.device.device_type = kDLROCM;
  CHECK(mentions(cause(), "device type 10"));
  CHECK(mentions(from_dlpack(0, nullptr).error().cause, "null"));
  CHECK(deleted == 2);
}

TEST_CASE("PyTorch's tensors go both ways", "[lease][torch]") {
  const auto run = subprocess{{"python3", program_path("regroup-torch-check.py"),
                               program_path("regroup-test-bridge.so"), on_gpu() ? "cuda" : "cpu"}}
                       .wait();
  if (run.status == 77 || run.status == 127) {
    skip("it needs PyTorch");
    return;
  }
  CAPTURE(run.err);
  CHECK(run.status == 0);
  CHECK(run.out == "leased from process\nleased from thread\nborrowed\n");
}

} // namespace
} // namespace regroup::test
