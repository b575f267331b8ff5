#include "tests/support/exact.hpp"
#include "tests/support/test_world.hpp"

#include <csignal>

namespace regroup::test {
namespace {

/// Each rank's slice starts `shift` elements further in than that of the rank before.
buffer_list staggered(const buffer_list& whole, std::size_t first, std::size_t shift,
                      std::size_t count) {
  buffer_list parts;
  for (const auto& own : whole)
    parts.push_back(own.slice(first + (shift * parts.size()), count));
  return parts;
}

void check_exact(test_world& world, const buffer_list& inputs, const buffer_list& outputs) {
  const auto type = inputs.front().type();
  std::vector<host_data> data;
  std::vector<host_data> factors;
  std::vector<scalar> scalars;
  for (const auto& own : inputs) {
    world->submit(upload{own, data.emplace_back(awkward_data(type, own.count(), world.random()))});
    factors.push_back(random_data(type, 1, world.random()));
    with_type(type, [&]<class T>(T) { scalars.emplace_back(factors.back().as<T>()[0]); });
  }
  for (const auto reduction : all_ops) {
    CAPTURE(reduction);
    world->call(all_reduce{inputs, reduction, outputs});
    CHECK(differences(world.read(outputs.back()), exact_reduction(reduction, data)) == 0);
  }
  world->call(all_reduce{inputs, premul_sum{scalars}, outputs});
  CHECK(differences(world.read(outputs.front()), exact_reduction(op::sum, data, factors)) == 0);
}

TEST_CASE("the direct engine gives the exact bits at any alignment", "[direct][bits]") {
  constexpr std::size_t count = 9001;
  test_world world{GENERATE(2, 5), direct};
  for (const auto type : all_dtypes) {
    const auto inputs = world.fill(type, count + 32).buffers;
    const auto outputs = world.fill(type, count + 32).buffers;
    for (const auto& [first, shift] : {std::pair{0U, 0U}, {1U, 0U}, {0U, 1U}}) {
      CAPTURE(world.ranks(), type, first, shift);
      check_exact(world, staggered(inputs, first, shift, count),
                  staggered(outputs, first, shift, count));
    }
  }
}

TEST_CASE("the GPU kernel gives the exact bits by itself", "[direct][bits]") {
  if (!has_gpu())
    return;
  const auto run = subprocess{{program_path("regroup-kernel-check")}}.wait();
  CAPTURE(run.err);
  CHECK(run.status == 0);
  CHECK(mentions(run.out, "5028 outputs, 0 wrong"));
}

TEST_CASE("the direct engine copies at any alignment and count", "[direct][bits]") {
  test_world world{2, direct};
  const auto source = world.fill(dtype::u8, 70'000);
  for (const std::size_t count : {1U, 16U, 17U, 4096U, 16'384U, 65'543U}) {
    for (const auto& [from, to] : {std::pair{0U, 0U}, {3U, 3U}, {4U, 8U}, {0U, 1U}, {2U, 0U}}) {
      CAPTURE(count, from, to);
      const auto target = world->call(allocate{1, dtype::u8, count + 32});
      world->call(send_recv{source.buffers[0].slice(from, count), target.slice(to, count)});
      std::vector<std::uint8_t> expected(count + 32);
      std::ranges::copy(source.data[0].as<std::uint8_t>().subspan(from, count), &expected[to]);
      CHECK(same_bits(world.read(target), expected));
    }
  }
}

TEST_CASE("requests that waited together each get their own reply and result", "[direct][fusion]") {
  test_world world{patient_config(2, EACH_ENGINE)};
  std::vector<trial> trials;
  for (std::size_t i = 0; i < 60; ++i) {
    const auto name = collective_names()[i % 10];
    trials.emplace_back(world.front(),
                        trial_spec{name, world.everyone(), i % 3 == 0 ? dtype::bf16 : dtype::i64,
                                   1 + (i * 97), i % 4 == 0 && runs_in_place(name)},
                        world.random());
  }
  world->call(await_ready{});
  world.signal(0, SIGSTOP);
  std::vector<pending<done>> replies;
  replies.reserve(trials.size());
  for (const auto& one : trials)
    replies.push_back(world.submit(one.whole()));
  CHECK(world.status().open_requests >= 50);
  world.signal(0, SIGCONT);
  for (std::size_t i = 0; i < trials.size(); ++i) {
    CHECK(replies[i].get()->attempts == 1);
    CHECK(trials[i].problem() == std::string{});
  }
}

TEST_CASE("a group too large for one launch is right", "[direct][fusion]") {
  constexpr std::size_t members = 5000;
  test_world world{3, direct};
  const auto in = world.fill(dtype::u32, members * 37);
  group all;
  for (std::size_t i = 0; i < members; ++i)
    all.operations.emplace_back(all_reduce{in.buffers.slice(37 * i, 37)});
  world->call(all);
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("a rank that goes down past the commit point holds up no result", "[direct]") {
  auto settings = test_config(2, direct);
  settings.max_restarts = 0;
  test_world world{settings};
  const auto in = world.fill(dtype::u32, 5000);
  world.arm(0, point::restore, fault_kind::kill);
  CHECK(world->call(all_reduce{in.buffers}).attempts == 2);
  REQUIRE(eventually([&] { return world.device(0).state == device_state::down; }));
  CHECK(reduction_error(op::sum, in.data, world.read(in.buffers[1])) == std::string{});
  world.ask_device(0, revive{}).get().value();
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("memory that a peer has mapped is given back for a larger buffer", "[direct]") {
  auto settings = test_config(2, direct);
  settings.memory_limit = 24 * mib;
  test_world world{settings};
  for (const std::size_t size : {4 * mib, 10 * mib, 20 * mib}) {
    const auto in = world.fill(dtype::u64, size / 8);
    world->call(all_reduce{in.buffers, op::sum, {}, {.all_or_nothing = false}});
    CHECK(reduction_error(op::sum, {slice(in.data[0], 0, 99), slice(in.data[1], 0, 99)},
                          world.read(in.buffers[1].slice(0, 99))) == std::string{});
  }
  CHECK(world.status().memory[1].reserved_bytes == 20 * mib);
}

} // namespace
} // namespace regroup::test
