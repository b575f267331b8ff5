// Files change under a running service.

#include "tests/support/compute_world.hpp"
#include "tests/support/test_nodes.hpp"

#include <csignal>
#include <filesystem>

namespace regroup::test {
namespace {

namespace fs = std::filesystem;
using texts = std::vector<std::string>;

enum class upgrade : std::uint8_t { renamed_over, overwritten };

void install(const std::string& program, const std::string& path, upgrade how) {
  fs::create_directories(fs::path{path}.parent_path());
  const auto draft = how == upgrade::renamed_over ? path + ".new" : path;
  fs::copy_file(program_path(program), draft, fs::copy_options::overwrite_existing);
  fs::rename(draft, path);
}

/// A build folder has the helper beside the library, and a bundle in `../lib`.
std::string install_first_version(const temp_folder& folder) {
  for (const char* place : {"bin/regroup-test-helper.so", "lib/regroup-test-helper.so"})
    install("regroup-test-helper.so", folder / place, upgrade::renamed_over);
  install("regroup-test-version1.so", folder / "bin/tasks.so", upgrade::renamed_over);
  return folder / "bin/tasks.so";
}

/// The third worker is one that was started after the call.
void kill_three_workers(test_world& world, rank_id rank) {
  for (int i = 0; i < 3; ++i) {
    const auto generation = world.device(rank).generation;
    world.signal(rank, SIGKILL);
    REQUIRE(eventually([&] { return world.device(rank).generation > generation; }));
  }
}

TEST_CASE("a handle keeps the code that it loaded, in every later worker", "[upgrade]") {
  const temp_folder folder;
  const auto path = install_first_version(folder);
  const bool on_nodes = GENERATE(false, true);
  test_nodes nodes{on_nodes ? 1 : 0, {folder.path()}};
  auto settings = on_nodes ? nodes.settings(2) : test_config(2);
  settings.engine = direct;
  test_world world{settings};
  const auto versions = [&](const task_library& library) {
    return world->call(task{library["version"], each_rank}).returned;
  };
  const auto first = world->call(load_library{path});
  install("regroup-test-version2.so", path, GENERATE(upgrade::renamed_over, upgrade::overwritten));
  const auto second = world->call(load_library{path});
  CHECK(versions(first) == texts{"101", "101"});
  CHECK(versions(second) == texts{"102", "102"});

  fs::remove(path);
  kill_three_workers(world, 1);
  CHECK(versions(second) == texts{"102", "102"});
  CHECK(versions(first) == texts{"101", "101"});
  CHECK(world->call(task{first["own_file"], 1}).returned == texts{path});
}

TEST_CASE("a library that is loaded again after its last handle is the new build", "[upgrade]") {
  const temp_folder folder;
  const auto path = install_first_version(folder);
  const test_world world{isolated_config(2, EACH_ISOLATION)};
  const auto versions = [&] {
    return world->call(task{world->call(load_library{path})["version"], each_rank}).returned;
  };
  CHECK(versions() == texts{"101", "101"});
  install("regroup-test-version2.so", path, upgrade::overwritten);
  CHECK(versions() == texts{"102", "102"});
}

TEST_CASE("a task opens a library beside its own through $ORIGIN", "[upgrade]") {
  const temp_folder folder;
  const auto path = install_first_version(folder);
  const test_world world{isolated_config(2, EACH_ISOLATION)};
  std::optional first{world->call(load_library{path})};
  const auto second = world->call(load_library{path});
  const auto open_plugin = [&] {
    return world->call(task{second["open_plugin"], each_rank}).returned;
  };
  CHECK(open_plugin() == texts{"missing", "missing"});
  install("regroup-test-helper.so", folder / "bin/plugin.so", upgrade::renamed_over);
  first.reset();
  CHECK(open_plugin() == texts{"found", "found"});
}

TEST_CASE("two libraries share the inline variables of one that both link", "[upgrade]") {
#ifdef __clang__
  skip("only GCC makes inline variables unique in a process");
#else
  const temp_folder folder;
  install_first_version(folder);
  const test_world world{1, direct};
  std::vector<task_library> libraries;
  for (const char* name : {"bin/one.so", "bin/another.so"}) {
    install("regroup-test-version1.so", folder / name, upgrade::renamed_over);
    libraries.push_back(world->call(load_library{folder / name}));
    CHECK(world->call(task{libraries.back()["count"], 0}).returned ==
          texts{std::to_string(libraries.size())});
  }
#endif
}

TEST_CASE("a library that is half written is refused, and costs no worker", "[upgrade]") {
  const temp_folder folder;
  const auto path = install_first_version(folder);
  fs::resize_file(path, fs::file_size(path) * GENERATE(0U, 1U, 7U) / 8);
  const test_world world{1, direct};
  CHECK(world.refusal(load_library{path}).code == errc::load_failed);
  CHECK(world.device(0).generation == 1);
}

TEST_CASE("a world goes on with the release that it started with", "[upgrade]") {
  const temp_folder folder;
  // A bundle's worker finds its libraries by a relative path.
  const auto installed = fs::path{find_worker()}.parent_path();
  auto settings = isolated_config(2, isolation_kind::process);
  settings.worker_path = folder / "regroup-worker";
  settings.worker_environment = {"LD_LIBRARY_PATH=" + installed.parent_path().string() + ':' +
                                 (::secure_getenv("LD_LIBRARY_PATH") != nullptr
                                      ? ::secure_getenv("LD_LIBRARY_PATH")
                                      : "/usr/lib")};
  for (const std::string suffix : {"", ".so"})
    install("regroup-worker" + suffix, settings.worker_path + suffix, upgrade::renamed_over);
  test_world world{settings};
  const auto in = world.fill(dtype::u32, 1000);
  const bool replaced = GENERATE(false, true);
  for (const std::string suffix : {"", ".so"}) {
    fs::remove(settings.worker_path + suffix);
    if (replaced)
      install("regroup-test-old-worker" + suffix, settings.worker_path + suffix,
              upgrade::renamed_over);
  }
  kill_three_workers(world, 0);
  world.check_unchanged(in);
  CHECK(world.casualties() == texts(3, "rank 0 died"));
  CHECK(read_file("/proc/" + std::to_string(world.device(0).pid) + "/comm") == "regroup-worker\n");
  // On a GPU this is when the library beside the worker is first needed.
  CHECK(world->call(lease{in.buffers[0], usage::read}).data() != nullptr);
}

TEST_CASE("a spare counts once its libraries are set up, and a client can wait for that",
          "[upgrade][spares]") {
  const temp_folder folder;
  const bool on_nodes = GENERATE(false, true);
  const scoped_variable log{"TEST_TASKS_LOG", folder / "log"};
  const scoped_variable gate{"TEST_TASKS_GATE", folder / "gate"};
  test_nodes nodes{on_nodes ? 1 : 0};
  auto settings = on_nodes ? nodes.settings(1) : test_config(1);
  settings.engine = direct;
  compute_world world{settings};
  const auto counts = [&] {
    return std::pair{world.device(0).spares, world.ask_device(0, status{}).get()->spares};
  };
  world->call(await_ready{.spares = true});
  CHECK(counts() == std::pair{1, 1});
  CHECK(read_file(folder / "log") == "up 0\nup 0\n");

  write_file(folder / "gate", "");
  world.ask_device(0, rebuild_context{}).get().value();
  CHECK(world->call(world.named("count")).returned == texts{"1"});
  REQUIRE(eventually([&] { return read_file(folder / "log").ends_with("at the gate\n"); }));
  CHECK(counts() == std::pair{0, 0});
  const auto late = world.refusal(await_ready{{.timeout = 50ms}, true});
  CHECK(late.code == errc::deadline_exceeded);
  CHECK(mentions(late.cause, "spares"));

  const auto patient = world->submit(await_ready{.spares = true});
  fs::remove(folder / "gate");
  CHECK(patient.get());
  CHECK(counts() == std::pair{1, 1});
}

} // namespace
} // namespace regroup::test
