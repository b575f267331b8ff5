// Tasks that declare their parameters, and what reaches a task before it has begun.

#include "tests/support/compute_world.hpp"

#include <cstring>
#include <filesystem>

namespace regroup::test {
namespace {

struct typed_world : compute_world {
  using compute_world::compute_world;

  pending<task_done> wait(int number, options how, rank_id rank = 0) const {
    return front().submit(task{typed["wait"], rank, {number}, std::move(how)});
  }

  std::string begun() const {
    return std::filesystem::exists(folder / "begun") ? read_file(folder / "begun") : "";
  }

  /// Starts task 1, which holds up its worker until `open`.
  pending<task_done> close(rank_id rank = 0) const {
    write_file(folder / "closed", "");
    auto first = wait(1, {.tag = 7}, rank);
    REQUIRE(eventually([&] { return begun() == "1"; }));
    return first;
  }

  void open() const { std::filesystem::remove(folder / "closed"); }

  temp_folder folder;
  task_library typed =
      front().call(load_library{program_path("regroup-test-typed.so"), {}, folder.path().string()});
};

struct byte_and_double {
  std::uint8_t small;
  double large;
};

TEST_CASE("a plain function gets its arguments, and a mismatch is refused at the door", "[tasks]") {
  typed_world world{1, direct};
  const auto floats = world->call(allocate{0, dtype::f32, 5});
  const auto any = world.make(0, 3);
  const std::vector<argument> right{std::uint8_t{1}, reads(floats), 2, writes(any),
                                    byte_and_double{3, 0.5}};
  double result = 0;
  std::memcpy(&result, world->call(task{world.typed["weigh"], 0, right}).returned.at(0).data(),
              sizeof result);
  CHECK(result == 321.5 + (5 * 12));

  const std::vector<std::tuple<std::size_t, argument, const char*>> mistakes{
      {2, std::size_t{2},
       "arguments[2] is a value of u64, and \"weigh\" takes a value of i32 there"},
      {2, 2LL, "is a value of i64"},
      {2, 2.0F, "is a value of f32"},
      {2, reads(floats), "is a buffer of f32 to read"},
      {1, reads(any), "takes a buffer of f32 to read"},
      {1, writes(floats), "is a buffer of f32 to write"},
      {3, reads(any), "takes a buffer to write"},
      {4, 0.5, "takes a value of 16 bytes"},
  };
  for (const auto& [index, wrong, cause] : mistakes) {
    auto arguments = right;
    arguments[index] = wrong;
    const auto why = world.refusal(task{world.typed["weigh"], 0, arguments});
    CHECK(std::pair{why.code, why.effect} ==
          std::pair{errc::invalid_argument, effect::not_started});
    CHECK(mentions(why.cause, cause));
  }
  CHECK(mentions(world.refusal(task{world.typed["weigh"], 0, {1}}).cause,
                 "holds 1, and \"weigh\" takes 5"));
}

TEST_CASE("set_up gets its bytes in every worker, up to a limit", "[tasks]") {
  typed_world world{1, direct};
  world.arm(0, point::before_launch, fault_kind::kill);
  CHECK(world.wait(4, {.replayable = true}).get()->attempts == 2);
  CHECK(world.begun() == "4");
  const auto why = world.refusal(
      load_library{program_path("regroup-test-typed.so"), {}, std::string(40'000, 'x')});
  CHECK(mentions(why.cause, "set_up has 40000 bytes"));
}

TEST_CASE("a task that returns bytes is called in every run, whatever it has claimed", "[tasks]") {
  typed_world world{1, direct};
  const auto run = all_of({task{world.typed["count_calls"]}});
  std::set<std::string> answers;
  for (int i = 0; i < 5; ++i) {
    const auto reply = world->call(run);
    answers.insert(reply.returned.at(0));
    CHECK(reply.graph_steps == 0);
  }
  CHECK(answers.size() == 5);
}

TEST_CASE("cancel reaches the tasks that a worker has not begun", "[tasks][cancel]") {
  typed_world world{1, direct};
  const auto data = world.make(0);
  const auto before = world.words_of(data);
  const auto first = world.close();
  const auto second = world.wait(2, {.tag = 7});
  const bool replayable = GENERATE(false, true);
  auto mix = world.own.mix_task(data, data, 1U);
  mix.options = {.tag = 7, .replayable = replayable};
  const auto third = world->submit(mix);
  const auto other = world.wait(3, {.tag = 8});
  CHECK(world.status().in_flight == 4);

  const auto counts = world->call(cancel{7});
  CHECK(std::pair{counts.cancelled, counts.too_late} == std::pair<std::size_t, std::size_t>{2, 1});
  for (const auto& each : {second, third}) {
    const auto why = test_world::failure_in(each);
    CHECK(std::pair{why.code, why.effect} == std::pair{errc::cancelled, effect::not_started});
  }
  world.open();
  CHECK((first.get() && other.get()));
  CHECK(world.words_of(data) == before);
  CHECK(world.begun() == "13");
}

TEST_CASE("a sequence that one rank has begun is too late to cancel, and runs on all",
          "[tasks][cancel]") {
  typed_world world{2, direct};
  const auto first = world.close();
  const auto both = world->submit(
      all_of({task{world.typed["wait"], 0, {2}}, task{world.typed["wait"], 1, {3}}}, {.tag = 9}));
  REQUIRE(eventually([&] { return world.begun() == "13"; }));
  CHECK(world->call(cancel{9}).too_late == 1);
  world.open();
  CHECK(both.get()->attempts == 1);
  CHECK(world.begun() == "132");
}

TEST_CASE("a task of high priority goes ahead of those that its worker has not begun", "[tasks]") {
  typed_world world{1, direct};
  const std::array replies{world.close(), world.wait(2, {}), world.wait(3, {}),
                           world.wait(4, {.priority = priority::high})};
  CHECK(world.status().in_flight == 4);
  // On the host, the worker's comm thread has passed the four on once it has made this.
  if (!on_gpu())
    world->call(allocate{0, dtype::u8, 1});
  world.open();
  CHECK(
      std::ranges::all_of(replies, [](const auto& each) { return static_cast<bool>(each.get()); }));
  CHECK(world.begun() == "1423");
}

} // namespace
} // namespace regroup::test
