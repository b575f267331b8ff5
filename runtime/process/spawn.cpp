#include "runtime/process/spawn.hpp"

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

/// The service's environment, with later entries replacing earlier ones of the same name.
std::vector<std::string> merge_environment(const std::vector<std::string>& extra) {
  std::map<std::string_view, std::string_view> by_name;
  const auto add = [&](std::string_view entry) {
    by_name[entry.substr(0, entry.find('='))] = entry;
  };
  for (char* const* entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    add(*entry);
  for (const auto& entry : extra)
    add(entry);
  std::vector<std::string> merged;
  merged.reserve(by_name.size());
  for (const auto& [name, entry] : by_name)
    merged.emplace_back(entry);
  return merged;
}

std::vector<char*> as_argv(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (auto& text : strings)
    pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

} // namespace

int spawn(const std::string& executable, const std::string& argument,
          const std::vector<std::string>& extra_environment, const unique_fd& socket,
          const unique_fd& output) {
  spawn_options options;
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&options.attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&options.attributes, &signals);
  ::posix_spawnattr_setflags(&options.attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  auto* files = &options.files;
  const std::string what = "posix_spawn " + executable;
  // In a daemon that has closed its standard streams, these may have the numbers that they replace.
  const auto above = [&](const unique_fd& fd) {
    return unique_fd::checked(::fcntl(fd.get(), F_DUPFD_CLOEXEC, worker_socket_fd + 1), "fcntl");
  };
  const auto high_socket = above(socket);
  const auto high_output = output ? above(output) : unique_fd{};
  check(::posix_spawn_file_actions_adddup2(files, high_socket.get(), worker_socket_fd), what);
  check(::posix_spawn_file_actions_addopen(files, STDIN_FILENO, "/dev/null", O_RDONLY, 0), what);
  if (output)
    check(::posix_spawn_file_actions_adddup2(files, high_output.get(), STDERR_FILENO), what);
  check(::posix_spawn_file_actions_adddup2(files, STDERR_FILENO, STDOUT_FILENO), what);
  check(::posix_spawn_file_actions_addclosefrom_np(files, worker_socket_fd + 1), what);

  std::vector<std::string> arguments{executable, argument};
  auto environment = merge_environment(extra_environment);
  pid_t pid = 0;
  check(::posix_spawn(&pid, executable.c_str(), files, &options.attributes,
                      as_argv(arguments).data(), as_argv(environment).data()),
        what);
  return pid;
}

} // namespace regroup::runtime
