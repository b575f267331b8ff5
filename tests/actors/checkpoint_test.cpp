// save and load.

#include "tests/support/command.hpp"
#include "tests/support/test_nodes.hpp"

#include <csignal>

namespace regroup::test {
namespace {

using shape_of_tensor = std::vector<std::size_t>;

class saving_world : public test_world {
public:
  using test_world::test_world;

  /// Makes a named buffer of random data, and returns that.
  host_data name(rank_id rank, const std::string& name, dtype type, const shape_of_tensor& shape) {
    const auto count =
        std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies{});
    auto data = random_data(type, count, random());
    front().call(upload{front().call(allocate{rank, type, count, {}, name, shape}), data});
    return data;
  }

  host_data named(rank_id rank, const std::string& name) const {
    return read(front().call(find{rank, name}));
  }

  temp_folder folder;
  std::string path = folder / "model.safetensors";
};

stored_tensor counting(const shape_of_tensor& shape, std::vector<std::int32_t> values) {
  return store("I32", shape, std::move(values));
}

TEST_CASE("a checkpoint brings each buffer back to its rank", "[checkpoint]") {
  const std::uint64_t shard_bytes = GENERATE(0U, 1000U);
  saving_world world{2, direct};
  // The large one takes three batches, so a host buffer is used again.
  const std::map<std::pair<rank_id, std::string>, host_data> all{
      {{0, "own"}, world.name(0, "own", dtype::bf16, {3, 5})},
      {{1, "own"}, world.name(1, "own", dtype::f64, {7})},
      {{1, "large"}, world.name(1, "large", dtype::i32, {9'000'001})},
      {{1, "small"}, world.name(1, "small", dtype::i32, {2})},
      {{0, "\"empty\"\n"}, world.name(0, "\"empty\"\n", dtype::u8, {4, 0})}};
  world->call(seal{world->call(find{1, "small"})});
  world->call(save{.path = world.path, .shard_bytes = shard_bytes});
  if (shard_bytes == 0) {
    const auto file = load_safetensors(world.path);
    CHECK(file.tensors.size() == 5);
    CHECK(file.tensors.at("rank0/own") == store("BF16", {3, 5}, all.at({0, "own"})));
    CHECK(file.metadata.at("format") == "pt");
  } else {
    CHECK(count_entries(world.path) == 4);
  }

  saving_world later{2, direct};
  const auto loaded = later->call(load{.path = world.path, .prefix = "m."}).buffers;
  REQUIRE(loaded.size() == all.size());
  for (const auto& [where, data] : all)
    CHECK(same_bits(later.named(where.first, "m." + where.second), data));
  CHECK(loaded.at(1).shape == shape_of_tensor{3, 5});
  CHECK(std::ranges::count(later->call(list_buffers{}).buffers, true, &named_buffer::sealed) == 1);
  CHECK(later.refusal(regroup::fill{loaded.back().buffer, 1}).code == errc::invalid_argument);
  CHECK(eventually([&] {
    return later.status().live_buffers == all.size() && world.status().live_buffers == all.size();
  }));
}

TEST_CASE("each rank gets its slice, and a save puts the slices together", "[checkpoint]") {
  saving_world world{2, direct};
  const named_tensors whole{{"rows", counting({3, 2}, {0, 1, 2, 3, 4, 5})},
                            {"columns", counting({2, 4}, {0, 1, 2, 3, 4, 5, 6, 7})},
                            {"fused", counting({1, 6}, {0, 1, 2, 3, 4, 5})},
                            {"scalar", counting({}, {9})},
                            {"mask", {"BOOL", {2, 2}, std::string{"\1\0\0\1", 4}}}};
  write_file(world.path, safetensors(whole));
  const std::vector<tensor_layout> layouts{
      {"rows", 0}, {"col*", 1}, {"fused", 1, 3}, {"mask", 0}, {"*"}};
  world->call(load{.path = world.path, .layouts = layouts, .ranks = {1, 0}});
  const auto words_on = [&](rank_id rank, const char* name) {
    return world.named(rank, name).to_vector<std::int32_t>();
  };
  CHECK(words_on(1, "rows") == std::vector{0, 1, 2, 3});
  CHECK(words_on(0, "rows") == std::vector{4, 5});
  CHECK(words_on(0, "columns") == std::vector{2, 3, 6, 7});
  CHECK(words_on(0, "fused") == std::vector{1, 3, 5});
  CHECK(words_on(0, "scalar") == words_on(1, "scalar"));
  CHECK(mentions(world.refusal(save{.path = world.path, .layouts = layouts}).cause,
                 "calls for I32 [2,2] on rank 0"));

  world->call(save{.path = world.folder / "turned", .layouts = layouts, .ranks = {1, 0}});
  CHECK(load_safetensors(world.folder / "turned").tensors.at("columns") == whole.at(1).second);

  world->call(load{.path = world.path, .layouts = layouts, .replace = true});
  world->call(save{.path = world.folder / "again", .layouts = layouts});
  CHECK(load_safetensors(world.folder / "again").tensors ==
        std::map<std::string, stored_tensor>{whole.begin(), whole.end()});
  // The file remembers its layouts, for any number of ranks.
  world->call(load{.path = world.folder / "again", .prefix = "2 "});
  world->call(
      load{.path = world.folder / "again", .prefix = "1 ", .names = {"fused"}, .ranks = {1}});
  CHECK(words_on(1, "2 fused") == std::vector{1, 3, 5});
  CHECK(words_on(1, "1 fused") == std::vector{0, 1, 2, 3, 4, 5});
}

TEST_CASE("a save is a cut in the order of requests, and survives its workers", "[checkpoint]") {
  saving_world world{patient_config(2, direct)};
  world.name(0, "a", dtype::u32, {9'000'000});
  world.name(1, "b", dtype::u32, {5});
  const buffer_list both{world->call(find{0, "a"}), world->call(find{1, "b"})};
  world.signal(0, SIGSTOP);
  for (const auto& each : both)
    world->submit(regroup::fill{each, 1U, {.replayable = true}});
  const auto saved = world->submit(save{world.path});
  for (const auto& each : both)
    world->submit(regroup::fill{each, 2U, {.replayable = true}});
  world.status();
  CHECK(count_entries(world.folder.path()) == 0);
  world.arm(0, point::in_transfer, fault_kind::kill);
  world.signal(0, SIGKILL);
  REQUIRE(saved.get());
  CHECK(world.landed(0, point::in_transfer));
  for (const auto& [name, tensor] : load_safetensors(world.path).tensors)
    CHECK(std::ranges::all_of(tensor.as(dtype::u32).to_vector<std::uint32_t>(),
                              [](auto x) { return x == 1; }));
  CHECK(world.read(both[0]).as<std::uint32_t>().back() == 2);
}

TEST_CASE("a save between two ranks' joins holds up neither", "[checkpoint]") {
  saving_world world{2, direct};
  world.name(0, "x", dtype::u32, {9'000'000});
  world.name(1, "x", dtype::u32, {9'000'000});
  const auto arrive = [&](rank_id rank) {
    return world->submit(join{"sum", rank, all_reduce{{world->call(find{rank, "x"})}}});
  };
  const auto first = arrive(0);
  const auto saved = world->submit(save{world.path});
  CHECK(arrive(1).get());
  CHECK(first.get());
  CHECK(saved.get());
}

TEST_CASE("a load that is open gets the grace of a shutdown", "[checkpoint]") {
  saving_world world{patient_config(1, direct)};
  write_file(world.path, safetensors({{"a", counting({1}, {1})}}));
  world->call(await_ready{});
  world.signal(0, SIGSTOP);
  const auto loaded = world->submit(load{world.path});
  const auto ended = world->submit(shutdown{80s});
  CHECK(world.refusal(load{world.path}).code == errc::world_stopped);
  world.signal(0, SIGCONT);
  CHECK(loaded.get());
  CHECK(ended.get());
}

TEST_CASE("a save that fails leaves the last checkpoint, and holds nothing", "[checkpoint]") {
  saving_world world{2, direct};
  const auto data = world.name(1, "w", dtype::u32, {64});
  const std::uint64_t shard_bytes = GENERATE(0U, 1000U);
  world->call(save{.path = world.path, .shard_bytes = shard_bytes});
  const auto held = world->call(lease{world->call(allocate{0, dtype::u8, 1, {}, "busy"})});
  const auto late =
      world.refusal(save{.path = world.path, .shard_bytes = shard_bytes, .timeout = 100ms});
  CHECK(late.code == errc::deadline_exceeded);
  CHECK(late.effect == effect::rolled_back);
  held.end();
  CHECK(world->call(load{.path = world.path, .prefix = "old "}).buffers.size() == 1);
  CHECK(count_entries(world.folder.path()) == 1);
  CHECK(eventually([&] { return world.status().live_buffers == 3 && world.status().leases == 0; }));
  world->call(save{.path = world.path, .shard_bytes = shard_bytes});
  CHECK(world->call(load{.path = world.path, .prefix = "new "}).buffers.size() == 3);
}

TEST_CASE("save and load name what is wrong, and change nothing", "[checkpoint]") {
  saving_world world{2, direct};
  const auto refuses = [&](auto request, errc code, const char* cause) {
    const auto why = world.refusal(std::move(request));
    CHECK(why.code == code);
    CHECK(mentions(why.cause, cause));
  };
  using enum errc;
  refuses(save{world.path}, invalid_argument, "no named buffer");
  refuses(load{world.path}, not_found, "model.safetensors");
  refuses(allocate{0, dtype::u8, 5, {}, "w", {2, 3}}, invalid_argument, "shape");
  const auto data = world.name(1, "w", dtype::i32, {2, 3});
  refuses(save{""}, invalid_argument, "path");
  refuses(save{world.folder / "none/model"}, invalid_argument, "No such file");
  refuses(save{.path = world.path, .names = {"w", "v*"}}, invalid_argument,
          "\"v*\" matches no name");
  write_file(world.folder / "notes", "mine");
  refuses(save{.path = world.folder.path(), .shard_bytes = 1}, invalid_argument, "would be lost");

  const named_tensors two{{"a", counting({1}, {1})}, {"w", counting({2, 3}, {0, 1, 2, 3, 4, 5})}};
  write_file(world.path, safetensors(two));
  refuses(load{world.path}, already_exists, "rank 1 has a buffer named \"w\"");
  refuses(load{.path = world.path, .layouts = {{"w", 2}}}, invalid_argument, "no dimension 2");
  refuses(load{.path = world.path, .layouts = {{"w", 1, 2}}}, invalid_argument, "2 equal parts");
  refuses(load{.path = world.path, .ranks = {2}}, invalid_argument, "rank");
  refuses(load{.path = world.path, .prefix = std::string(256, 'x')}, invalid_argument, "name");
  write_file(world.path, safetensors(two, {{"regroup", R"({"version": 2})"}}));
  refuses(load{world.path}, invalid_argument, "has version 2");
  write_file(world.path, safetensors(two).substr(0, safetensors(two).size() - 1));
  refuses(load{world.path}, invalid_argument, "truncated");
  world.name(0, "\xff", dtype::u8, {1});
  refuses(save{world.path}, invalid_argument, "UTF-8");
  CHECK(world->call(list_buffers{}).buffers.size() == 2);
  CHECK(same_bits(world.named(1, "w"), data));
}

TEST_CASE("a checkpoint of format 1 loads", "[checkpoint]") {
  saving_world world{2, direct};
  write_file(
      world.path,
      safetensors({{"rank1/x", counting({1}, {7})}, {"y", counting({4}, {0, 1, 2, 3})}},
                  {{"regroup", R"({"tensors": {"rank1/x": {"name": "x", "ranks": [1], "sealed": 1},
                     "y": {"dimension": 0, "parts": 2, "ranks": [0, 1]}}, "version": 1})"}}));
  const auto loaded = world->call(load{world.path}).buffers;
  REQUIRE(loaded.size() == 3);
  CHECK((loaded[1].name == "x" && loaded[1].sealed));
  CHECK(world.named(1, "y").to_vector<std::int32_t>() == std::vector{1, 3});
}

TEST_CASE("a checkpoint restores what a lost node had", "[checkpoint][nodes]") {
  test_nodes nodes{2};
  saving_world world{nodes.settings(2)};
  const auto data = world.name(1, "w", dtype::f32, {100'000});
  world->call(save{world.path});
  nodes[1].kill();
  REQUIRE(eventually([&] { return world.device(1).state == device_state::down; }));
  nodes[1].start();
  REQUIRE(world.ask_device(1, revive{}).get());
  const auto lost = world.refusal(save{world.path});
  CHECK(lost.code == errc::data_lost);
  CHECK(mentions(lost.cause, "buffer \"w\""));
  world->call(load{.path = world.path, .replace = true});
  CHECK(same_bits(world.named(1, "w"), data));
}

TEST_CASE("code that has a name stays until that is dropped", "[checkpoint][named]") {
  const test_world world{2, direct};
  const load_library request{.path = program_path("regroup-test-tasks.so"), .name = "tasks"};
  CHECK(world.refusal(load_library{.path = program_path("regroup"), .name = "tasks"}).code ==
        errc::load_failed);
  world->call(request);
  CHECK(world.refusal(request).code == errc::already_exists);
  CHECK(world.refusal(find_module{"tasks"}).code == errc::not_found);
  const auto found = world->call(find_library{"tasks"});
  world->call(drop_code{"tasks"});
  CHECK(world.refusal(find_library{"tasks"}).code == errc::not_found);
  CHECK(world.refusal(drop_code{"tasks"}).code == errc::not_found);
  CHECK(world->call(task{found["echo"], 1, {'x'}}).returned.at(0) == "x");
}

} // namespace
} // namespace regroup::test
