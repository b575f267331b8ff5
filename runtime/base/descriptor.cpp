#include "runtime/base/descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <system_error>

namespace regroup::runtime {

/// The descriptors that a forked child must not keep.
struct unique_fd::list {
  /// A fork holds this lock alone. All that changes the list shares it, and may do so more than
  /// once.
  std::shared_mutex forking;
  std::mutex mutex;
  std::set<int> open;
};

namespace {

int open_placeholder() {
  return ::open("/dev/null", O_PATH | O_CLOEXEC);
}

/// The numbers stay taken, since their owners may still use and close them in the child.
void disown(const std::set<int>& inherited) {
  int placeholder = -1;
  for (const int fd : inherited) {
    if (placeholder < 0) {
      ::close(fd); // so that one can be opened at the limit
      placeholder = open_placeholder();
    }
    ::dup3(placeholder, fd, O_CLOEXEC);
  }
  if (placeholder >= 0 && !inherited.contains(placeholder))
    ::close(placeholder);
}

/// The list is never destroyed, since descriptors may be closed while the process exits.
unique_fd::list& own_list() {
  static auto* const all = [] {
    ::pthread_atfork([] { own_list().forking.lock(); }, [] { own_list().forking.unlock(); },
                     [] {
                       disown(own_list().open);
                       new (&own_list().forking) std::shared_mutex; // its holder is the parent
                     });
    return new unique_fd::list;
  }();
  return *all;
}

} // namespace

void throw_errno(const char* call) {
  throw std::system_error{errno, std::generic_category(), call};
}

void occupy_standard_descriptors() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) >= 0)
      continue;
    if (const int opened = open_placeholder(); opened > STDERR_FILENO)
      ::close(opened); // another thread was quicker
  }
}

fork_barrier::fork_barrier() {
  own_list().forking.lock_shared();
}

fork_barrier::~fork_barrier() {
  own_list().forking.unlock_shared();
}

unique_fd::unique_fd(int fd) : fd_{fd} {
  if (fd < 0)
    return;
  const fork_barrier barrier;
  // The service has closed a stream just now, or a library has opened this one.
  if (const int moved = fd <= STDERR_FILENO ? ::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
      moved >= 0)
    ::close(std::exchange(fd_, moved));
  ::fcntl(fd_, F_SETFD, FD_CLOEXEC);
  listed_in_ = &own_list();
  const std::scoped_lock lock{listed_in_->mutex};
  listed_in_->open.insert(fd_);
}

unique_fd::~unique_fd() {
  if (fd_ < 0)
    return;
  const std::shared_lock barrier{listed_in_->forking};
  ::close(release());
}

int unique_fd::release() {
  if (fd_ >= 0) {
    const std::shared_lock barrier{listed_in_->forking};
    const std::scoped_lock lock{listed_in_->mutex};
    listed_in_->open.erase(fd_);
  }
  return std::exchange(fd_, -1);
}

} // namespace regroup::runtime
