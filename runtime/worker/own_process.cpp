#include "runtime/worker/own_process.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <tuple>

namespace regroup::runtime {
namespace {

/// When a process ends, the first of two connected sockets to be closed makes the kernel signal the
/// other's owner. That needs no help from a process that has been killed, nor from its service.
void take_group_along() {
  static const auto* const ends = new auto{socket_pair()};
  for (const int end : {ends->first.get(), ends->second.get()}) {
    ::fcntl(end, F_SETOWN, -::getpid());
    ::fcntl(end, F_SETSIG, SIGKILL);
    ::fcntl(end, F_SETFL, O_ASYNC);
  }
}

/// A mapping keeps the driver's file open as a descriptor does. Zeros take its place.
void let_go_of_gpu() {
  std::ifstream maps{"/proc/self/maps"};
  maps.imbue(std::locale::classic());
  for (std::string rest; maps >> std::hex;) {
    void* begin = nullptr;
    void* end = nullptr;
    char dash = 0;
    if (std::getline(maps >> begin >> dash >> end, rest) &&
        rest.find(" /dev/nvidia") != std::string::npos) {
      const auto bytes =
          static_cast<std::size_t>(static_cast<char*>(end) - static_cast<char*>(begin));
      std::ignore = ::mmap(begin, bytes, PROT_READ | PROT_WRITE,
                           MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    }
  }
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd", ignored}) {
    if (read_symlink(entry.path(), ignored).native().starts_with("/dev/nvidia"))
      ::close(std::stoi(entry.path().filename()));
  }
}

} // namespace

/// Linux closes a dead process's descriptors from the highest down, and those of the GPU's driver
/// take some 60 ms. The service hears of the death before that only if this one is above them.
unique_fd inherited_socket(int fd) {
  constexpr long usual_limit = 1024;
  unique_fd socket{fd};
  const auto last = std::min(::sysconf(_SC_OPEN_MAX), usual_limit) - 1;
  unique_fd moved{::fcntl(socket.get(), F_DUPFD_CLOEXEC, last)};
  return std::move(moved ? moved : socket);
}

void tie_to_parent(int parent) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent)
    throw std::runtime_error{"its parent is not the service"};
  ::prctl(PR_SET_NAME, "regroup-worker"); // it may have been started from a descriptor
  take_group_along();
}

void prepare_for_limits() {
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  // Engines write to sockets whose peers die. A worker's thread has these signals blocked.
  for (const int number : {SIGPIPE, SIGXFSZ})
    static_cast<void>(std::signal(number, SIG_IGN));
}

void keep_gpu_from_forks() {
  ::pthread_atfork(nullptr, nullptr, let_go_of_gpu);
}

} // namespace regroup::runtime
