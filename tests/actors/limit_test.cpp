// A resource limit is one request's typed error.

#include "tests/support/compute_world.hpp"
#include "tests/support/test_nodes.hpp"

#include <regroup/regroup.hpp>

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

namespace regroup::test {
namespace {

/// A node holds all descriptors below this for good. `poll` refuses to watch more than the limit,
/// which must therefore cover those of a worker and a spare.
constexpr rlim_t no_room_on_node = 12;

/// Lowers a soft limit of this process, or of one of its workers, for as long as it lives.
class scoped_limit {
public:
  scoped_limit(decltype(RLIMIT_AS) which, rlim_t most, int pid = 0) : which_{which}, pid_{pid} {
    ::prlimit(pid, which, nullptr, &before_);
    const rlimit lowered{most, before_.rlim_max};
    REQUIRE(::prlimit(pid, which, &lowered, nullptr) == 0);
  }
  scoped_limit(const scoped_limit&) = delete;
  scoped_limit& operator=(const scoped_limit&) = delete;
  ~scoped_limit() { ::prlimit(pid_, which_, &before_, nullptr); }

private:
  decltype(RLIMIT_AS) which_;
  int pid_;
  rlimit before_{};
};

/// Root is exempt from `ulimit -u`. A stack that cannot be had fails a thread with the same error.
class no_more_threads {
public:
  no_more_threads() {
    pthread_attr_t huge;
    ::pthread_getattr_default_np(&before_);
    ::pthread_attr_init(&huge);
    ::pthread_attr_setstacksize(&huge, std::size_t{1} << 60U);
    ::pthread_setattr_default_np(&huge);
  }
  no_more_threads(const no_more_threads&) = delete;
  no_more_threads& operator=(const no_more_threads&) = delete;
  ~no_more_threads() { ::pthread_setattr_default_np(&before_); }

private:
  pthread_attr_t before_{};
};

rlim_t address_space_of(int pid) {
  return std::stoull(read_file("/proc/" + std::to_string(pid) + "/statm")) *
         static_cast<rlim_t>(::sysconf(_SC_PAGESIZE));
}

void check_refused_for(const failure& why, std::string_view limit) {
  CHECK(why.code == errc::out_of_memory);
  CHECK(mentions(why.cause, limit));
}

/// With no restart to spend, a worker that a limit ends would take its rank down.
config frail_config(int ranks, engine_kind engine = direct) {
  auto settings = test_config(ranks, engine);
  settings.max_restarts = 0;
  return settings;
}

TEST_CASE("with no thread to be had, a lease is refused, and the world logs and ends", "[limits]") {
  const temp_folder folder;
  std::atomic<int> records = 0;
  auto settings = frail_config(1);
  settings.log = [&](const log_record&) { ++records; };
  settings.trace_file = folder / "trace";
  std::optional<test_world> world{settings};
  const auto buffer = world->front().call(allocate{0, dtype::u8, 1});
  {
    const no_more_threads limit;
    check_refused_for(world->refusal(lease{buffer}), "ulimit -u");
  }
  CHECK(world->front().call(lease{buffer}).data() != nullptr);
  const no_more_threads limit;
  const int before = records;
  world.reset();
  CHECK(records > before);
  CHECK(mentions(read_file(folder / "trace"), "lease"));
}

TEST_CASE("with no thread to be had, a world says so at its start", "[limits]") {
  const test_world running{1, direct};
  running->call(await_ready{});
  const no_more_threads limit;
  const client refused{spawn_world(running.system(), test_config(1, direct))};
  const auto why = test_world::failure_in(refused.submit(await_ready{}));
  CHECK(why.code == errc::start_failed);
  CHECK(mentions(why.cause, "ulimit -u"));
}

TEST_CASE("a team that gets no thread fails alone", "[limits]") {
  compute_world world{frail_config(2, communicator_engine())};
  world.check_working();
  world->call(world.named("allow_threads", 1, {std::uint64_t{0}}));
  const auto why = world.refusal(create_team{"pair", {0, 1}});
  CHECK(why.code == errc::communicator_failed);
  CHECK(mentions(why.cause, "ulimit -u"));
  world->call(world.named("allow_threads", 1, {std::uint64_t{1}}));
  world.check_working();
  world->call(await_ready{{.team = "pair"}});
  CHECK(world.casualties().empty());
}

TEST_CASE("a limit on the size of files refuses what is larger, and nothing else", "[limits]") {
  const auto settings = frail_config(1);
  const scoped_limit limit{RLIMIT_FSIZE, 16 * mib};
  compute_world world{settings};
  check_refused_for(world.refusal(allocate_host{0, dtype::u8, 64 * mib}), "ulimit -f");
  check_refused_for(world.refusal(load_module{std::string(32 * mib, 'x')}), "ulimit -f");
  if (on_gpu())
    world->call(compile_module{"__global__ void nothing() {}"});
  else
    check_refused_for(world.refusal(allocate{0, dtype::u8, 64 * mib}), "ulimit -f");
  {
    const scoped_limit smaller{RLIMIT_FSIZE, 100, world.device(0).pid};
    check_refused_for(world.refusal(load_library{program_path("regroup-test-version1.so")}),
                      "ulimit -f");
  }
  world.check_working();
  CHECK(world.casualties().empty());
}

TEST_CASE("a worker that cannot map its peers' memory fails only what it cannot reach",
          "[limits]") {
  if (on_gpu()) {
    skip("CUDA does not run under a limit on address space");
    return;
  }
  test_world world{frail_config(4)};
  const auto large = world.fill(dtype::u32, 16 * mib);
  const auto mapped = address_space_of(world.device(0).pid);
  {
    // The first worker has room for one peer's buffer, and for the scratch of small requests.
    const scoped_limit limit{RLIMIT_AS, mapped + (110 * mib), world.device(0).pid};
    const auto small = large.buffers.slice(5000, 4);
    std::vector<host_data> inputs;
    for (const auto& each : small)
      inputs.push_back(world.read(each));
    world->call(all_reduce{small});
    world.check_reduced(op::sum, inputs, small);
    for (std::size_t rank = 0; rank < 4; ++rank)
      world->call(upload{small[rank], inputs[rank]});
    // What is only lent makes way for the rank's own.
    world->call(allocate{0, dtype::u8, 64 * mib});
  }
  world->call(all_reduce{large.buffers, op::max, world.fill(dtype::u32, 16 * mib).buffers});
  CHECK(world.casualties().empty());
}

TEST_CASE("requests that each fit a worker's address space all succeed, however many are open",
          "[limits]") {
  if (on_gpu()) {
    skip("CUDA does not run under a limit on address space");
    return;
  }
  test_world world{frail_config(2)};
  const auto in = world.fill(dtype::u32, 32 * mib);
  const auto out = world.fill(dtype::u32, 32 * mib);
  const int pid = world.device(0).pid;
  const scoped_limit limit{RLIMIT_AS, address_space_of(pid) + (32 * mib), pid};
  std::vector<pending<done>> replies;
  for (std::size_t first = 0; first < 32 * mib; first += mib)
    replies.push_back(world->submit(
        all_reduce{in.buffers.slice(first, mib), op::sum, out.buffers.slice(first, mib)}));
  CHECK(std::ranges::all_of(replies,
                            [](const auto& reply) { return static_cast<bool>(reply.get()); }));
  world.check_reduced(op::sum, in.data, out.buffers);
}

TEST_CASE("a collective whose memory cannot be mapped is refused, and changes nothing",
          "[limits]") {
  if (on_gpu()) {
    skip("CUDA does not run under a limit on address space");
    return;
  }
  test_world world{frail_config(4)};
  const auto in = world.fill(dtype::u32, 4 * mib);
  world->call(allocate{0, dtype::u8, 64 * mib}); // which leaves room for the scratch
  {
    const int pid = world.device(0).pid;
    const bool descriptors = GENERATE(false, true);
    const scoped_limit limit{descriptors ? RLIMIT_NOFILE : RLIMIT_AS,
                             descriptors ? 3 : address_space_of(pid) + mib, pid};
    const auto why = world.refusal(all_reduce{in.buffers});
    check_refused_for(why, descriptors ? "descriptors" : "ulimit -v");
    CHECK(why.effect == effect::rolled_back);
    world.check_unchanged(in);
  }
  // Descriptors that were missing are sent again when a request has lacked them.
  CHECK(eventually([&] { return static_cast<bool>(world->submit(all_reduce{in.buffers}).get()); }));
  world.check_reduced(op::sum, in.data, in.buffers);
  CHECK(world.casualties().empty());
}

TEST_CASE("a lease that the service cannot map is refused", "[limits]") {
  if (on_gpu()) {
    skip("CUDA does not run under a limit on address space");
    return;
  }
  const test_world world{frail_config(1)};
  world->call(lease{world->call(allocate{0, dtype::u8, 1})});
  const auto large = world->call(allocate{0, dtype::u8, 512 * mib});
  {
    const scoped_limit limit{RLIMIT_AS, address_space_of(::getpid()) + (256 * mib)};
    check_refused_for(world.refusal(lease{large}), "ulimit -v");
  }
  CHECK(world->call(lease{large}).data() != nullptr);
}

TEST_CASE("a worker that cannot start at a limit spends no budget, and starts once it can",
          "[limits]") {
  auto settings = frail_config(1);
  settings.spares = 0;
  // CUDA's own thread, which an earlier test may have started, needs a limit above what it polls.
  constexpr int most = 64;
  std::vector<std::ifstream> below_limit;
  while (std::ssize(below_limit) < most)
    below_limit.emplace_back("/dev/null");
  test_world world{settings};
  const auto in = world.fill(dtype::u32, 1000);
  std::optional<scoped_limit> limit{std::in_place, RLIMIT_NOFILE, most};
  const auto rebuilt = world.ask_device(0, rebuild_context{});
  const bool tried = eventually(
      [&] { return std::ranges::count(world.casualties(), "rank 0 resource_limit") >= 3; });
  limit.reset();
  CHECK(tried);
  CHECK(mentions(world.device(0).last_fault, "ulimit -n"));
  CHECK(rebuilt.get());
  world.check_unchanged(in);
}

TEST_CASE("a thread that has no descriptors for its link spends no budget", "[limits]") {
  auto settings = thread_config(1, direct);
  settings.max_restarts = 0;
  test_world world{settings};
  const auto in = world.fill(dtype::u32, 1000);
  const auto has_struck = [&] {
    return std::ranges::any_of(world.events(event_kind::fault), [](const event& each) {
      return each.cause.find("for its link") != std::string::npos;
    });
  };
  // The worker's own descriptors are the last to be opened, so some room is just too little. A
  // sweep can step over that, since the count includes those of a worker that is still ending.
  for (rlim_t turn = 0; turn < 24 || (turn < 240 && !has_struck()); ++turn) {
    const auto room = turn % 24;
    CAPTURE(room);
    const auto generation = world.device(0).generation;
    const auto faults = world.casualties().size();
    std::optional<scoped_limit> limit{std::in_place, RLIMIT_NOFILE,
                                      count_entries("/proc/self/fd") + room - 16};
    const auto rebuilt = world.ask_device(0, rebuild_context{});
    const bool tried =
        eventually([&] { return rebuilt.ready() || world.casualties().size() > faults + 2; });
    limit.reset();
    REQUIRE(tried);
    REQUIRE(rebuilt.get());
    CHECK(world.device(0).generation > generation);
  }
  CHECK(has_struck());
  world.check_unchanged(in);
}

TEST_CASE("a world that would run out of descriptors is refused at its start", "[limits]") {
  const auto settings = test_config(128, direct);
  const scoped_limit limit{RLIMIT_NOFILE, 1024};
  const test_world world{settings};
  const auto why = world.refusal(await_ready{});
  CHECK(why.code == errc::start_failed);
  CHECK(mentions(why.cause, "128 ranks need 13"));
  CHECK(mentions(why.cause, "the limit is 1024: raise ulimit -n"));
}

TEST_CASE("a node that has no descriptor for a module refuses it, and loses nothing",
          "[limits][nodes]") {
  test_nodes nodes{1};
  auto settings = nodes.settings(1);
  settings.engine = direct;
  test_world world{settings};
  const auto in = world.fill(dtype::u32, 1000);
  world.await_spares();
  const load_library load{program_path("regroup-test-tasks.so")};
  {
    const scoped_limit limit{RLIMIT_NOFILE, no_room_on_node, nodes[0].pid()};
    CHECK(world.refusal(load).code == errc::load_failed);
  }
  world.check_unchanged(in);
  world->call(load);
}

TEST_CASE("a sequence that a node cannot store goes on step by step", "[limits][nodes]") {
  test_nodes nodes{1};
  auto settings = nodes.settings(1);
  settings.engine = direct;
  test_world world{settings};
  const auto data = world->call(allocate{0, dtype::u32, 1});
  const sequence step{{fill{data, value_parameter{0}}}};
  world->call(run_sequence{step, {}, {1U}});
  world.await_spares();
  const scoped_limit limit{RLIMIT_NOFILE, no_room_on_node, nodes[0].pid()};
  CHECK(world.refusal(run_sequence{step, {}, {2U}}).code == errc::out_of_memory);
  world->call(run_sequence{step, {}, {3U}});
  CHECK(world->call(download{data}).as<std::uint32_t>()[0] == 3);
}

TEST_CASE("threads keep no descriptor of the arenas that they are lent", "[limits]") {
  constexpr int ranks = 8;
  test_world world{thread_config(ranks, direct)};
  const auto in = world.fill(dtype::u32, mib);
  const auto before = count_entries("/proc/self/fd");
  world->call(all_reduce{in.buffers});
  CHECK(count_entries("/proc/self/fd") < before + ranks);
}

TEST_CASE("a node is reached again while descriptors and threads are short", "[limits][nodes]") {
  test_nodes nodes{1};
  auto settings = nodes.settings(1);
  settings.engine = direct;
  test_world world{settings};
  world.check_working();
  nodes[0].kill();
  REQUIRE(eventually([&] { return !world.status().nodes[0].connected; }));
  nodes[0].start();
  nodes[0].signal(SIGSTOP); // so that the limits are in place first
  {
    // Another thread takes what descriptors it can, and gives one back now and then.
    const scoped_limit limit{RLIMIT_NOFILE, count_entries("/proc/self/fd") + 40};
    const std::jthread rival{[](const std::stop_token& stop) {
      std::vector<int> taken;
      for (unsigned turn = 0; !stop.stop_requested(); ++turn) {
        for (int fd = 0; (fd = ::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3)) >= 0;)
          taken.push_back(fd);
        for (auto free = turn % 32; free-- != 0 && !taken.empty(); taken.pop_back())
          ::close(taken.back());
        std::this_thread::yield();
      }
      std::ranges::for_each(taken, ::close);
    }};
    const no_more_threads no_threads;
    ::kill(nodes[0].pid(), SIGCONT);
    CHECK(eventually([&] { return world.status().nodes[0].connected; }));
  }
  CHECK(eventually([&] { return world.status().state == world_state::ready; }));
  world.check_working();
}

} // namespace
} // namespace regroup::test
