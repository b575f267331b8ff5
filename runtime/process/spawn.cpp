#include "runtime/process/spawn.hpp"

#include "runtime/link/layout.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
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

std::string find_worker(const config& settings) {
  if (!settings.worker_path.empty())
    return settings.worker_path;
  if (const char* path = ::secure_getenv("REGROUP_WORKER"); path != nullptr && *path != '\0')
    return path;
  std::error_code ignored;
  const auto beside =
      std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("regroup-worker");
  return beside.is_absolute() && ::access(beside.c_str(), X_OK) == 0 ? beside.string()
                                                                     : REGROUP_BUILT_WORKER;
}

int spawn(const std::string& executable, const std::string& argument,
          const std::vector<std::string>& extra_environment, const unique_fd& socket) {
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
  check(::posix_spawn_file_actions_adddup2(files, socket.get(), worker_socket_fd), what);
  check(::posix_spawn_file_actions_addopen(files, STDIN_FILENO, "/dev/null", O_RDONLY, 0), what);
  // A daemon may have closed standard error, and the number may since have gone to something else.
  if (::fcntl(STDERR_FILENO, F_GETFD) != 0)
    check(::posix_spawn_file_actions_addopen(files, STDERR_FILENO, "/dev/null", O_WRONLY, 0), what);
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
