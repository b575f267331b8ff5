#include "tests/support/compute_world.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>

namespace regroup::test {
namespace {

using strings = std::vector<std::string>;

TEST_CASE("a task gets its rank, buffers and arguments, and returns bytes", "[tasks]") {
  compute_world world{3, EACH_ENGINE};
  const auto all = world.fill(dtype::f32, 10).buffers;
  CHECK(
      world->call(world.named("describe", 2, {reads(all[2].slice(1, 4)), 7, writes(world.make(2))}))
          .returned == strings{"rank 2, member 0 of 1, 4 f32, 1000 other"});

  world->call(create_team{"back", {2, 0}});
  const std::string nccl = world.engine() == engine_kind::nccl ? ", with NCCL" : "";
  const auto each = world->call(world.named("describe", each_rank, {reads(all)}, {.team = "back"}));
  CHECK(each.ranks == rank_set{0, 2});
  CHECK(each.returned ==
        strings{"rank 2, member 0 of 2, 10 f32" + nccl, "rank 0, member 1 of 2, 10 f32" + nccl});

  struct fields {
    char letter;
    double real;
    std::uint16_t small;
  } seen{};
  const auto bytes =
      world->call(world.named("echo", 1, {'a', 2.5, std::uint16_t{9}})).returned.at(0);
  REQUIRE(bytes.size() == sizeof seen);
  std::memcpy(&seen, bytes.data(), sizeof seen);
  CHECK(std::tie(seen.letter, seen.real, seen.small) == std::tuple{'a', 2.5, 9});

  constexpr std::uint64_t limit = 1U << 20U;
  CHECK(world->call(world.named("flood", 0, {limit})).returned.at(0).size() == limit);
  CHECK(mentions(world.refusal(world.named("flood", 0, {limit + 1})).cause, "over 1048576 bytes"));
}

TEST_CASE("a task's error is its request's, and loses only what it was to write", "[tasks]") {
  compute_world world{1, direct};
  const auto [name, cause] = GENERATE(table<const char*, const char*>(
      {{"refuse", "refuse: the \"input\" is bad"}, {"throw", "throw: out of range"}}));
  const auto buffer = world.make(0);
  const auto before = world.words_of(buffer.slice(0, 100));
  const auto why = world.refusal(
      world.named(name, 0, {reads(buffer), writes(buffer, {{{100, 5}, {900, 100}}})}));
  CHECK(why.code == errc::task_failed);
  CHECK(why.cause == cause);
  CHECK(why.effect == effect::outputs_lost);
  CHECK(why.lost == std::vector{buffer.slice(100, 5).id(), buffer.slice(900, 100).id()});
  CHECK(world.words_of(buffer.slice(0, 100)) == before);
  CHECK(world.refusal(download{buffer.slice(104, 2)}).code == errc::data_lost);
  CHECK(world.refusal(world.named("echo", 0, {updates(buffer)})).code == errc::data_lost);
  world->call(fill{buffer.slice(100, 900), 3U});
  CHECK(world.words_of(buffer).back() == 3);
  CHECK(world.device(0).restarts == 0);
}

TEST_CASE("a bad task request stops at the door, and names its argument", "[tasks]") {
  compute_world world{2, direct};
  const compute_world other{1, direct};
  const auto own = world.make(0);
  const auto refused = [&](task request, errc code, std::string_view cause) {
    const auto why = world.refusal(std::move(request));
    CHECK(why.code == code);
    CHECK(why.effect == effect::not_started);
    CHECK(mentions(why.cause, cause));
  };
  const auto invalid = [&](std::vector<argument> given, std::string_view cause) {
    refused(world.named("echo", 0, std::move(given)), errc::invalid_argument, cause);
  };
  refused({}, errc::invalid_argument, "function is an empty handle");
  refused(other.named("echo"), errc::invalid_argument, "function belongs to another world");
  refused(world.named("ecco"), errc::not_found,
          "there is no \"ecco\" among: describe sum_twice echo");
  refused(world.named("echo", 2), errc::invalid_argument, "rank 2");
  refused(world.named("echo", 0, {1, reads(any_buffer{})}), errc::stale_buffer,
          "arguments[1] is an empty handle");
  refused(world.named("echo", each_rank, {reads(buffer_list{own})}), errc::invalid_argument,
          "arguments[0] has no buffer on rank 1");
  invalid({reads(world.make(1))}, "arguments[0] is on rank 1, not on rank 0");
  invalid({writes(own, {{{990, 11}}})}, "arguments[0] has 1000 elements, and lists 11 from 990");
  invalid({writes(own, {{{~0UL, 2}}})}, "arguments[0] has 1000 elements");
  invalid({reads(own, std::vector<element_range>(65537))}, "over 65536 ranges");
  invalid({value_parameter{0}}, "value parameter 0 is used, and values holds 0");
  invalid(std::vector<argument>(513, reads(own)), "over 512 buffers");
  invalid({value::from_bytes(std::vector<std::byte>(32769))}, "over 32768 bytes");

  std::vector<argument> most(512, reads(own));
  most.emplace_back(value::from_bytes(std::vector<std::byte>(32768)));
  CHECK(world->call(world.named("echo", 0, most)).returned.at(0).size() == 32768);
}

TEST_CASE("a library that cannot be loaded says why, and harms nothing", "[tasks]") {
  const temp_folder folder;
  write_file(folder / "text.so", std::string(100, 'x'));
  const auto tasks = program_path("regroup-test-tasks.so");
  const auto [path, variable, code, cause] =
      GENERATE_REF(table<int, const char*, errc, const char*>({
          {0, "A=1", errc::load_failed, "there is no file"},
          {1, "A=1", errc::load_failed, "invalid ELF header"},
          {2, "TEST_TASKS_REFUSE=1", errc::load_failed, "failed in set_up: no licence"},
          {2, "TEST_TASKS_NEWER=1", errc::load_failed, "is for version 2"},
          {2, "TEST_TASKS_CRASH=1", errc::faulted, "SIGSEGV"},
      }));
  auto settings = test_config(1, direct);
  settings.worker_environment = {variable};
  settings.max_restarts = 0;
  test_world world{settings};
  const auto why = world.refusal(load_library{
      strings{folder / "none.so", folder / "text.so", tasks}.at(static_cast<std::size_t>(path))});
  CHECK(why.code == code);
  CHECK(mentions(why.cause, cause));
  world.check_working();
}

TEST_CASE("each worker and spare sets a library up once, and tears it down with its last handle",
          "[tasks]") {
  const temp_folder folder;
  auto settings = test_config(1, direct);
  settings.worker_environment = {"TEST_TASKS_LOG=" + folder / "log"};
  compute_world world{settings};
  const auto logged = [&](const char* lines) {
    return eventually([&] { return read_file(folder / "log") == lines; });
  };
  auto count = world.named("count");
  CHECK(world->call(count).returned == strings{"1"});
  CHECK(world->call(count).returned == strings{"2"});
  REQUIRE(logged("up 0\nup 0\n"));

  world.ask_device(0, rebuild_context{}).get().value();
  world.library = {};
  CHECK(world->call(count).returned == strings{"1"});
  REQUIRE(logged("up 0\nup 0\nup 0\n"));
  count = {};
  CHECK(logged("up 0\nup 0\nup 0\ndown 0\ndown 0\n"));
}

TEST_CASE("a fault in a sequence names its step", "[tasks]") {
  auto settings = test_config(1, direct);
  const std::string culprit = GENERATE("crash", "hang");
  settings.run_limit = culprit == "hang" ? 2s : settings.run_limit;
  compute_world world{settings};
  const auto why = world.refusal(all_of({world.named("count"), fill{world.make(0), 1U},
                                         world.named(culprit.c_str()), world.named("count")}));
  CHECK(why.code == errc::faulted);
  CHECK(mentions(why.cause, "steps[2]: "));
}

TEST_CASE("a world holds 256 modules, and any number in turn", "[tasks]") {
  auto settings = test_config(1, direct);
  settings.spares = 0;
  const test_world world{settings};
  const load_library request{program_path("regroup-test-tasks.so")};
  std::vector<task_library> held(256);
  std::ranges::generate(held, [&] { return world->call(request); });
  CHECK(world.refusal(request).code == errc::overloaded);
  held.clear();
  CHECK(eventually([&] { return static_cast<bool>(world->submit(request).get()); }));
}

TEST_CASE("a task that is sent to a team uses its communicator", "[tasks][gpu]") {
  if (!on_gpu()) {
    skip("it needs NCCL");
    return;
  }
  compute_world world{2};
  const buffer_list both{world.make(0), world.make(1)};
  auto due = world.words_of(both[0]);
  std::ranges::transform(due, world.words_of(both[1]), due.begin(),
                         [](auto a, auto b) { return 2 * (a + b); });
  const auto sum = [&](std::uint64_t failing_rank) {
    return world.named("sum_twice", each_rank, {updates(both), failing_rank}, {.replayable = true});
  };
  // The other rank has launched, and waits for this one.
  const auto why = world.refusal(sum(1));
  CHECK(why.code == errc::task_failed);
  CHECK(why.rank == 1);
  CHECK(why.effect == effect::rolled_back);
  world.arm(1, point::before_commit, fault_kind::kill);
  CHECK(world->call(sum(9)).attempts == 2);
  CHECK(world.words_of(both[0]) == due);
  CHECK(world.words_of(both[1]) == due);
}

} // namespace
} // namespace regroup::test
