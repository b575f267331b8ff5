#include "tests/support/test_world.hpp"

#include <regroup/regroup.hpp>

#include <caf/actor_system.hpp>
#include <caf/scoped_actor.hpp>

namespace regroup::test {
namespace {

using testing::fault_missed;

TEST_CASE("a request stays at each point until it is released, and others go on", "[harness]") {
  test_world world{patient_config(2, EACH_ENGINE)};
  const auto other = world.fill(dtype::u32, 10);
  std::uint64_t tag = 0;
  for (const auto at : {point::before_launch, point::in_flight, point::before_commit,
                        point::after_commit, point::restore}) {
    CAPTURE(world.engine(), at);
    const auto in = world.fill(dtype::u32, 5000);
    const auto held = world.faults().hold(at, ++tag, 0);
    world.check_working();
    CHECK_FALSE(world.faults().landed(held));
    const auto reply = world->submit(all_reduce{in.buffers, op::sum, {}, {.tag = tag}});
    CHECK(world.faults().await(held).rank == 0);
    world.check_unchanged(other);
    CHECK_FALSE(reply.ready());
    world.faults().release(held);
    CHECK(reply.get()->attempts == 1);
    world.check_reduced(op::sum, in.data, in.buffers);
  }
}

TEST_CASE("a start or a set-up can be held too", "[harness]") {
  const auto at = GENERATE(point::start_up, point::connect);
  testing::fault_id held = 0;
  test_world world{test_config(2), [&](auto& w) { held = w.faults().hold(at, 0, 1); }};
  world.faults().await(held);
  CHECK(world.refusal(await_ready{{.timeout = 50ms}}).code == errc::deadline_exceeded);
  world.faults().release(held);
  CHECK(world->call(await_ready{}).epoch == 1);
}

TEST_CASE("any error can be forced, and only committed lets the request run", "[harness]") {
  test_world world{1, engine_kind::direct};
  const auto in = world.fill(dtype::i32, 10);
  const std::vector<int> zeroes(10);
  for (auto code = errc::invalid_argument; name_of(code) != "unknown";
       code = static_cast<errc>(static_cast<int>(code) + 1)) {
    world.faults().inject({.what = fault_kind::error, .tag = 5, .error = code});
    const options how{.chain = chain::create(), .tag = 5};
    CHECK(world.refusal(upload{in.buffers[0], zeroes, how}).code == code);
    CHECK(world.refusal(upload{in.buffers[0], zeroes, how}).code == errc::dependency_failed);
  }
  world.check_unchanged(in);
  world.faults().inject({.what = fault_kind::error, .effect = effect::committed});
  CHECK(world.refusal(upload{in.buffers[0], zeroes}).effect == effect::committed);
  CHECK(same_bits(world.read(in.buffers[0]), zeroes));
  world.faults().inject({.what = fault_kind::error, .effect = effect::committed});
  world.refusal(allocate{0, dtype::u8, 1});
  CHECK(world.status().live_buffers == 1);
}

TEST_CASE("a fault lets its skips pass, and a plan's waves come in turn", "[harness]") {
  test_world world{1, engine_kind::direct};
  const auto in = world.fill(dtype::i32, 10);
  world.faults().follow({{{{.what = fault_kind::kill, .tag = 2, .skip = 1}},
                          {{.what = fault_kind::comm_error, .tag = 1}}}});
  std::vector<std::uint32_t> attempts;
  for (const auto tag : {1U, 2U, 1U, 2U, 1U})
    attempts.push_back(world->call(all_reduce{in.buffers, op::sum, {}, {.tag = tag}}).attempts);
  CHECK(attempts == std::vector<std::uint32_t>{1, 1, 1, 2, 2});
}

TEST_CASE("out_of_memory fails the request that it is aimed at, and no other", "[harness]") {
  test_world world{1, engine_kind::direct};
  world.faults().inject({.what = fault_kind::out_of_memory, .tag = 3});
  CHECK(world.refusal(allocate{0, dtype::u8, 100, {.tag = 3}}).code == errc::out_of_memory);
  world.check_working();
  CHECK(world.casualties().empty());
}

TEST_CASE("the crash of a supervisor in the middle of a request is absorbed", "[harness]") {
  test_world world{2, EACH_ENGINE};
  for (const auto actor : {testing::supervisor::context, testing::supervisor::device}) {
    const auto in = world.fill(dtype::u32, 5000);
    world.faults().inject(
        {.what = fault_kind::actor_crash, .rank = 0, .at = point::restore, .actor = actor});
    CHECK(world->call(all_reduce{in.buffers}).attempts > 1);
    world.check_reduced(op::sum, in.data, in.buffers);
  }
  CHECK(world.casualties() == std::vector<std::string>(2, "rank 0 supervisor_ended"));
}

TEST_CASE("a request takes effect though its client is killed", "[harness][local]") {
  test_world world{2, engine_kind::direct};
  const auto in = world.fill(dtype::u32, 5000);
  const auto exit =
      world.faults().inject({.what = fault_kind::client_exit, .at = point::in_flight});
  world.check_working();
  CHECK_FALSE(world.faults().landed(exit));

  const caf::scoped_actor sender{world.system()};
  compat::send(sender, world.actor_client().world(), all_reduce{in.buffers});
  sender->receive(
      [](const caf::exit_msg& order) { CHECK(order.reason == caf::exit_reason::kill); });
  world.faults().await(exit);
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("a fault during shutdown still lets open requests finish", "[harness]") {
  test_world world{2, engine_kind::direct};
  const auto in = world.fill(dtype::u32, 5000);
  const auto held = world.faults().hold(point::in_flight);
  const auto reply = world->submit(all_reduce{in.buffers});
  world.faults().await(held);
  world.faults().inject(
      {GENERATE(fault_kind::kill, fault_kind::stop, fault_kind::actor_crash), 0, point::shutdown});
  CHECK(world->submit(shutdown{60s}).get());
  CHECK(reply.get()->attempts == 2);
}

TEST_CASE("a fault that never lands fails the test", "[harness]") {
  CHECK_THROWS_AS(testing::harness{}.inject({fault_kind::kill}), fault_missed);

  test_world host{1, engine_kind::direct};
  testing::harness faults;
  const auto kill = faults.inject({fault_kind::kill, 0, point::in_flight});
  host.check_working();
  try {
    faults.await(kill, 0s);
    FAIL("it landed in a world that does not admit it");
  } catch (const fault_missed& missed) {
    CHECK(mentions(missed.what(), "kill on rank 0 at in_flight. No world was given"));
  }
  CHECK_THROWS_AS(faults.inject({fault_kind::abort_hang, 0, point::in_flight}),
                  std::invalid_argument);
}

TEST_CASE("a random plan follows from its seed, and survives JSON", "[harness]") {
  const testing::plan_recipe recipe{.seed = ~std::uint64_t{0}, .faults = 500, .ranks = 3};
  auto plan = testing::random_plan(recipe);
  CHECK(plan.size() == 500);
  CHECK(plan == testing::random_plan(recipe));
  CHECK(plan.waves != testing::random_plan({.seed = 1, .faults = 500, .ranks = 3}).waves);
  plan.waves.push_back({{.what = fault_kind::error,
                         .tag = 9,
                         .error = errc::overloaded,
                         .effect = effect::committed}});
  CHECK(testing::parse_plan(to_json(plan)) == plan);
}

TEST_CASE("a plan of version 1 opens, however it was saved", "[harness]") {
  const std::string text = "{\"version\": 1,\r\n \"waves\": [[{\"what\": \"slow\", \"rank\": 1, "
                           "\"at\": \"restore\", \"length_ms\": 2.5}]]}\r\n";
  std::string wide = "\xff\xfe";
  for (const char each : text)
    wide += {each, '\0'};
  const testing::plan meant{
      {{{.what = fault_kind::slow, .rank = 1, .at = point::restore, .length = 2500us}}}};
  for (const auto& saved : {text, "\xef\xbb\xbf" + text, wide})
    CHECK(testing::parse_plan(saved) == meant);
}

TEST_CASE("a wrong plan is refused, with the field at fault", "[harness]") {
  const auto refusal = [](const std::string& text) -> std::string {
    try {
      testing::parse_plan(text);
    } catch (const std::invalid_argument& problem) {
      return problem.what();
    }
    return "accepted";
  };
  const auto with = [&](const std::string& fault) {
    return refusal(R"({"version": 1, "waves": [[], [)" + fault + "]]}");
  };
  CHECK(mentions(refusal(""), "not JSON"));
  CHECK(mentions(refusal(R"({"waves": []})"), "version"));
  CHECK(mentions(refusal(R"({"version": 2, "waves": []})"), "version is 2"));
  CHECK(mentions(refusal(std::string(1'000'000, '[')), "nests deeper"));
  CHECK(mentions(refusal(R"(["\"]]]]]]]]]]", )" + std::string(9, '[')), "nests deeper"));
  CHECK(mentions(with(R"({"what": "kil"})"),
                 R"(waves[1][0].what is "kil", which is none of kill, stop)"));
  CHECK(mentions(with(R"({"what": "kill", "rnak": 1})"), R"(unknown key "rnak")"));
  CHECK(mentions(with(R"({"what": "kill", "rank": -1})"), "waves[1][0].rank is -1"));
  CHECK(mentions(with(R"({"what": "kill", "rank": 256})"), "rank is 256"));
  CHECK(mentions(with(R"({"what": "stall", "length_ms": 1e99})"), "length_ms"));
  CHECK(mentions(with(R"({"what": "stall", "at": "connect"})"), "stall cannot strike at connect"));
  CHECK(mentions(with(R"({"what": "kill", "at": "rebuild", "tag": 1})"), "a tag cannot match"));
  CHECK(mentions(with(R"({"what": "hold"})"), "nothing would release"));
}

} // namespace
} // namespace regroup::test
