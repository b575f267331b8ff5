// Replies by callback and by coroutine.

#include "tests/support/test_world.hpp"

#include <thread>

namespace regroup::test {
namespace {

/// A coroutine that starts at once, and whose end can be waited for.
struct started {
  // NOLINTBEGIN(readability-convert-member-functions-to-static): the compiler calls them so
  struct promise_type {
    started get_return_object() { return {end.get_future()}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_value(result<host_data> last) { end.set_value(std::move(last)); }
    void unhandled_exception() { end.set_exception(std::current_exception()); }

    std::promise<result<host_data>> end;
  };
  // NOLINTEND(readability-convert-member-functions-to-static)

  std::future<result<host_data>> end;
};

started reduce_and_read(basic_client world, buffer_list buffers) {
  const auto reducing = world.submit(all_reduce{buffers});
  const auto reduced = co_await reducing;
  if (!reduced)
    co_return reduced.error();
  const auto reading = world.submit(download{buffers.back()});
  co_return co_await reading;
}

TEST_CASE("then runs once, with the reply or the failure", "[pending]") {
  test_world world{2, direct};
  const auto in = world.fill(dtype::i32, 100);
  std::optional held{world->call(lease{in.buffers[0]})};
  std::promise<result<done>> reduced;
  std::promise<result<done>> cancelled;
  // The handles are dropped at once, and a second call would throw.
  world->submit(all_reduce{in.buffers}).then([&](const auto& reply) { reduced.set_value(reply); });
  world->submit(await_buffer{in.buffers[0], {.tag = 7}})
      .then([&, only_moves = std::make_unique<int>()](const auto& reply) {
        cancelled.set_value(reply);
      });
  CHECK(world->call(cancel{7}).cancelled == 1);
  CHECK(cancelled.get_future().get().error().code == errc::cancelled);
  held.reset();
  CHECK(reduced.get_future().get()->attempts == 1);
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("then runs on the spot if the reply has come", "[pending]") {
  const test_world world{1, direct};
  const auto reply = world->submit(await_ready{});
  reply.get().value();
  std::thread::id ran_on;
  reply.then([&](const auto&) { ran_on = std::this_thread::get_id(); });
  CHECK(ran_on == std::this_thread::get_id());

  std::promise<result<int>> own;
  own.set_value(4);
  int seen = 0;
  pending<int>{own.get_future().share()}.then([&](const auto& value) { seen = *value; });
  CHECK(seen == 4);
}

TEST_CASE("callbacks run in the order of the replies, and hold up no request", "[pending]") {
  test_world world{1, direct};
  const auto in = world.fill(dtype::u8, 10);
  std::optional held{world->call(lease{in.buffers[0]})};
  constexpr int count = 1000;
  std::promise<void> blocked;
  std::promise<void> gate;
  std::promise<void> last;
  std::vector<int> order;
  const options in_turn{.chain = chain::create()};
  for (int i = 0; i < count; ++i) {
    world->submit(upload{in.buffers[0], in.data[0], in_turn}).then([&, i](const auto&) {
      order.push_back(i);
      if (i == 0) {
        blocked.set_value();
        gate.get_future().wait();
      } else if (i == count - 1) {
        last.set_value();
      }
    });
  }
  held.reset();
  blocked.get_future().wait();
  world.check_unchanged(in);
  CHECK(order.size() == 1);
  gate.set_value();
  last.get_future().wait();
  CHECK(order.size() == count);
  CHECK(std::ranges::is_sorted(order));
}

TEST_CASE("a callback that races its reply runs exactly once", "[pending]") {
  const test_world world{1, direct};
  constexpr int count = 20'000;
  std::atomic<int> calls{0};
  for (int i = 0; i < count; ++i) {
    const auto reply = world->submit(cancel{1});
    reply.then([&](const auto&) { ++calls; });
    reply.then([&](const auto&) { ++calls; });
  }
  REQUIRE(eventually([&] { return calls >= 2 * count; }));
  CHECK(calls == 2 * count);
}

TEST_CASE("a coroutine awaits replies through a fault, and gets failures as values", "[pending]") {
  test_world world{2};
  const auto in = world.fill(dtype::i32, 1000);
  world.arm(1, point::before_commit, fault_kind::kill);
  const auto sum = reduce_and_read(world.front(), in.buffers).end.get().value();
  CHECK(world.landed(1, point::before_commit));
  CHECK(reduction_error(op::sum, in.data, sum) == std::string{});

  const auto refused = reduce_and_read(world.front(), {in.buffers[0]}).end.get();
  CHECK(refused.error().code == errc::invalid_argument);
}

TEST_CASE("a callback outlives its client", "[pending]") {
  std::promise<errc> heard;
  test_world world{1, direct};
  const auto in = world.fill(dtype::u8, 10);
  const auto held = world->call(lease{in.buffers[0]});
  world->submit(download{in.buffers[0], {.timeout = 200ms}}).then([&](const auto& reply) {
    heard.set_value(reply.error().code);
  });
  world.drop_handle();
  CHECK(heard.get_future().get() == errc::deadline_exceeded);
}

} // namespace
} // namespace regroup::test
