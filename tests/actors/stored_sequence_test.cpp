// Sequences that are run again and again, which the workers store and a GPU runs as graphs.

#include "tests/support/compute_world.hpp"

#include <cstring>
#include <numeric>

namespace regroup::test {
namespace {

constexpr value_parameter first_value{0};
constexpr value_parameter second_value{1};

words words_in(const std::string& bytes) {
  words all(bytes.size() / sizeof(std::uint32_t));
  std::memcpy(all.data(), bytes.data(), bytes.size());
  return all;
}

/// Counts the modules, stored sequences among them, that rank 0's worker has.
std::ptrdiff_t modules_in(const test_world& world) {
  return std::ranges::count_if(descriptors_of(world.device(0).pid), [](const auto& each) {
    return each.second.starts_with("/memfd:regroup-module");
  });
}

/// Gives each rank's cache a row at a position, which is the mix of the token summed over the
/// ranks, and returns the last rank's rows so far.
struct decoder {
  static constexpr std::size_t width = 300;

  decoder(compute_world& in, std::size_t rows) : world{in} {
    buffer_list states;
    std::vector<sequence::step> steps;
    for (const auto rank : world.everyone()) {
      caches.push_back(world.make(rank, rows * width));
      states.push_back(world.make(rank, width));
      steps.emplace_back(fill{states.back(), first_value});
    }
    const auto row = slice(caches, second_value * width, width);
    for (std::size_t i = 0; i < row.size(); ++i)
      steps.push_back(world.own.mix(states[i], row[i].slice(0, width), 6 + (i % 2 == 0 ? 0U : 1U)));
    steps.emplace_back(all_reduce{row});
    steps.emplace_back(into_reply(slice(caches.back(), 0, (second_value + 1) * width)));
    step = sequence{steps};
  }

  task_done next() {
    const auto token = static_cast<std::uint32_t>(world.random()());
    const auto position = due.size() / width;
    const auto ranks = static_cast<std::uint32_t>(caches.size());
    due.insert(due.end(), width, (ranks * ((3 * token) + 6)) + (ranks / 2));
    auto reply = world->call(run_sequence{step, {}, {token, position}, {.replayable = true}});
    CHECK(words_in(reply.returned.back()) == due);
    return reply;
  }

