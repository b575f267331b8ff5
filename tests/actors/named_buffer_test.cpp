#include "tests/support/compute_world.hpp"
#include "tests/support/test_nodes.hpp"

#include <csignal>

namespace regroup::test {
namespace {

constexpr std::size_t named_words = 1000;

any_buffer make_named(compute_world& world, rank_id rank, const std::string& name) {
  auto made = world->call(allocate{rank, dtype::u32, named_words, {}, name});
  world->call(upload{made, random_data(dtype::u32, named_words, world.random())});
  return made;
}

void replace_worker(const test_world& world, rank_id rank) {
  world.ask_device(rank, rebuild_context{}).get().value();
}

/// A task that is told the buffer's address as a number writes to it.
void check_wild_write_faults(compute_world& world, const any_buffer& sealed) {
  const auto before = world.words_of(sealed);
  const auto address = std::stoull(
      world->call(world.named("address", sealed.rank(), {reads(sealed)})).returned.at(0));
  const auto wild = world.named("write_at", sealed.rank(), {std::uint64_t{address}});
  const auto code = world.refusal(wild).code;
  // A GPU's driver may refuse the write before it is tried.
  CHECK((code == errc::faulted || (on_gpu() && code == errc::task_failed)));
  CHECK(world.words_of(sealed) == before);
}

TEST_CASE("a named buffer outlives its handles, until it is dropped", "[names]") {
  compute_world world{2};
  const std::string name = "weights \"é\"\n";
  const auto expected = world.words_of(make_named(world, 1, name));
  make_named(world, 0, name);
  CHECK(world.refusal(allocate{1, dtype::u8, 1, {}, name}).code == errc::already_exists);
  CHECK(world.refusal(regroup::find{1, "other"}).code == errc::not_found);
  CHECK(world.refusal(regroup::find{1, ""}).code == errc::invalid_argument);

  world.signal(1, SIGKILL);
  auto found = std::optional{world->call(regroup::find{1, name})};
  CHECK(world.words_of(*found) == expected);
  {
    const auto all = world->call(list_buffers{}).buffers;
    REQUIRE(all.size() == 2);
    CHECK((all[1].name == name && all[1].buffer.id() == found->id() && !all[1].sealed));
  }

  world->call(drop{0, name});
  world->call(drop{1, name});
  CHECK(world.refusal(drop{1, name}).code == errc::not_found);
  CHECK(world.words_of(*found) == expected);
  found.reset();
  CHECK(eventually([&] { return world.status().live_buffers == 0; }));
  CHECK(world.words_of(world->call(allocate{1, dtype::u32, 3, {}, name})) == words(3));
}

TEST_CASE("the name of an allocation that has failed is free", "[names]") {
  auto settings = test_config(1);
  settings.memory_limit = 8 * mib;
  test_world world{settings};
  CHECK(world.refusal(allocate{0, dtype::u8, 9 * mib, {}, "large"}).code == errc::out_of_memory);
  CHECK(world->call(list_buffers{}).buffers.empty());
  CHECK(world->call(allocate{0, dtype::u8, mib, {}, "large"}).count() == mib);
}

TEST_CASE("requests read a sealed buffer, and are refused if they would write it", "[names]") {
  compute_world world{2, EACH_ENGINE};
  const buffer_list sealed{make_named(world, 0, "a"), make_named(world, 1, "a")};
  const auto others = world.fill(dtype::u32, named_words).buffers;
  CHECK(world.refusal(seal{others[0]}).code == errc::invalid_argument);
  CHECK(world.refusal(seal{sealed[0].slice(0, 1)}).code == errc::invalid_argument);

  const auto last = random_data(dtype::u32, named_words, world.random());
  const auto earlier = world->submit(upload{sealed[0], last});
  for (const auto& each : sealed)
    world->call(seal{each});
  CHECK(earlier.ready());
  for (const auto& why :
       {world.refusal(upload{sealed[0], last}), world.refusal(copy{others[0], sealed[0]}),
        world.refusal(all_reduce{sealed}), world.refusal(lease{sealed[1], usage::write}),
        world.refusal(world.own.mix_task(others[1], sealed[1], 1U))}) {
    CHECK(why.code == errc::invalid_argument);
    CHECK(why.cause.find("sealed") != std::string::npos);
  }
  world->call(all_reduce{sealed, op::sum, others});
  world.check_reduced(op::sum, {last, world.read(sealed[1])}, others);
  CHECK(world->call(list_buffers{}).buffers.front().sealed);
}

TEST_CASE("a wild write to a sealed buffer faults, in each worker that its rank has", "[names]") {
  auto settings = test_config(1);
  settings.spares = GENERATE(0, 1);
  compute_world world{settings};
  const auto weights = make_named(world, 0, "weights");
  const auto address = world->call(world.named("address", 0, {reads(weights)})).returned.at(0);
  world->call(world.named("write_at", 0, {std::uint64_t{std::stoull(address)}}));
  CHECK(world.words_of(weights).front() == 0xffffffffU);

  world->call(upload{weights, random_data(dtype::u32, named_words, world.random())});
  world->call(seal{weights});
  for (int worker = 0; worker < 3; ++worker)
    check_wild_write_faults(world, weights);
}

TEST_CASE("a buffer on a node is sealed there", "[names][nodes]") {
  const test_nodes nodes{1};
  compute_world world{nodes.settings(1)};
  const auto weights = make_named(world, 0, "weights");
  world->call(seal{weights});
  for (int worker = 0; worker < 2; ++worker)
    check_wild_write_faults(world, weights);
}

TEST_CASE("a buffer has one address in each worker of its rank", "[names]") {
  auto settings = test_config(2, EACH_ENGINE);
  settings.spares = GENERATE(0, 1);
  compute_world world{settings};
  const buffer_list buffers{world.make(0), world.make(1), make_named(world, 1, "named"),
                            world->call(allocate{1, dtype::u8, 300 * mib})};
  const auto addresses = [&] {
    std::vector<std::string> all;
    for (const auto& each : buffers)
      all.push_back(world->call(world.named("address", each.rank(), {reads(each)})).returned.at(0));
    return all;
  };
  const auto first = addresses();
  for (const rank_id rank : {1, 0, 1}) {
    replace_worker(world, rank);
    CHECK(addresses() == first);
  }
}

} // namespace
} // namespace regroup::test
