#include "tests/support/command.hpp"
#include "tests/support/test_world.hpp"

#include <csignal>

namespace regroup::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* index_name = "model.safetensors.index.json";
constexpr const char* lfs_pointer =
    "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n";

/// Random tensors "0" to "4", which are the same for a seed but for `factor`.
named_tensors scaled_model(unsigned seed, int factor) {
  std::mt19937 random{seed};
  named_tensors tensors;
  for (std::size_t i = 0; i < 5; ++i) {
    std::vector<std::int32_t> values(i + 1);
    for (auto& value : values)
      value = static_cast<int>(random() % 1'000'000) * factor;
    tensors.emplace_back(std::to_string(i), store("I32", {i + 1}, values));
  }
  return tensors;
}

std::string shard_name(std::size_t number, std::size_t shards) {
  return "model-" + std::to_string(number) + "-of-" + std::to_string(shards) + ".safetensors";
}

/// Deals the tensors out to the shards in turn.
void write_sharded(const fs::path& folder, const named_tensors& tensors, std::size_t shards) {
  fs::create_directories(folder);
  json index{{"metadata", {{"total_size", 60}}}};
  std::vector<named_tensors> parts(shards);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    parts[i % shards].push_back(tensors[i]);
    index["weight_map"][tensors[i].first] = shard_name(i % shards, shards);
  }
  for (std::size_t i = 0; i < shards; ++i) {
    // The tests' reader wants a header of whole words.
    json metadata{{"format", "pt"}, {"padding", ""}};
    const auto file = safetensors(parts[i], metadata);
    metadata["padding"] = std::string(8 - (static_cast<unsigned char>(file[0]) % 8U), ' ');
    write_file(folder / shard_name(i, shards), safetensors(parts[i], metadata));
  }
  write_file(folder / index_name, index.dump(2));
  write_file(folder / "config.json", std::to_string(shards));
}

/// Every file by its path within the folder. Safetensors files are put into one form.
std::map<std::string, std::string> contents_of(const fs::path& folder) {
  std::map<std::string, std::string> contents;
  for (const auto& entry : fs::recursive_directory_iterator{folder}) {
    auto& content = contents[entry.path().lexically_relative(folder)];
    if (entry.path().extension() == ".safetensors") {
      const auto file = load_safetensors(entry.path());
      content = safetensors({file.tensors.begin(), file.tensors.end()}, file.metadata);
    } else if (!entry.is_directory()) {
      content = read_file(entry.path());
    }
  }
  return contents;
}

/// Runs the command as "$@" in a shell's script.
subprocess::outcome run_in_shell(const std::string& script, std::vector<std::string> arguments) {
  arguments = command_line(std::move(arguments));
  arguments.insert(arguments.begin(), {"bash", "-c", script, "bash"});
  return subprocess{arguments}.wait();
}

std::string error_in(const subprocess::outcome& run) {
  CAPTURE(run.status, run.err);
  REQUIRE(json::accept(run.out));
  return json::parse(run.out).value("error", "");
}

TEST_CASE("allreduce merges checkpoints that are cut differently, into one like the first",
          "[command]") {
  const temp_folder folder;
  const auto seed = std::random_device{}();
  write_sharded(folder / "a", scaled_model(seed, 1), 2);
  write_sharded(folder / "b", scaled_model(seed, 2), 3);
  write_file(folder / "c.safetensors", safetensors(scaled_model(seed, 4)));
  write_sharded(folder / "expected", scaled_model(seed, 7), 2);
  for (const char* name : {"a", "expected"}) {
    fs::create_directory(folder.path() / name / "pooling");
    write_file(folder.path() / name / "pooling/config.json", "nested");
    write_file(folder.path() / name / ".gitattributes", "hidden");
  }
  fs::create_directory(folder / "a/.git");
  write_file(folder / "a/.git/HEAD", "history");
  for (const char* name : {"a/pytorch_model.bin", "a/model.onnx.data"})
    write_file(folder / name, "weights that were not merged");

  const auto run = run_on(direct, {"allreduce", "--json", "-o", folder / "out/", folder / "a",
                                   folder.path() / "b" / index_name, folder / "c.safetensors"});
  REQUIRE(error_in(run).empty());
  CHECK(contents_of(folder / "out") == contents_of(folder / "expected"));
  CHECK(json::parse(run.out).at("left_out") ==
        json{".git", "model.onnx.data", "pytorch_model.bin"});
  CHECK(json::parse(run.out).at("tensors") == 5);
  CHECK(count_entries(folder.path()) == 5);

  fs::create_directory(folder / "single");
  write_file(folder / "single/model.safetensors", safetensors(scaled_model(seed, 8)));
  REQUIRE(run_on(direct, {"allreduce", "-o", folder / "file", folder / "c.safetensors",
                          folder / "out", folder / "single"})
              .status == 0);
  const auto sum = scaled_model(seed, 19);
  CHECK(load_safetensors(folder / "file").tensors ==
        std::map<std::string, stored_tensor>{sum.begin(), sum.end()});
}

