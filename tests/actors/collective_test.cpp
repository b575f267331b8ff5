#include "tests/support/test_world.hpp"

#include <csignal>

namespace regroup::test {
namespace {

TEST_CASE("a worker killed inside any collective leaves it applied once", "[collectives][kills]") {
  const auto engine = EACH_ENGINE;
  auto settings = test_config(GENERATE(1, 2, 3), engine);
  settings.max_restarts = 100;
  test_world world{settings};
  std::size_t turn = 0;
  for (const auto& name : collective_names()) {
    for (const auto where : {point::in_flight, point::restore}) {
      // What the direct engine would only copy onto itself, it leaves alone.
      const bool applies = engine != engine_kind::direct || reduces(name) ||
                           (world.ranks() > 1 && (name == "all_gather" || name == "gather"));
      if (where == point::restore && !(runs_in_place(name) && applies))
        continue;
      CAPTURE(engine, name, where);
      const auto root = turn++ % world.everyone().size();
      const trial one{world.front(),
                      {.collective = name,
                       .ranks = world.everyone(),
                       .type = dtype::u32,
                       .count = 200'003,
                       .in_place = runs_in_place(name),
                       .root = root},
                      world.random()};
      const auto victim = world.involved(static_cast<rank_id>(root));
      world.arm(victim, where, fault_kind::kill);
      CHECK(world.submit(one.whole()).get()->attempts > 1);
      CHECK(world.landed(victim, where));
      CHECK(one.problem() == std::string{});
    }
  }
}

TEST_CASE("every collective is right in place without scratch, and rolls back with it",
          "[collectives]") {
  const auto engine = EACH_ENGINE;
  test_world world{patient_config(GENERATE(1, 3), engine)};
  for (const auto& name : collective_names()) {
    if (!runs_in_place(name))
      continue;
    const trial one{
        world.front(), {name, world.everyone(), dtype::i64, 1001, true}, world.random()};
    world->call(await_ready{});
    world.signal(0, SIGSTOP);
    const auto why = test_world::failure_in(world.submit(one.whole(), {.timeout = 50ms}));
    world.signal(0, SIGCONT);
    if (why.effect != effect::outputs_lost)
      CHECK(one.disturbance() == std::string{});
    else
      CHECK((name == "scatter" || name == "broadcast"));
    const trial waived{
        world.front(), {name, world.everyone(), dtype::i64, 1001, true}, world.random()};
    CHECK(world.submit(waived.whole(), {.all_or_nothing = false}).get());
    CHECK(waived.problem() == std::string{});
  }
}

TEST_CASE("a trial notices a collective that has not run, and one that has", "[collectives]") {
  test_world world{2};
  for (const auto& name : collective_names()) {
    const trial one{world.front(), {name, world.everyone(), dtype::f32, 10'001}, world.random()};
    CHECK(mentions(one.problem(), "is wrong"));
    CHECK(world.submit(one.whole()).get());
    CHECK(mentions(one.disturbance(), "have changed"));
  }
}

TEST_CASE("a collective of the wrong shape is refused, naming the argument", "[collectives]") {
  test_world world{2};
  const auto a = world.fill(dtype::f32, 8).buffers;
  const auto b = world.fill(dtype::f32, 8).buffers;
  const auto half = b.slice(0, 4);
  const std::vector<std::pair<collective, const char*>> cases{
      {reduce{a, 2}, "root names rank 2"},
      {reduce{a, 0, op::sum, b[1]}, "output is on rank 1, not on rank 0"},
      {broadcast{a, 1, half[1]}, "input has 4 elements, but outputs[0] calls for 8"},
      {reduce_scatter{a.slice(0, 7)}, "do not divide among 2 ranks"},
      {reduce_scatter{a, op::sum, a.slice(0, 4)}, "not this rank's block"},
      {all_gather{a, b}, "outputs[0] has 8 elements, but inputs[0] calls for 16"},
      {gather{half, 1}, "output is missing"},
      {scatter{half, 0}, "input is missing"},
      {all_to_all{a, a}, "cannot run in place"},
      {all_to_all{a, {}}, "outputs holds 0 buffers"},
      {all_to_all_v{a, b, {{4, 4}}}, "counts has 1 rows"},
      {all_to_all_v{a, b, {{4, 4}, {8}}}, "counts[1] has 1 numbers"},
      {all_to_all_v{a, b, {{4, 4}, {~0UL, 9}}}, "counts[1] does not add up"},
      {all_to_all_v{a, b, {{4, 4}, {3, 5}}}, "rank 0 has 8 elements, but counts send it 7"},
      {send_recv{a[0], half[1]}, "to has 4 elements"},
      {send_recv{a[0].slice(0, 4), a[0].slice(2, 4)}, "overlap"},
      {send_recv{{}, a[0]}, "from is an empty handle"},
  };
  for (const auto& [request, cause] : cases) {
    const auto why = test_world::failure_in(world.submit(request));
    CHECK(mentions(why.cause, cause));
    CHECK(why.effect == effect::not_started);
  }
  world.check_working();
}

TEST_CASE("premul_sum by 0.5 of 1 and 2 is 1.5 in every float type, at any count", "[premul]") {
  const auto engine = EACH_ENGINE;
  test_world world{GENERATE(1, 2), engine};
  const float expected = world.ranks() == 1 ? 0.5F : 1.5F;
  for (const auto type : all_dtypes) {
    with_type(type, [&]<class T>(T) {
      if constexpr (!std::is_integral_v<T>) {
        const premul_sum half{{T(0.5F)}};
        for (const std::size_t count : {1U, 4097U, 262'145U}) {
          CAPTURE(type, count);
          const auto buffers = world.fill(type, count).buffers;
          for (const auto& own : buffers)
            world->call(upload{own, std::vector(count, T(static_cast<float>(own.rank() + 1)))});
          world->call(all_reduce{buffers, half});
          CHECK(same_bits(world.read(buffers.back()), std::vector(count, T(expected))));
        }
      }
    });
  }
}

TEST_CASE("a premul_sum keeps its scalars, reads them when it runs, and survives a rebuild",
          "[premul]") {
  const auto engine = EACH_ENGINE;
  test_world world{GENERATE(1, 2), engine};
  const auto in = world.fill(dtype::i32, 100);
  const auto out = world.fill(dtype::i32, 100).buffers;
  auto cells = world.fill(dtype::i32, 1).buffers;
  const premul_sum weighted{{cells.begin(), cells.end()}};
  const auto check_round = [&](int factor) {
    for (const auto& cell : cells)
      world->submit(upload{cell, std::vector{factor}});
    const auto reply = world->submit(all_reduce{in.buffers, weighted, out});
    for (const auto& cell : cells)
      world->submit(upload{cell, std::vector{7}});
    CHECK(reply.get());
    const std::vector<host_data> factors(in.data.size(), std::vector{factor});
    CHECK(reduction_error(op::sum, in.data, world.read(out[0]), factors) == std::string{});
  };
  check_round(-3);
  world.arm(0, point::before_launch, fault_kind::kill);
  check_round(5);
  CHECK(world.landed(0, point::before_launch));

  cells.clear();
  const auto live = world.status().live_buffers;
  CHECK(live == 3 * in.data.size());
  const auto accepted = world->submit(all_reduce{in.buffers, weighted, out});
  weighted.destroy();
  weighted.destroy();
  CHECK(accepted.get());
  CHECK(eventually([&] { return world.status().live_buffers == 2 * in.data.size(); }));
  CHECK(mentions(world.refusal(all_reduce{in.buffers, weighted}).cause, "destroyed"));
}

TEST_CASE("a premul_sum with the wrong scalars is refused", "[premul]") {
  test_world world{2};
  const auto in = world.fill(dtype::f32, 4).buffers;
  const auto cells = world.fill(dtype::f32, 2).buffers;
  const auto cause = [&](std::vector<scalar> scalars) {
    return world.refusal(all_reduce{in, premul_sum{std::move(scalars)}}).cause;
  };
  CHECK(mentions(cause({0.5}), "has type f64, but inputs[0] has f32"));
  CHECK(mentions(cause({1.0F, 1.0F, 1.0F}), "3 scalars for 2 ranks"));
  CHECK(mentions(cause({cells[0], 1.0F}), "not one element on rank 0"));
  CHECK(mentions(cause({cells[0].slice(0, 1)}), "not one element on rank 1"));
  CHECK(mentions(cause({1.0F, in[1].slice(3, 1)}), "lies in the output"));
  world->call(all_reduce{in, premul_sum{{cells[0].slice(1, 1), 2.0F}}});
}

TEST_CASE("a group has one verdict, and refuses members that conflict", "[groups]") {
  test_world world{patient_config(2, EACH_ENGINE)};
  constexpr std::size_t members = 1000;
  const auto in = world.fill(dtype::i32, members * 3);
  const auto out = world.fill(dtype::i32, 6).buffers;
  group all;
  for (std::size_t i = 0; i < members; ++i)
    all.operations.emplace_back(all_reduce{in.buffers.slice(3 * i, 3)});

  auto clashing = all;
  clashing.operations.emplace_back(send_recv{in.buffers[1].slice(16, 1), out[0].slice(0, 1)});
  CHECK(mentions(world.refusal(clashing).cause, "operations[5] and operations[1000] conflict"));
  clashing.operations.back() = reduce{out, 9};
  CHECK(mentions(world.refusal(clashing).cause, "operations[1000]: root names rank 9"));
  clashing.operations.back() = all_reduce{out, op::sum, {}, {.team = "other"}};
  CHECK(mentions(world.refusal(clashing).cause, "operations[1000] has options"));
  clashing.operations.resize(world->call(capabilities{}).largest_group + 1,
                             all_reduce{out.slice(0, 0)});
  clashing.operations[members] = clashing.operations.back();
  CHECK(mentions(world.refusal(clashing).cause, "the limit is 16384"));

  world->call(group{});
  const auto shared_input = in.buffers.slice(0, 3);
  world->call(group{{all_reduce{shared_input, op::min, out.slice(0, 3)},
                     all_reduce{shared_input, op::max, out.slice(3, 3)}}});

  world.signal(0, SIGSTOP);
  all.options.timeout = 100ms;
  CHECK(world.refusal(all).effect == effect::rolled_back);
  world.signal(0, SIGCONT);
  world.check_unchanged(in);
  all.options.timeout.reset();
  world.arm(0, point::restore, fault_kind::kill);
  CHECK(world->call(all).attempts == 2);
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("cancel fails what has not started, and its dependants", "[cancel][local]") {
  auto settings = patient_config(2);
  settings.max_open_requests = 4;
  test_world world{settings};
  const auto in = world.fill(dtype::i32, 100);
  world->call(await_ready{});
  world.signal(1, SIGSTOP);
  const auto started = world->submit(all_reduce{in.buffers, op::sum, {}, {.tag = 7}});
  const auto untagged = world->submit(download{in.buffers[0]});
  const auto waiting = world->submit(all_reduce{in.buffers, op::sum, {}, {.tag = 7}});
  const auto dependant = world->submit(download{in.buffers[0]});

  const auto count = world->call(cancel{7});
  CHECK(count.cancelled == 1);
  CHECK(count.too_late == 1);
  CHECK(test_world::failure_in(waiting).code == errc::cancelled);
  CHECK(test_world::failure_in(waiting).effect == effect::not_started);
  CHECK(test_world::failure_in(dependant).code == errc::dependency_failed);
  CHECK(world->call(cancel{8}).too_late == 0);
  CHECK(world.refusal(cancel{0}).code == errc::invalid_argument);
  world.signal(1, SIGCONT);
  CHECK(started.get());
  CHECK(untagged.get());
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("capabilities say what the world supports, and it refuses the rest", "[capabilities]") {
  test_world world{1};
  const auto offer = world->call(capabilities{});
  CHECK(offer.collectives.size() == 10);
  CHECK(offer.collectives.back() == "send_recv");
  CHECK(offer.ops.size() == 5);
  CHECK(offer.reducible_types.size() >= 10);
  REQUIRE(offer.types.size() == 12);
  for (const auto type : offer.types) {
    const auto reply = world->submit(all_reduce{world.fill(type, 3).buffers}).get();
    CHECK((std::ranges::count(offer.reducible_types, type) != 0
               ? static_cast<bool>(reply)
               : reply.error().code == errc::unsupported));
  }
}

} // namespace
} // namespace regroup::test
