#include "tests/support/compute_world.hpp"

namespace regroup::test {
namespace {

/// On each rank: out = mix(in), summed over the ranks, times a value.
sequence make_step(const compute_world& world, const buffer_list& like) {
  const auto in = buffer_parameters(0, like);
  const auto out = buffer_parameters(like.size(), like);
  std::vector<sequence::step> steps;
  steps.reserve((2 * like.size()) + 1);
  for (std::size_t i = 0; i < like.size(); ++i)
    steps.push_back(world.own.mix(in[i], out[i], 6));
  steps.emplace_back(all_reduce{out});
  for (const auto& each : out)
    steps.emplace_back(scale{each, value_parameter{0}});
  return sequence{steps};
}

words step_result(const compute_world& world, const buffer_list& in, std::uint32_t factor) {
  words sum(in[0].count());
  for (const auto& each : in) {
    std::ranges::transform(sum, mixed(world.words_of(each), 6), sum.begin(),
                           [&](auto total, auto x) { return total + (factor * x); });
  }
  return sum;
}

TEST_CASE("a sequence takes fresh buffers and values, and survives a fault anywhere in it",
          "[sequences]") {
  compute_world world{2, EACH_ENGINE};
  const auto step = make_step(world, {world.make(0), world.make(1)});
  std::uint32_t factor = 2;
  // On NCCL it passes each point once, and on the others once for each of its three phases.
  const std::uint32_t phases = world.engine() == engine_kind::nccl ? 1 : 3;
  for (const bool in_place : {false, true}) {
    for (std::uint32_t phase = 0; phase <= phases; ++phase, ++factor) {
      CAPTURE(world.engine(), in_place, phase);
      const buffer_list in{world.make(0), world.make(1, 1500).slice(7, 1000)};
      const auto out = in_place ? in : buffer_list{world.make(0), world.make(1)};
      const auto due = step_result(world, in, factor);
      if (phase < phases)
        world.faults().inject({.rank = 0, .at = point::before_commit, .skip = phase});
      const auto reply = world->call(
          run_sequence{step, {in[0], in[1], out[0], out[1]}, {factor}, {.replayable = true}});
      CHECK(reply.attempts == (phase < phases ? 2U : 1U));
      CHECK(world.words_of(out[0]) == due);
      CHECK(world.words_of(out[1]) == due);
    }
  }
}

TEST_CASE("a long sequence runs whole, is replayed whole, and stops at a step that fails",
          "[sequences]") {
  compute_world world{2};
  const buffer_list data{world.make(0), world.make(1)};
  auto due = world.words_of(data[0]);
  std::vector<sequence::step> steps;
  for (std::uint32_t key = 0; key < 20; ++key) {
    steps.push_back(world.own.mix(data[0], data[0], key));
    steps.emplace_back(broadcast{data, 0});
    due = mixed(due, key);
  }
  world.arm(0, point::in_flight, fault_kind::kill);
  CHECK(world->call(all_of(steps, {.replayable = true})).attempts == 2);
  CHECK(world.words_of(data[1]) == due);

  steps[10] = world.named("refuse");
  CHECK(mentions(world.refusal(all_of(steps, {.replayable = true})).cause, "steps[10]"));
  CHECK(world.words_of(data[0]) == due);
  world.check_working();
}

TEST_CASE("a sequence has one verdict", "[sequences]") {
  compute_world world{2, EACH_ENGINE};
  const buffer_list state{world.make(0), world.make(1)};
  const auto temporary = world.make(0);
  const auto before = world.words_of(state[1]);
  const std::vector<sequence::step> steps{copy{state[0], temporary}, all_reduce{state},
                                          axpy{2U, temporary, state[0]}, world.named("refuse", 1),
                                          all_reduce{state}};
  const auto why = world.refusal(all_of(steps, {.replayable = true}));
  CHECK(why.code == errc::task_failed);
  CHECK(mentions(why.cause, "steps[3]: refuse"));
  CHECK(why.lost == std::vector{temporary.id()});
  CHECK(world.words_of(state[1]) == before);
  // What it writes before it reads may be lost.
  world->call(all_of({steps[0], steps[2]}));
  CHECK(world.refusal(all_of(steps)).lost.size() == 3);
  world.check_working();

  CHECK(world
            ->call(
                all_of({world.named("count", 1), world.named("count", 1), world.named("count", 0)}))
            .returned == std::vector<std::string>{"12", "1"});
  CHECK(world->call(run_sequence{}).ranks.size() == 0);
}

TEST_CASE("a bad sequence stops at the door, and names its step", "[sequences]") {
  compute_world world{2, engine_kind::direct};
  const buffer_list both{world.make(0), world.make(1)};
  const auto step = make_step(world, both);
  const buffer_list four{both[0], both[1], both[0], both[1]};
  const auto refused = [&](run_sequence request, std::string_view cause) {
    const auto why = world.refusal(std::move(request));
    CHECK(why.code == errc::invalid_argument);
    CHECK(why.effect == effect::not_started);
    CHECK(mentions(why.cause, cause));
  };
  refused({step, both, {1U}}, "steps[0]: buffer parameter 2 is used, and buffers holds 2");
  refused({step, four}, "steps[3]: value parameter 0 is used");
  refused({step, four, {1U, 2U}}, "the sequence takes 4 and 1");
  refused({step, four, {1.0F}}, "steps[3]: factor has type f32, but the elements have u32");
  refused({step, four, {'x'}}, "values[0] is used as a scalar");
  refused({step, four.slice(0, 5), {1U}},
          "buffers[0] has 5 of u32 on rank 0, and its parameter 1000");
  refused(all_of({fill{both[0], 1U, {.tag = 1}}}), "steps[0]: it has options");
  refused(all_of({cast{both[0].slice(0, 9), both[0].slice(8, 9)}}), "from and to overlap");
  refused(all_of({axpy{1U, both[0], both[1]}}), "x is on rank 0, and y on rank 1");
  refused(all_of({scale{both[0], both[0].slice(3, 1)}}), "factor lies in the output");
  refused(all_of(std::vector<sequence::step>(16385, fill{both[0], 1U})), "the limit is 16384");
  world->call(create_team{"one", {1}});
  refused(all_of({fill{both[0], 1U}, all_reduce{{both[1]}}}, {.team = "one"}),
          "rank 0 is not in the team");

  world->call(fill{both[0], 0U});
  world->call(fill{both[1], 1U});
  std::vector<sequence::step> longest{copy{both[1].slice(0, 1), both[0].slice(0, 1)}};
  longest.resize(16384, axpy{1U, both[0].slice(0, 1), both[0].slice(1, 1)});
  world->call(all_of(longest));
  CHECK(world.words_of(both[0].slice(1, 1)) == words{16383});
}

TEST_CASE("compute and collectives that are sent without waiting run in order", "[sequences]") {
  compute_world world{2, EACH_ENGINE};
  const buffer_list both{world.make(0), world.make(1)};
  const auto due = mixed(step_result(world, both, 1), 3);
  for (const auto& each : both)
    world.start(world.own.mix(each, each, 6));
  world->submit(all_reduce{both});
  world.start(world.own.mix(both[1], both[1], 3));
  CHECK(world.words_of(both[1]) == due);
}

TEST_CASE("a collective and other ranges do not wait for compute that is in flight",
          "[sequences]") {
  compute_world world{2, EACH_ENGINE};
  const auto shared = world.make(0);
  const auto hold = world.faults().hold(point::before_commit, 7);
  const auto held =
      world->submit(world.named("echo", 0, {updates(shared, {{{0, 10}, {20, 10}}})}, {.tag = 7}));
  world.faults().await(hold);
  const auto behind = world->submit(fill{shared.slice(29, 2), 1U});
  world.check_working();
  world->call(fill{shared.slice(10, 10), 1U});
  CHECK(world.status().load.at(0).in_flight == 1);
  CHECK_FALSE(held.ready());
  CHECK_FALSE(behind.ready());
  world.faults().release(hold);
  CHECK(behind.get());
}

TEST_CASE("high priority goes ahead of what waits", "[sequences]") {
  auto settings = test_config(1, engine_kind::direct);
  settings.spares = 0;
  compute_world world{settings};
  const auto hold = world.faults().hold(point::start_up);
  world.ask_device(0, rebuild_context{});
  world.faults().await(hold);
  const auto first = world->submit(world.named("count"));
  const auto second = world->submit(world.named("count"));
  const auto urgent = world->submit(world.named("count", 0, {}, {.priority = priority::high}));
  world.status();
  world.faults().release(hold);
  CHECK(urgent.get()->returned.at(0) + first.get()->returned.at(0) + second.get()->returned.at(0) ==
        "123");
}

TEST_CASE("a reply carries the device's time if that is asked for", "[sequences]") {
  compute_world world{2, EACH_ENGINE};
  const buffer_list both{world.make(0, 100'000), world.make(1, 100'000)};
  for (const auto& step : std::vector<sequence::step>{
           world.own.mix(both[0], both[0], 2), fill{both[1], 1U}, all_reduce{both},
           copy{both[0].slice(0, 50'000), both[0].slice(50'000, 50'000)}}) {
    CAPTURE(step.index());
    CHECK(world.start(step)()->device_time == duration::zero());
    const auto start = std::chrono::steady_clock::now();
    const auto time = world.start(step, {.timed = true})()->device_time;
    CHECK(time > duration::zero());
    CHECK(time < std::chrono::steady_clock::now() - start);
  }
}

TEST_CASE("status shows load and memory, and unused arenas go back", "[memory]") {
  auto settings = test_config(2, engine_kind::direct);
  settings.arena_idle_limit = 50ms;
  settings.memory_limit = std::size_t{100} << 20U;
  compute_world world{settings};
  const auto kept = world.make(1);
  const auto before = world.words_of(kept);
  const auto little = world.status().memory.at(1).reserved_bytes;
  {
    const auto large = world->call(allocate{1, dtype::u32, std::size_t{16} << 20U});
    CHECK(mentions(world.refusal(scale{large, 2U}).cause, "memory_limit"));
    const auto hold = world.faults().hold(point::before_commit, 1);
    const auto reply = world->submit(scale{large.slice(0, 1024), 2U, {}, {.tag = 1}});
    world.faults().await(hold);
    const auto earlier = world.status();
    const auto later = world.status();
    CHECK(later.load.at(0).in_flight == 0);
    CHECK(later.load.at(1).in_flight == 1);
    CHECK(later.load.at(0).busy_time == earlier.load.at(0).busy_time);
    CHECK(later.load.at(1).busy_time > earlier.load.at(1).busy_time);
    CHECK(later.load.at(1).utilization > earlier.load.at(1).utilization);
    const auto& memory = later.memory.at(1);
    CHECK(memory.scratch_bytes == 4096);
    CHECK(memory.reserved_bytes == little + large.bytes());
    CHECK(memory.device_free_bytes > 0);
    CHECK(memory.device_free_bytes + large.bytes() < memory.device_total_bytes);
    world.faults().release(hold);
    reply.get().value();
  }
  const auto arenas_of = [&](int pid) {
    const auto maps = read_file("/proc/" + std::to_string(pid) + "/maps");
    return std::ranges::count_if(std::views::iota(0UL, maps.size()), [&](auto at) {
      return maps.compare(at, 13, "regroup-arena") == 0;
    });
  };
  CHECK(eventually([&] { return world.status().memory.at(1).reserved_bytes == little; }));
  CHECK((on_gpu() || eventually([&] { return arenas_of(world.device(1).pid) == 1; })));
  CHECK(world.words_of(kept) == before);
}

TEST_CASE("a cast saturates, wraps and rounds as the manual says", "[sequences]") {
  const compute_world world{1, engine_kind::direct};
  const auto cast_to = [&]<class To>(To, const host_data& from) {
    const auto source = world->call(allocate{0, from.type(), from.count()});
    const auto target = world->call(allocate{0, dtype_of<To>, from.count()});
    world->call(upload{source, from});
    world->call(cast{source, target});
    return world.read(target).to_vector<To>();
  };
  constexpr auto infinity = std::numeric_limits<float>::infinity();
  const std::vector reals{
      -infinity, -300.F, -1.9F, 1.9F, 3e9F, infinity, std::numeric_limits<float>::quiet_NaN()};
  CHECK(cast_to(std::int8_t{}, reals) == std::vector<std::int8_t>{-128, -128, -1, 1, 127, 127, 0});
  CHECK(cast_to(std::uint32_t{}, reals) == words{0, 0, 0, 1, 3'000'000'000, ~0U, 0});
  CHECK(cast_to(std::int64_t{}, reals).at(5) == std::numeric_limits<std::int64_t>::max());
  CHECK(cast_to(std::uint8_t{}, std::vector{-1, 256, 257}) == std::vector<std::uint8_t>{255, 0, 1});
  CHECK(static_cast<float>(cast_to(f16{}, std::vector{2049, 70'000}).at(0)) == 2048);
  CHECK(static_cast<float>(cast_to(f8e4m3{}, reals).at(4)) == 448);
}

} // namespace
} // namespace regroup::test