TEST_CASE("allreduce may replace a folder that is an input, and writes through none of its links",
          "[command]") {
  const temp_folder folder;
  const auto seed = std::random_device{}();
  write_sharded(folder / "blobs", scaled_model(seed, 1), 2);
  write_sharded(folder / "b", scaled_model(seed, 2), 3);
  write_sharded(folder / "expected", scaled_model(seed, 3), 2);
  fs::create_directory(folder / "snapshot");
  for (const auto& blob : fs::directory_iterator{folder / "blobs"}) {
    const auto name = blob.path().filename();
    fs::create_symlink("../blobs" / name, folder.path() / "snapshot" / name);
  }
  const auto blobs = contents_of(folder / "blobs");

  const auto out = folder / GENERATE("snapshot", "b");
  fs::permissions(out + "/config.json", fs::perms::owner_read);
  const auto run = run_on(direct, {"allreduce", "--json", "-o", out,
                                   folder.path() / "snapshot" / index_name, folder / "b"});
  REQUIRE(error_in(run).empty());
  CHECK(contents_of(out) == contents_of(folder / "expected"));
  CHECK_FALSE(fs::is_symlink(fs::path{out} / "config.json"));
  CHECK(fs::status(out + "/config.json").permissions() == fs::perms::owner_read);
  CHECK(contents_of(folder / "blobs") == blobs);
  CHECK(count_entries(folder.path()) == 4);
}

TEST_CASE("a folder stays as it was if the merge fails, is killed, or would lose a file",
          "[command]") {
  const temp_folder folder;
  const auto a = folder / "a";
  write_sharded(a, scaled_model(std::random_device{}(), 1), 2);
  fs::create_directory(folder / "papers");
  write_file(folder / "papers/thesis.tex", "precious");
  fs::create_directory(folder / "results");
  fs::copy_file(fs::path{a} / shard_name(0, 2), folder / "results/soup.safetensors");
  fs::copy(a, folder / "unpulled");
  write_file(folder / "unpulled/tokenizer.model", lfs_pointer);
  const auto before = contents_of(folder.path());

  const auto error_for = [&](const std::string& out, const char* weight) {
    return error_in(run_on(direct, {"allreduce", "--json", "--premul", weight, "-o", out, a}));
  };
  CHECK(mentions(error_for(folder / "papers", "1"), R"("thesis.tex" would be lost)"));
  CHECK(mentions(error_for(folder / "results", "1"), R"("soup.safetensors" would be lost)"));
  CHECK(mentions(error_in(run_in_shell("cd " + a + R"( && exec "$@")",
                                       {"allreduce", "--json", "-o", ".", "."})),
                 "working directory"));
  CHECK(mentions(error_in(run_command({"allreduce", "--json", "-o", a, folder / "unpulled"})),
                 "Git LFS pointer"));
  CHECK(mentions(error_for(folder.path(), "1"), "would be lost"));
  CHECK(mentions(error_for(folder / "papers/thesis.tex", "1"), "not a folder"));
  CHECK(mentions(error_for(a, "1e20"), "does not fit"));

  subprocess command{command_line({"allreduce", "--repeat", "1000000000", "-o", a, a})};
  REQUIRE(eventually([&] { return command.err_so_far().find("1 rank") != std::string::npos; }));
  ::kill(command.pid(), SIGTERM);
  CHECK(command.wait().status == -SIGTERM);
  CHECK(contents_of(folder.path()) == before);
}

TEST_CASE("allreduce says what is wrong with a folder or its index", "[command]") {
  const temp_folder folder;
  const auto model = scaled_model(std::random_device{}(), 1);
  const auto bad = folder.path() / "bad";
  write_sharded(folder / "good", model, 2);
  const auto outside = folder.path() / "good" / shard_name(0, 2);
  const auto index_to = [](const json& shard) {
    return json{{"weight_map", {{"0", shard}}}}.dump();
  };
  const std::vector<std::array<std::string, 3>> cases{
      {index_name, index_to("../good/" + shard_name(0, 2)), "not a file within"},
      {index_name, index_to(outside.native()), "not a file within"},
      {index_name, index_to(shard_name(0, 2) + '\0'), "not a file within"},
      {index_name, index_to(""), "not a file within"},
      {index_name, index_to("absent"), "No such file"},
      {index_name, index_to(7), "does not map tensors"},
      {index_name, index_to(shard_name(1, 2)), R"(puts tensor "0" in)"},
      {index_name, index_to(shard_name(0, 2)), R"(tensor "1" is missing)"},
      {index_name, "{}", "no weight_map"},
      {index_name, "{", "not valid JSON"},
      {index_name, std::string(100, '['), "nests deeper"},
      {index_name, lfs_pointer, "is a Git LFS pointer"},
      {shard_name(1, 2), lfs_pointer, "is a Git LFS pointer"},
      {shard_name(1, 2), safetensors(model), "is in both"},
      {"other.safetensors.index.json", "{}", "name the one to take"},
  };
  for (const auto& [name, content, cause] : cases) {
    fs::remove_all(bad);
    write_sharded(bad, model, 2);
    write_file(bad / name, content);
    const auto run =
        run_command({"allreduce", "--json", "-o", folder / "out", folder / "good", bad});
    CHECK(run.status == 2);
    CHECK(mentions(error_in(run), cause));
    CHECK(mentions(error_in(run), bad.native()));
  }
  CHECK(count_entries(folder.path()) == 2);
}

