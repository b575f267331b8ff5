#include "tools/bench/baseline.hpp"

#include "tools/code/companion.hpp"

#include <fmt/core.h>

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <system_error>

namespace regroup::bench {
namespace {

std::vector<std::string> command_line(const std::string& loop,
                                      const std::vector<std::size_t>& arguments) {
  std::vector<std::string> words;
  // Over shared memory, with mpirun's own traffic on loopback.
  if (loop == "mpi")
    words = {"mpirun.openmpi",
             "-n",
             "2",
             "--allow-run-as-root",
             "--oversubscribe",
             "--mca",
             "pml",
             "ob1",
             "--mca",
             "btl",
             "self,vader",
             "--mca",
             "oob_tcp_if_include",
             "lo"};
  const bool is_client = loop == "served" || loop == "reattach";
  words.push_back(code::companion(is_client ? "regroup-bench-client" : "regroup-baseline"));
  words.push_back(loop);
  for (const auto number : arguments)
    words.push_back(std::to_string(number));
  return words;
}

/// Returns 0, or why the program could not be started.
int start(std::vector<std::string> words, int socket, int& pid) {
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](auto& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, socket, STDOUT_FILENO);
  const int error = ::posix_spawnp(&pid, argv.front(), &actions, nullptr, argv.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  return error;
}

} // namespace

baseline::baseline(const std::string& loop, const std::vector<std::size_t>& arguments,
                   const std::string& path)
    : loop_{loop} {
  auto words = command_line(loop, arguments);
  if (!path.empty())
    words.push_back(path);
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::system_error{errno, std::generic_category(), "socketpair"};
  socket_.reset(::fdopen(ends[0], "r"));
  int error = start(words, ends[1], pid_);
  if (error == ENOENT && loop == "mpi") {
    words.front() = "mpirun"; // only Debian's name says which MPI it is
    error = start(words, ends[1], pid_);
  }
  ::close(ends[1]);
  if (error == ENOENT && loop == "mpi")
    throw unavailable{"there is no mpirun: install Open MPI"};
  if (error != 0)
    throw std::system_error{error, std::generic_category(), words.front()};
}

baseline::~baseline() {
  ::shutdown(::fileno(socket_.get()), SHUT_WR);
  ::waitpid(pid_, nullptr, 0);
}

times baseline::run(std::size_t count) {
  const auto order = fmt::format("{}\n", count);
  ::send(::fileno(socket_.get()), order.data(), order.size(), MSG_NOSIGNAL);
  std::string line;
  for (int next = 0; (next = std::fgetc(socket_.get())) != EOF;) {
    if (next != '\n') {
      line += static_cast<char>(next);
      continue;
    }
    std::istringstream words{std::exchange(line, {})};
    if (std::string first; words >> first && first == "times")
      return {std::istream_iterator<double>{words}, {}};
  }
  throw std::runtime_error{fmt::format("the {} baseline ended without its times", loop_)};
}

} // namespace regroup::bench
