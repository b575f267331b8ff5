#include "tests/support/command.hpp"
#include "tests/support/test_world.hpp"

#include <csignal>

namespace regroup::test {
namespace {

using nlohmann::json;

stored_tensor pair_of_floats() {
  return store("F32", {2}, std::vector{1.0F, 2.0F});
}

TEST_CASE("allreduce matches tensors by name, whatever their type, shape and order", "[command]") {
  const std::map<std::string, dtype> types{
      {"I8", dtype::i8},   {"U8", dtype::u8},          {"I32", dtype::i32},
      {"U32", dtype::u32}, {"I64", dtype::i64},        {"U64", dtype::u64},
      {"F16", dtype::f16}, {"BF16", dtype::bf16},      {"F32", dtype::f32},
      {"F64", dtype::f64}, {"F8_E4M3", dtype::f8e4m3}, {"F8_E5M2", dtype::f8e5m2}};
  const temp_folder folder;
  std::mt19937_64 random{std::random_device{}()};
  const named_tensors copied{{"mask", {"BOOL", {3}, std::string("\1\0\1", 3)}},
                             {"ids \"ü\"\n", {"I16", {1}, "ab"}},
                             {"empty", {"F32", {4, 0}, ""}}};
  const int ranks = GENERATE(1, 3);
  const auto engine = EACH_ENGINE;
  std::vector<std::string> arguments{"allreduce", "--json", "--op", "min", "-o", folder / "out"};
  std::map<std::string, std::vector<host_data>> inputs;
  for (int rank = 0; rank < ranks; ++rank) {
    auto tensors = copied;
    for (const auto& [name, type] : types)
      tensors.emplace_back(
          name, store(name, {3, 5}, inputs[name].emplace_back(random_data(type, 15, random))));
    tensors.emplace_back("scalar", store("F64", {}, std::vector{rank + 1.0}));
    std::ranges::shuffle(tensors, random);
    arguments.push_back(folder / ("in " + std::to_string(rank)));
    write_file(arguments.back(), safetensors(tensors, {{"rank", std::to_string(rank)}}));
  }

  const auto run = run_on(engine, arguments);
  CAPTURE(run.err);
  REQUIRE(run.status == 0);
  const auto out = load_safetensors(folder / "out");
  for (const auto& [name, type] : types) {
    CHECK(out.tensors.at(name).shape == std::vector<std::size_t>{3, 5});
    CHECK(reduction_error(op::min, inputs[name], out.tensors.at(name).as(type)) == std::string{});
  }
  for (const auto& [name, tensor] : copied)
    CHECK(out.tensors.at(name) == tensor);
  CHECK(out.tensors.at("scalar") == store("F64", {}, std::vector{1.0}));
  CHECK(out.metadata == std::map<std::string, std::string>{{"rank", "0"}});
  CHECK(json::parse(run.out) == json{{"ok", true},
                                     {"backend", name_of(tested_backend())},
                                     {"engine", name_of(engine)},
                                     {"isolation", "process"},
                                     {"ranks", ranks},
                                     {"tensors", 16},
                                     {"bytes", (15 * 44) + 13},
                                     {"rebuilds", 0}});
}

TEST_CASE("allreduce handles a tensor of many pieces, and may replace an input", "[command]") {
  const temp_folder folder;
  std::mt19937_64 random{std::random_device{}()};
  constexpr std::size_t count = (9U << 20U) + 1;
  const std::vector inputs{random_data(dtype::u64, count, random),
                           random_data(dtype::u64, count, random)};
  write_file(folder / "a", safetensors({{"w", store("U64", {count}, inputs[0])}}));
  write_file(folder / "b", safetensors({{"w", store("U64", {count}, inputs[1])}}));
  REQUIRE(run_command({"allreduce", "--op", "max", "-o", folder / "a", folder / "a", folder / "b"})
              .status == 0);
  CHECK(reduction_error(op::max, inputs,
                        load_safetensors(folder / "a").tensors.at("w").as(dtype::u64)) ==
        std::string{});
  CHECK(count_entries(folder.path()) == 2);
}

TEST_CASE("allreduce --repeat applies each round once, though a worker is killed", "[command]") {
  const temp_folder folder;
  write_file(folder / "in", safetensors({{"w", store("U64", {1}, std::vector<std::uint64_t>{5})}}));
  const int rounds = on_gpu() ? 60 : 3000;
  const bool may_restart = GENERATE(true, false);
  subprocess command{command_line(
      {"allreduce", "--json", "--engine", std::string{name_of(communicator_engine())}, "--repeat",
       std::to_string(rounds), "--spares", "0", "--max-restarts", may_restart ? "1" : "0", "-o",
       folder / "out", folder / "in", folder / "in", folder / "in"})};
  REQUIRE(eventually([&] { return command.err_so_far().find("3 ranks") != std::string::npos; }));
  ::kill(children_of(command.pid()).at(0), SIGKILL);
  const auto run = command.wait();
  CAPTURE(run.err);
  if (!may_restart) {
    CHECK(run.status == 1);
    CHECK(mentions(json::parse(run.out).at("error"), "rank_down"));
    CHECK(count_entries(folder.path()) == 1);
    return;
  }
  REQUIRE(run.status == 0);
  CHECK(json::parse(run.out).at("rebuilds") == 1);
  std::uint64_t expected = 5;
  for (int round = 0; round < rounds; ++round)
    expected *= 3;
  CHECK(load_safetensors(folder / "out").tensors.at("w") ==
        store("U64", {1}, std::vector{expected}));
}

TEST_CASE("allreduce --premul gives a weighted sum, of integers too", "[command]") {
  const temp_folder folder;
  const auto model = [](float w, std::int64_t steps) {
    return safetensors({{"w", store("BF16", {1}, std::vector{bf16{w}})},
                        {"steps", store("I64", {}, std::vector{steps})}});
  };
  write_file(folder / "a", model(4, 7));
  write_file(folder / "b", model(8, 7));
  write_file(folder / "c", model(8, 9));
  const auto weigh = [&](const char* weights, const char* second) {
    return run_command(
        {"allreduce", "--premul", weights, "-o", folder / "out", folder / "a", folder / second});
  };
  const auto holds = [&](float w, std::int64_t steps) {
    const auto out = load_safetensors(folder / "out").tensors;
    return out.at("w") == store("BF16", {1}, std::vector{bf16{w}}) &&
           out.at("steps") == store("I64", {}, std::vector{steps});
  };
  REQUIRE(weigh("0.25,0.5", "b").status == 0);
  CHECK(holds(5, 7)); // integers that are equal in all inputs are copied
  REQUIRE(weigh("-1,2", "c").status == 0);
  CHECK(holds(12, 11));
  REQUIRE(weigh("0.25,0.75", "c").status == 0);
  CHECK(holds(7, 8));
}

TEST_CASE("allreduce names the file and tensor of bad input, and leaves OUT alone", "[command]") {
  const named_tensors good{{"w", pair_of_floats()}, {"mask", {"BOOL", {1}, "\1"}}};
  const auto whole = safetensors(good);
  const auto with_w = [&](const stored_tensor& w) { return safetensors({{"w", w}, good[1]}); };
  const auto entry = [](const std::string& fields, std::size_t bytes = 8) {
    return raw_safetensors(R"({"w":{"dtype":"F32",)" + fields + "}}", std::string(bytes, 'x'));
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"},
      {"", "truncated"},
      {whole.substr(0, 20), "truncated"},
      {whole.substr(0, whole.size() - 1), R"(tensor "mask": the file is truncated)"},
      {whole + "x", "1 bytes follow"},
      {std::string("\x01\xe1\xf5\x05\0\0\0\0{}", 10), "100 MB"},
      {raw_safetensors("{\"w\":"), "not valid JSON"},
      {raw_safetensors("{\"\xff\":1}"), "not valid JSON"},
      {raw_safetensors("[]"), "not a JSON object"},
      {raw_safetensors(std::string(100'000, '[')), "nests deeper"},
      {raw_safetensors(R"({"w":1,"w":2})"), R"(names "w" twice)"},
      {raw_safetensors(R"({"w":1})"), R"(tensor "w": it has no dtype)"},
      {raw_safetensors(R"({"__metadata__":{"a":1}})"), "__metadata__"},
      {raw_safetensors(R"({"__metadata__":{"a":"1","a":"2"}})"), R"(names "a" twice)"},
      {safetensors({{"w", {"F32", std::vector<std::size_t>(1025, 1), "1234"}}}), "1024 dimensions"},
      {entry(R"("shape":[[2]],"data_offsets":[0,8])"), "its shape"},
      {entry(R"("shape":[-2],"data_offsets":[0,8])"), "its shape"},
      {entry(R"("shape":[4294967296,4294967296],"data_offsets":[0,8])"), "too large"},
      {entry(R"("shape":[3],"data_offsets":[0,8])"), "does not fill"},
      {entry(R"("shape":[2],"data_offsets":[8,0])"), "data_offsets"},
      {entry(R"("shape":[2],"data_offsets":[4,12])", 12), "gap"},
      {with_w({"F33", {2}, "12345678"}), R"("F33" is unknown)"},
      {with_w({"I32", {2}, "12345678"}), R"(tensor "w" is I32 [2], but F32 [2])"},
      {with_w({"F32", {2, 1}, "12345678"}), R"(tensor "w" is F32 [2,1])"},
      {safetensors({good[1]}), R"(tensor "w" is missing)"},
      {safetensors({good[0], good[1], {"extra", pair_of_floats()}}),
       R"(tensor "extra" is missing)"},
      {safetensors({good[0], {"mask", {"BOOL", {1}, {'\0'}}}}), R"(tensor "mask" differs)"},
  };
  const temp_folder folder;
  write_file(folder / "good", whole);
  write_file(folder / "out", "precious");
  for (const auto& [content, cause] : cases) {
    write_file(folder / "bad", content);
    const auto run =
        run_command({"allreduce", "-o", folder / "out", folder / "good", folder / "bad"});
    CHECK(run.status == 2);
    CHECK(mentions(run.err, cause));
    CHECK(mentions(run.err, folder / "bad"));
  }
  CHECK(read_file(folder / "out") == "precious");
  CHECK(count_entries(folder.path()) == 3);
}

TEST_CASE("bad usage exits with 2, and with --json says so in JSON", "[command]") {
  const temp_folder folder;
  const auto in = folder / "in";
  const auto out = folder / "out";
  write_file(in, safetensors({{"w", pair_of_floats()}}));
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{}, "subcommand"},
      {{"dance"}, "dance"},
      {{"demo", "--ranks", "0"}, "--ranks"},
      {{"demo", "--timeout", "nan"}, "--timeout"},
      {{"demo", "--max-restarts", "-1"}, "max_restarts"},
      {{"demo", "--engine", on_gpu() ? "gloo" : "nccl"}, "do not go together"},
      {{"allreduce", "-o", out}, "inputs"},
      {{"allreduce", "--op", "mean", "-o", out, in}, "mean"},
      {{"allreduce", "--repeat", "0", "-o", out, in}, "--repeat"},
      {{"allreduce", "--premul", "1,2", "-o", out, in}, "2 weights for 1"},
      {{"allreduce", "--premul", "inf", "-o", out, in}, "finite"},
      {{"allreduce", "--premul", "1/3", "-o", out, in}, "finite"},
      {{"allreduce", "--premul", "1e-9999", "-o", out, in}, "decimal places"},
      {{"allreduce", "--premul", "1", "--op", "max", "-o", out, in}, "--op max"},
      {{"allreduce", "--ranks", "2", "-o", out, in}, "1 input files"},
      {{"allreduce", "-o", out, folder / "no\xff\033ne"}, "No such file"},
      {{"allreduce", "-o", out, folder.path()}, "not a regular file"},
      {{"allreduce", "-o", folder.path(), in}, "not a regular file"},
      {{"allreduce", "-o", folder / "no/out", in}, "cannot write"},
  };
  for (auto [arguments, cause] : cases) {
    arguments.emplace_back("--json");
    const auto run = run_command(arguments);
    CHECK(run.status == 2);
    CHECK(mentions(json::parse(run.out).at("error"), cause));
    CHECK(run.err.find('\033') == std::string::npos);
  }
  CHECK(count_entries(folder.path()) == 1);
}

} // namespace
} // namespace regroup::test