TEST_CASE("allreduce takes more shards than the soft limit on descriptors", "[command]") {
  const temp_folder folder;
  named_tensors model;
  for (int i = 0; i < 40; ++i)
    model.emplace_back(std::to_string(i), store("I32", {1}, std::vector{i + 1}));
  const auto a = folder / "a";
  write_sharded(a, model, model.size());
  const auto run = run_in_shell(R"(ulimit -Sn 32 && exec "$@")",
                                {"allreduce", "--json", "-o", folder / "out", a});
  REQUIRE(error_in(run).empty());
  CHECK(contents_of(folder / "out") == contents_of(a));
}

TEST_CASE("nothing that is printed reaches the output when streams are closed", "[command]") {
  const std::string streams = GENERATE("<&- >&- 2>&-", ">&- 2>&-", "2>/dev/full");
  const temp_folder folder;
  const auto seed = std::random_device{}();
  write_file(folder / "a", safetensors(scaled_model(seed, 1)));
  write_file(folder / "b", safetensors(scaled_model(seed, 2)));
  CHECK(run_in_shell(R"(exec "$@" )" + streams,
                     {"allreduce", "-o", folder / "a", folder / "a", folder / "b"})
            .status == 0);
  const auto sum = scaled_model(seed, 3);
  CHECK(load_safetensors(folder / "a").tensors ==
        std::map<std::string, stored_tensor>{sum.begin(), sum.end()});
}

TEST_CASE("a limit on the size of files is an error that loses nothing", "[command]") {
  const temp_folder folder;
  std::mt19937_64 random{std::random_device{}()};
  const auto large = store("F32", {mib / 8}, random_data(dtype::f32, mib / 8, random));
  write_sharded(folder / "shards", {{"w", large}}, 1);
  write_sharded(folder / "others", scaled_model(1, 1), 1);
  write_file(folder / "others/tokenizer.json", large.bytes);
  const auto before = contents_of(folder.path());
  for (const auto& in :
       {folder / ("shards/" + shard_name(0, 1)), folder / "shards", folder / "others"}) {
    const auto run =
        run_in_shell(R"(ulimit -f 100 && exec "$@")", {"allreduce", "--json", "-o", in, in, in});
    CHECK(run.status == 1);
    CHECK(mentions(error_in(run), "File too large"));
  }
  CHECK(contents_of(folder.path()) == before);
}

TEST_CASE("a command that can have no thread says so", "[command]") {
  // A thread's stack is then larger than the address space.
  const auto run = run_in_shell(R"(ulimit -s 4000000 && ulimit -v 3000000 && exec "$@")",
                                {"check", "--backend", "host", "--json"});
  CHECK(run.status == 1);
  CHECK(mentions(error_in(run), "ulimit -u"));
}

TEST_CASE("a header takes memory in proportion, and a lack of it is an error", "[command]") {
  const temp_folder folder;
  const auto error_with = [&](int mebibytes) {
    return error_in(run_in_shell("ulimit -d " + std::to_string(mebibytes * 1024) + R"(; exec "$@")",
                                 {"allreduce", "--json", "-o", folder / "out", folder / "in"}));
  };
  // As a parsed document, these 9 MB would take over 200.
  std::string header = R"({"w":{"notes":[)";
  for (int i = 0; i < 3'000'000; ++i)
    header += "{},";
  write_file(folder / "in", raw_safetensors(header + "0]}}"));
  CHECK(mentions(error_with(80), "it has no dtype"));

  constexpr std::uint64_t length = 99'000'000;
  write_file(folder / "in", {reinterpret_cast<const char*>(&length), sizeof length});
  fs::resize_file(folder / "in", sizeof length + length);
  CHECK(mentions(error_with(80), "out of memory"));
}

} // namespace
} // namespace regroup::test
