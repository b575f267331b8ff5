#include "runtime/pool/process/spawn.hpp"

#include "runtime/link/layout.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <map>
#include <system_error>

namespace regroup::runtime {
namespace {

void check(int error, const std::string& what) {
  if (error != 0)
    throw std::system_error{error, std::generic_category(), what};
}

struct spawn_options {
  spawn_options() {
    ::posix_spawnattr_init(&attributes);
    ::posix_spawn_file_actions_init(&files);
  }
  spawn_options(const spawn_options&) = delete;
  spawn_options& operator=(const spawn_options&) = delete;
  ~spawn_options() {
    ::posix_spawn_file_actions_destroy(&files);
    ::posix_spawnattr_destroy(&attributes);
  }

  posix_spawnattr_t attributes{};
  posix_spawn_file_actions_t files{};
};

std::vector<char*> as_argv(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (auto& text : strings)
    pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

} // namespace

std::vector<std::string> own_environment() {
  std::vector<std::string> all;
  for (char* const* entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    all.emplace_back(*entry);
  return all;
}

std::vector<std::string> without_repeats(const std::vector<std::string>& entries) {
  std::map<std::string_view, std::string_view> by_name;
  for (const std::string_view entry : entries)
    by_name[entry.substr(0, entry.find('='))] = entry;
  std::vector<std::string> merged;
  merged.reserve(by_name.size());
  for (const auto& [name, entry] : by_name)
    merged.emplace_back(entry);
  return merged;
}

int spawn(const launch_plan& plan, const unique_fd& socket, const unique_fd& output) {
  spawn_options options;
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&options.attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&options.attributes, &signals);
  ::posix_spawnattr_setflags(&options.attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  auto* files = &options.files;
  const std::string what = "posix_spawn " + plan.executable;
  if (plan.folder != nullptr)
    check(::posix_spawn_file_actions_addfchdir_np(files, plan.folder->get()), what);
  // One descriptor may have the number that another is to get, so each is first moved above those.
  std::vector<unique_fd> moved;
  const auto pass = [&](const unique_fd& fd, int as) {
    moved.push_back(unique_fd::open(
        "fcntl", [&] { return ::fcntl(fd.get(), F_DUPFD_CLOEXEC, worker_program_fd + 1); }));
    check(::posix_spawn_file_actions_adddup2(files, moved.back().get(), as), what);
  };
  pass(socket, worker_socket_fd);
  if (plan.program != nullptr)
    pass(*plan.program, worker_program_fd);
  if (output)
    pass(output, STDERR_FILENO);
  check(::posix_spawn_file_actions_addopen(files, STDIN_FILENO, "/dev/null", O_RDONLY, 0), what);
  check(::posix_spawn_file_actions_adddup2(files, STDERR_FILENO, STDOUT_FILENO), what);
  check(::posix_spawn_file_actions_addclosefrom_np(
            files, (plan.program != nullptr ? worker_program_fd : worker_socket_fd) + 1),
        what);

  const auto path = plan.program != nullptr ? "/proc/self/fd/" + std::to_string(worker_program_fd)
                                            : plan.executable;
  std::vector<std::string> arguments{plan.executable};
  arguments.insert(arguments.end(), plan.arguments.begin(), plan.arguments.end());
  auto environment = without_repeats(plan.environment);
  pid_t pid = 0;
  check(::posix_spawn(&pid, path.c_str(), files, &options.attributes, as_argv(arguments).data(),
                      as_argv(environment).data()),
        what);
  return pid;
}

} // namespace regroup::runtime
