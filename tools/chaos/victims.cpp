#include "tools/chaos/victims.hpp"

#include <fmt/core.h>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace regroup::chaos {
namespace {

/// All words of this named buffer are equal, unless it is lost or a lease is writing it.
constexpr const char* page_name = "page";
constexpr std::size_t page_words = 4096;

int start_victim(const std::string& socket, std::uint64_t seed) {
  std::vector<std::string> words{"regroup", "chaos",  "--victim-of",
                                 socket,    "--seed", std::to_string(seed)};
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](auto& each) { return each.data(); });
  // In a group of its own, it gets no Ctrl-C.
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  int pid = 0;
  const int error =
      ::posix_spawn(&pid, "/proc/self/exe", nullptr, &attributes, argv.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  if (error != 0)
    throw std::system_error{error, std::generic_category(), "cannot start a client"};
  return pid;
}

void pause_up_to(std::mt19937_64& random, std::size_t microseconds) {
  std::this_thread::sleep_for(std::chrono::microseconds{below(random, microseconds)});
}

} // namespace

victim_striker::victim_striker(basic_client world, std::string socket, std::size_t strikes,
                               tally& findings, std::uint64_t seed)
    : world_{std::move(world)}, socket_{std::move(socket)}, strikes_{strikes}, findings_{findings},
      random_{seed}, thread_{std::bind_front(&victim_striker::run, this)} {}

void victim_striker::run(const std::stop_token& stop) {
  try {
    while (kills_ + stops_ < strikes_ && !stop.stop_requested()) {
      world_.submit(allocate{0, dtype::u32, page_words, {}, page_name}).get();
      strike_one(stop);
      if (const auto page = world_.submit(find{0, page_name}).get())
        check_page(*page);
    }
  } catch (const std::exception& problem) {
    findings_.found({false, problem.what()});
  }
  world_.submit(drop{0, page_name}).get();
  finished_ = true;
}

void victim_striker::strike_one(const std::stop_token& stop) {
  const int pid = start_victim(socket_, random_());
  const auto is_at_work = [&] {
    const auto now = world_.submit(status{}).get();
    return !now || std::ranges::any_of(now->clients, [&](const client_status& each) {
      return each.pid == pid && each.buffers > 2;
    });
  };
  // Some are struck while they start or connect.
  const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds{2};
  for (const bool waits = below(random_, 8) != 0; waits && !stop.stop_requested() &&
                                                  !is_at_work() &&
                                                  std::chrono::steady_clock::now() < limit;)
    pause_up_to(random_, 4'000);
  pause_up_to(random_, 30'000);
  for (; kills_ + stops_ + 1 < strikes_ && below(random_, 2) == 0; ++stops_) {
    ::kill(pid, SIGSTOP);
    pause_up_to(random_, 30'000);
    if (below(random_, 2) == 0)
      ::kill(pid, SIGCONT);
    pause_up_to(random_, 10'000);
  }
  ::kill(pid, SIGKILL);
  ++kills_;
  if (int ended = 0;
      ::waitpid(pid, &ended, 0) != pid || !WIFSIGNALED(ended) || WTERMSIG(ended) != SIGKILL)
    findings_.found({false, fmt::format("a client has ended by itself, with status {}", ended)});
}

void victim_striker::check_page(const any_buffer& page) {
  const auto read = world_.submit(download{page}).get();
  if (read && std::ranges::min(read->as<word>()) != std::ranges::max(read->as<word>()))
    findings_.found({true, "what a killed client had half written could be read"});
  if (!read && read.error().code == errc::data_lost) {
    ++cut_leases_;
    world_.submit(fill{page, word{0}}).get();
  }
}

void use_shared_memory(const basic_client& world, tally& findings, std::uint64_t seed) {
  std::mt19937_64 random{seed};
  const auto page = world.submit(find{0, page_name}).get();
  const auto own = world.submit(allocate_host{0, dtype::u32, page_words}).get();
  while (findings.read().clean()) {
    const auto mark = static_cast<word>(random());
    const auto mine = own ? own->as<word>() : std::span<word>{};
    std::ranges::fill(mine, mark);
    const auto held = world.submit(lease{page ? *page : any_buffer{}, usage::write}).get();
    // A GPU's memory keeps what it has.
    const auto shared = held && held->device() == host_memory
                            ? std::span{held->as<word>(), page_words}
                            : std::span<word>{};
    std::ranges::fill(shared.first(shared.size() / 2), mark);
    pause_up_to(random, 2'000);
    std::ranges::fill(shared, mark);
    if (std::ranges::count(mine, mark) != std::ssize(mine))
      findings.found({true, "another has written to a client's host buffer"});
  }
}

} // namespace regroup::chaos