  compute_world& world;
  buffer_list caches;
  sequence step;
  words due;
};

TEST_CASE("one sequence serves every position, through kills, and on a GPU as graphs",
          "[sequences][graphs]") {
  compute_world world{GENERATE(1, 2), EACH_ENGINE};
  CAPTURE(world.ranks(), world.engine());
  decoder loop{world, 16};
  CHECK(loop.next().graph_steps == 0);
  // On the direct engine, only a rank that is alone has its collectives in its graph.
  const bool whole = world.engine() == engine_kind::nccl || world.ranks() == 1;
  const auto in_graphs = on_gpu() ? (whole ? 3U : 2U) * static_cast<unsigned>(world.ranks()) : 0;
  for (const auto at : {point::before_launch, point::in_flight, point::before_commit}) {
    loop.next();
    loop.next();
    CHECK(loop.next().graph_steps == in_graphs);
    world.await_spares();
    world.arm(world.ranks() - 1, at, fault_kind::kill);
    CHECK(loop.next().attempts == 2);
  }
  CHECK(world.words_of(loop.caches[0].slice(0, loop.due.size())) == loop.due);
}

TEST_CASE("a stored sequence refuses what it would have refused at first", "[sequences][graphs]") {
  compute_world world{1, direct};
  const auto data = world.make(0, 100);
  const auto other = world.make(0, 100);
  const auto parameter = buffer_parameter(0, 0, dtype::u32, 100);
  const sequence step{
      {copy{slice(parameter, first_value, 10), slice(data, second_value * 2 + 1, 10)}}};
  const auto run = [&](const any_buffer& from, value first, value second) {
    return run_sequence{step, {from}, {std::move(first), std::move(second)}};
  };
  const std::vector<std::pair<run_sequence, const char*>> wrong{
      {run(other, 91, 0),
       "steps[0]: these values ask for 10 elements from 91, of a buffer that has 100"},
      {run(other, -1, 0), "values[0] is used as a size, and is negative or no integer"},
      {run(other, 1.0F, 0), "is negative or no integer"},
      {run(other, 0, ~std::uint64_t{0}), "of a buffer that has 100"},
      {run(data, 5, 2), "from and to overlap"},
      {run(other.slice(0, 99), 0, 0), "buffers[0] has 99"},
      {run_sequence{step, {other}, {0, 0, 0}}, "the sequence takes 1 and 2"},
  };
  auto due = world.words_of(data);
  for (int round = 0; round < 4; ++round) {
    for (const auto& [request, cause] : wrong)
      CHECK(mentions(world.refusal(request).cause, cause));
    // The last is a parameter in a buffer that the sequence has itself, and a value of another
    // type.
    const auto source = round < 3 ? world.words_of(other) : due;
    world->call(round < 3 ? run(other, round, 7 * round) : run(data, std::uint8_t{3}, 21));
    std::copy_n(source.begin() + round, 10, due.begin() + (14 * std::ptrdiff_t{round}) + 1);
    CHECK(world.words_of(data) == due);
  }
  CHECK(mentions(world.refusal(fill{slice(data, first_value, 1), 0U}).cause,
                 "value parameter 0 is used"));
  const auto part = slice(data, first_value, 10);
  CHECK(world->submit(run_sequence{sequence{{fill{part.slice(0, 10), 0U}}}, {}, {0}}).get());
  CHECK(world.refusal(run_sequence{sequence{{fill{part.slice(0, 100), 0U}}}, {}, {0}}).code ==
        errc::invalid_argument);
}

TEST_CASE("rows that are sliced alike keep to their own buffers", "[sequences][graphs]") {
  compute_world world{1, direct};
  const auto from = world.make(0, 5);
  const auto shared = world.make(0, 100);
  // Two lie in one allocation, the later one first, and the last is shorter than the rest.
  const buffer_list layers{shared.slice(55, 40), shared.slice(3, 40), world.make(0, 40),
                           world.make(0, 39)};
  std::vector<sequence::step> steps;
  std::vector<words> due;
  for (const auto& each : layers) {
    steps.push_back(world.own.mix(from, slice(each, first_value * 5, 5).slice(0, 5), 6));
    due.push_back(world.words_of(each));
  }
  const sequence all{steps};
  const auto source = world.words_of(from);
  for (const auto row : {3U, 1U, 6U, 0U, 4U}) {
    world->call(run_sequence{all, {}, {row}});
    CHECK(mentions(world.refusal(run_sequence{all, {}, {7U}}).cause, "a buffer that has 39"));
    for (std::size_t i = 0; i < layers.size(); ++i) {
      std::ranges::transform(source, due[i].begin() + (5 * std::ptrdiff_t{row}),
                             [](std::uint32_t x) { return (3 * x) + 6; });
      CHECK(world.words_of(layers[i]) == due[i]);
    }
  }
}

TEST_CASE("a run waits for, backs up and loses only the rows that it uses", "[sequences][graphs]") {
  auto settings = test_config(1, direct);
  settings.scratch_limit = 4096;
  compute_world world{settings};
  const auto cache = world.make(0, 100'000);
  const auto weights = world.make(0, 100);
  const auto parameter = buffer_parameter(0, 0, dtype::u32, 100);
  const auto row = slice(cache, first_value * 100, 100);
  // The ranges count from the row.
  const sequence step{{axpy{1U, weights, row},
                       world.named("address", 0, {updates(row, {{{10, 5}}})}),
                       fill{parameter, 9U}}};
  const auto spare = world.make(0, 100);
  const auto run = [&](int position, const any_buffer& filled, bool replayable) {
    return run_sequence{step, {filled}, {position}, {.replayable = replayable}};
  };
  auto due = world.words_of(cache);
  const auto added = world.words_of(weights);
  const auto held = world->call(lease{cache.slice(0, 100)});
  for (int position = 1; position < 5; ++position) {
    if (position == 4)
      world.arm(0, point::before_commit, fault_kind::kill);
    world->call(run(position, spare, true));
    const auto own = std::span{due}.subspan(100 * static_cast<std::size_t>(position), 100);
    std::ranges::transform(own, added, own.begin(), std::plus{});
  }
  held.end();
  CHECK(world.words_of(cache) == due);

  // The parameter is now a buffer that the sequence had only read.
  world.arm(0, point::before_commit, fault_kind::kill);
  const auto why = world.refusal(run(7, weights, false));
  CHECK(why.code == errc::interrupted);
  CHECK(
      std::ranges::is_permutation(why.lost, std::vector{cache.slice(700, 100).id(), weights.id()}));
}

TEST_CASE("a sequence copies from and to host buffers, and returns bytes in the order of its steps",
          "[sequences][graphs]") {
  compute_world world{1, EACH_ENGINE};
  const auto host = world->call(allocate_host{0, dtype::u32, 64});
  const auto data = world.make(0, 32);
  const sequence step{{copy{host.slice(0, 32), data}, into_reply(data.slice(0, 1)),
                       world.own.mix(data, data, 2), world.named("echo", 0, {5U}),
                       into_reply(data.slice(1, 1)), copy{data, host.slice(0, 32)}}};
  for (int run = 0; run < 4; ++run) {
    words given(32);
    std::ranges::generate(given, std::ref(world.random()));
    std::ranges::copy(given, host.as<std::uint32_t>().begin());
    if (run == 3)
      world.arm(0, point::before_commit, fault_kind::kill);
    const auto reply = world->call(run_sequence{step, {}, {}, {.replayable = true}});
    const auto due = mixed(given, 2);
    CHECK(words_in(reply.returned.at(0)) == words{given[0], 5, due[1]});
    CHECK(std::ranges::equal(host.as<std::uint32_t>().first(32), due));
  }
  const auto large = world->call(allocate{0, dtype::u8, mib + 1});
  CHECK(mentions(world.refusal(all_of({into_reply(large)})).cause, "copy it to a host buffer"));
  const auto half = into_reply(large.slice(0, (mib / 2) + 1));
  CHECK(mentions(world.refusal(all_of({half, half})).cause, "it returned over"));
}

TEST_CASE("steps name teams of their own", "[sequences][graphs][teams]") {
  compute_world world{3, EACH_ENGINE};
  world->call(create_team{"back", {2, 1}});
  world->call(create_team{"front", {0, 1}});
  const buffer_list data{world.make(0, 8), world.make(1, 8), world.make(2, 8)};
  const buffer_list wide{world.make(2, 16), world.make(1, 16)};
  const sequence step{{fill{data[0], first_value}, fill{data[1], 10U}, fill{data[2], 100U},
                       all_reduce{{data[0], data[1]}, op::sum, {}, {.team = "front"}},
                       all_gather{{data[2], data[1]}, wide, {.team = "back"}},
                       task{world.library["describe"], each_rank, {}, {.team = "back"}},
                       all_reduce{data}}};
  for (std::uint32_t run = 0; run < 5; ++run) {
    if (run == 4)
      world.faults().inject({.rank = 1, .at = point::before_commit, .skip = 1});
    const auto reply = world->call(run_sequence{step, {}, {run}, {.replayable = true}});
    CHECK(reply.attempts == (run == 4 ? 2U : 1U));
    CHECK(reply.returned.at(0).empty());
    CHECK(reply.returned.at(1).starts_with("rank 1, member 1 of 2"));
    words due(8, 100);
    due.resize(16, 10 + run);
    CHECK(world.words_of(wide[0]) == due);
    CHECK(world.words_of(data[2]) == words(8, 120 + (2 * run)));
  }
  CHECK(mentions(
      world.refusal(all_of({all_reduce{wide, op::sum, {}, {.team = "back"}}}, {.team = "front"}))
          .cause,
      "team \"back\" has rank 2, and the request's team does not"));
  CHECK(mentions(
      world.refusal(all_of({fill{data[2], 0U, {.team = "back"}}}, {.team = "front"})).cause,
      "team \"back\" has rank 2"));
  world->call(destroy_team{"back"});
  CHECK(world.refusal(run_sequence{step, {}, {1U}}).code == errc::not_found);
  world->call(create_team{"back", {1, 2}});
  CHECK(mentions(world.refusal(run_sequence{step, {}, {1U}}).cause, "is on rank 2, not on rank 1"));
}

TEST_CASE("ranks return in the team's order, or with no collective in that of the steps",
          "[sequences][graphs]") {
  compute_world world{3, direct};
  const buffer_list data{world.make(0, 1), world.make(1, 1), world.make(2, 1)};
  const bool communicates = GENERATE(false, true);
  std::vector<sequence::step> steps;
  for (const std::uint32_t rank : {1U, 0U, 2U})
    steps.insert(steps.end(), {fill{data[rank], rank}, into_reply(data[rank])});
  if (communicates)
    steps.emplace_back(all_reduce{data});
  const auto run = all_of(steps);
  for (int i = 0; i < 3; ++i) {
    const auto returned = world->call(run).returned;
    CHECK(words_in(returned.at(0) + returned.at(1) + returned.at(2)) ==
          (communicates ? words{0, 1, 2} : words{1, 0, 2}));
  }
}

TEST_CASE(
    "the limits for storing count what a rank needs between two collectives of the direct engine",
    "[sequences][graphs][limits]") {
  constexpr std::uint32_t layers = 1100;
  compute_world world{2, direct};
  const buffer_list data{world.make(0, layers + 2), world.make(1, layers + 2)};
  std::vector<sequence::step> steps;
  for (std::uint32_t layer = 0; layer < layers; ++layer) {
    const auto row = slice(data, first_value + layer, 1);
    steps.insert(steps.end(), {fill{row[0], layer}, fill{row[1], second_value}, all_reduce{row}});
  }
  const sequence step{steps};
  const auto before = modules_in(world);
  for (std::uint32_t run = 0; run < 3; ++run) {
    world->call(run_sequence{step, {}, {run, 5000 * run}});
    words due(layers);
    std::iota(due.begin(), due.end(), 5000 * run);
    CHECK(world.words_of(data[0].slice(run, layers)) == due);
  }
  CHECK(modules_in(world) == before + 1);
}

TEST_CASE("workers store few sequences, and none that has been destroyed",
          "[sequences][graphs][limits]") {
  compute_world world{1, direct};
  const auto data = world.make(0, 1);
  const auto before = modules_in(world);
  std::vector<run_sequence> all;
  all.reserve(100);
  for (std::uint32_t i = 0; i < 100; ++i)
    all.push_back(all_of({fill{data, i}, into_reply(data)}));
  for (int round = 0; round < 3; ++round) {
    for (std::uint32_t i = 0; i < all.size(); ++i)
      REQUIRE(words_in(world->call(all[i]).returned.at(0)) == words{i});
  }
  CHECK(modules_in(world) == before + 64);
  // The others make room for one that keeps running.
  all.erase(all.begin() + 10, all.end() - 1);
  for (int run = 0; run < 1100; ++run)
    world->call(all.back());
  CHECK(eventually([&] { return modules_in(world) <= before + 11; }));
  CHECK(world->call(all.back()).graph_steps == (on_gpu() ? 1U : 0U));
}

TEST_CASE("a kernel that faults in a graph fails its own run, with any grid",
          "[sequences][graphs][gpu]") {
  if (!has_gpu())
    return;
  compute_world world{2, EACH_ENGINE};
  const auto code = world->call(compile_module{R"(
      __global__ void mark(unsigned* to, unsigned long long at) { to[at + blockIdx.x] = gridDim.x; })"});
  const buffer_list data{world.make(0, 8), world.make(1, 8)};
  const sequence step{{fill{data[0], 0U}, fill{data[1], 0U},
                       launch{.kernel = code["mark"],
                              .rank = 1,
                              .arguments = {updates(data[1]), second_value},
                              .variable_grid = {first_value}},
                       all_reduce{data}}};
  const auto run = [&](std::uint32_t blocks, std::uint64_t at) {
    return run_sequence{step, {}, {blocks, at}, {.replayable = true}};
  };
  for (std::uint32_t blocks = 1; blocks <= 7; ++blocks) {
    if (blocks == 5) {
      const auto why = world.refusal(run(1, std::uint64_t{1} << 40U));
      CHECK(why.code == errc::faulted);
      CHECK(why.cause.starts_with("steps[2]: "));
    }
    CHECK((world->call(run(blocks, 0)).graph_steps != 0 || blocks % 4 != 0));
    words due(blocks, blocks);
    due.resize(8);
    CHECK(world.words_of(data[0]) == due);
  }
  CHECK(mentions(world.refusal(run(0, 0)).cause, "grid must be"));
  // Only the worker that faulted has been lost, so the other's abort has not hung on its graph.
  CHECK(world.device(0).generation == 1);
}

TEST_CASE("a worker that shares its context with the service captures nothing",
          "[sequences][graphs][gpu]") {
  if (!has_gpu())
    return;
  auto settings = test_config(1, direct);
  settings.isolation = GENERATE(isolation_kind::process, isolation_kind::thread);
  test_world world{settings};
  const auto code = world->call(compile_module{"__global__ void nothing() {}"});
  const auto run =
      all_of({launch{code["nothing"]}, launch{.kernel = code["nothing"], .cooperative = true}});
  world->call(run);
  CHECK(world->call(run).graph_steps == (settings.isolation == isolation_kind::thread ? 1U : 2U));
}

} // namespace
} // namespace regroup::test
