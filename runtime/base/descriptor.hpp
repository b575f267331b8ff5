#pragma once

// Descriptors that nothing else in the process can reach by accident. None is 0, 1 or 2, where
// whatever the process prints would land in it, and none is inherited by a fork or an exec.

#include <utility>

namespace regroup::runtime {

[[noreturn]] void throw_errno(const char* call);

/// Gives each of 0, 1 and 2 that is closed a placeholder, which can be neither read nor written.
/// Call it before a library opens descriptors on regroup's behalf.
void occupy_standard_descriptors();

/// Owns a lock that holds up any fork of this process, so that no child gets what is just being
/// opened or mapped.
class fork_barrier {
public:
  fork_barrier();
  fork_barrier(const fork_barrier&) = delete;
  fork_barrier& operator=(const fork_barrier&) = delete;
  ~fork_barrier();
};

/// Owns a descriptor. In a forked child its number holds a placeholder.
class unique_fd {
public:
  unique_fd() = default;
  /// The result is empty if `fd` is negative. A descriptor below 3 gets another number.
  explicit unique_fd(int fd);
  unique_fd(unique_fd&& other) noexcept
      : fd_{std::exchange(other.fd_, -1)}, listed_in_{other.listed_in_} {}
  unique_fd& operator=(unique_fd other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(listed_in_, other.listed_in_);
    return *this;
  }
  ~unique_fd();

  /// Takes what `make` opens. The result is empty, with `errno` set, if that fails.
  template <class F>
  static unique_fd try_open(F make) {
    const fork_barrier barrier;
    occupy_standard_descriptors();
    return unique_fd{static_cast<int>(make())};
  }

  /// Takes what `make` opens. If that fails, throws `std::system_error` with the name of the
  /// `call`.
  template <class F>
  static unique_fd open(const char* call, F make) {
    auto opened = try_open(make);
    if (!opened)
      throw_errno(call);
    return opened;
  }

  /// Takes the two descriptors that `make` fills in. Throws unless `make` returns 0.
  template <class F>
  static std::pair<unique_fd, unique_fd> open_pair(const char* call, F make) {
    const fork_barrier barrier;
    occupy_standard_descriptors();
    int ends[2]{}; // NOLINT(modernize-avoid-c-arrays)
    if (make(ends) != 0)
      throw_errno(call);
    return {unique_fd{ends[0]}, unique_fd{ends[1]}};
  }

  int get() const { return fd_; }
  /// Hands the descriptor to another owner.
  int release();
  explicit operator bool() const { return fd_ >= 0; }

  struct list;

private:
  int fd_ = -1;
  /// Each of regroup's libraries has a list of its own, and a descriptor may pass between them.
  list* listed_in_ = nullptr;
};

/// Keeps a descriptor that a library closes from being inherited by a fork. It must be destroyed
/// before the library does so.
class lent_fd {
public:
  explicit lent_fd(unique_fd fd) : fd_{std::move(fd)} {}
  lent_fd(const lent_fd&) = delete;
  lent_fd& operator=(const lent_fd&) = delete;
  ~lent_fd() { fd_.release(); }

  int get() const { return fd_.get(); }

private:
  unique_fd fd_;
};

} // namespace regroup::runtime
