#include "tests/support/system.hpp"

#include <fmt/core.h>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <system_error>
#include <thread>
#include <utility>

namespace regroup::test {

namespace fs = std::filesystem;

bool eventually(const std::function<bool()>& holds, std::chrono::seconds limit) {
  using namespace std::chrono_literals;
  const auto give_up = std::chrono::steady_clock::now() + limit;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > give_up)
      return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

temp_folder::temp_folder() {
  std::string pattern = fs::temp_directory_path() / "regroup-test-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr)
    throw std::system_error{errno, std::generic_category(), "mkdtemp"};
  path_ = pattern;
}

temp_folder::~temp_folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

// NOLINTBEGIN(concurrency-mt-unsafe): a world reads the environment only at its start
scoped_variable::scoped_variable(const char* name, const std::string& value) : name_{name} {
  if (const char* before = ::getenv(name))
    before_ = before;
  ::setenv(name, value.c_str(), 1);
}

scoped_variable::~scoped_variable() {
  before_ ? ::setenv(name_, before_->c_str(), 1) : ::unsetenv(name_);
}
// NOLINTEND(concurrency-mt-unsafe)

std::string read_file(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream{path, std::ios::binary}.rdbuf();
  return content.str();
}

void write_file(const fs::path& path, std::string_view content) {
  fs::create_directories(path.parent_path());
  std::ofstream{path, std::ios::binary} << content;
}

std::size_t count_entries(const fs::path& folder) {
  return static_cast<std::size_t>(std::distance(fs::directory_iterator{folder}, {}));
}

std::map<int, std::string> descriptors_of(int pid) {
  std::map<int, std::string> all;
  std::error_code closed;
  for (const auto& each : fs::directory_iterator{fmt::format("/proc/{}/fd", pid)})
    all[std::stoi(each.path().filename())] = fs::read_symlink(each.path(), closed);
  return all;
}

namespace {

/// The fields of /proc/PID/stat that follow the command's name.
std::istringstream stat_fields(const std::string& pid) {
  const auto stat = read_file(fmt::format("/proc/{}/stat", pid));
  const auto name_end = stat.rfind(')');
  return std::istringstream{name_end == std::string::npos ? "" : stat.substr(name_end + 1)};
}

} // namespace

std::vector<int> children_of(int pid) {
  std::vector<int> children;
  for (const auto& entry : fs::directory_iterator{"/proc"}) {
    const auto name = entry.path().filename().string();
    char state = 0;
    int parent = 0;
    if (name.find_first_not_of("0123456789") == std::string::npos &&
        stat_fields(name) >> state >> parent && parent == pid)
      children.push_back(std::stoi(name));
  }
  return children;
}

char process_state(int pid) {
  char state = 0;
  stat_fields(std::to_string(pid)) >> state;
  return state;
}

std::string program_path(const std::string& name) {
  const auto here = fs::read_symlink("/proc/self/exe").parent_path();
  for (const char* folder : {".", "../tools", "../examples", "../lib/regroup"}) {
    if (const auto path = here / folder / name; fs::is_regular_file(path))
      return path.lexically_normal();
  }
  throw std::runtime_error{name + " has not been built"};
}

subprocess::subprocess(std::vector<std::string> arguments, std::vector<std::string> environment) {
  environment.insert(environment.begin(), "env");
  arguments.insert(arguments.begin(), environment.begin(), environment.end());
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (auto& word : arguments)
    argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  for (const auto& [fd, name] : {std::pair{STDOUT_FILENO, "out"}, {STDERR_FILENO, "err"}})
    ::posix_spawn_file_actions_addopen(&files, fd, (output_ / name).c_str(), O_WRONLY | O_CREAT,
                                       0600);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t all;
  ::sigfillset(&all);
  ::posix_spawnattr_setsigdefault(&attributes, &all);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
  const int error = ::posix_spawnp(&pid_, "env", &files, &attributes, argv.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (error != 0)
    throw std::system_error{error, std::generic_category(), "posix_spawn"};
}

subprocess::~subprocess() {
  if (pid_ != 0) {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }
}

subprocess::outcome subprocess::wait() {
  int status = 0;
  // `regroup check` takes minutes on a GPU that others use too.
  if (!eventually([&] { return ::waitpid(pid_, &status, WNOHANG) == pid_; },
                  std::chrono::minutes{5}))
    throw std::runtime_error{"the program did not end: " + err_so_far()};
  pid_ = 0;
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), read_file(output_ / "out"),
          err_so_far()};
}

} // namespace regroup::test
