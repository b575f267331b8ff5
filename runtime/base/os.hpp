#pragma once

// Owners for what the kernel hands out. Failures throw `std::system_error`.

#include <cstddef>
#include <span>
#include <utility>

namespace regroup::runtime {

[[noreturn]] void throw_errno(const char* call);

class unique_fd {
public:
  unique_fd() = default;
  explicit unique_fd(int fd) : fd_{fd} {}
  unique_fd(unique_fd&& other) noexcept : fd_{std::exchange(other.fd_, -1)} {}
  unique_fd& operator=(unique_fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~unique_fd();

  /// Takes the result of `call`, and throws if that failed.
  static unique_fd checked(int fd, const char* call);

  int get() const { return fd_; }
  /// For another owner.
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

private:
  int fd_ = -1;
};

/// Anonymous shared memory, sealed at its size so that no process can truncate another's mapping.
unique_fd create_memory_file(const char* name, std::size_t bytes);

/// A shared, writable mapping of a file.
class mapping {
public:
  mapping(const unique_fd& file, std::size_t bytes);
  mapping(mapping&& other) noexcept : bytes_{std::exchange(other.bytes_, {})} {}
  mapping& operator=(mapping&&) = delete;
  ~mapping();

  std::span<std::byte> bytes() const { return bytes_; }

private:
  std::span<std::byte> bytes_;
};

/// Keeps other processes from locking the file, until its destruction or this one's death.
class file_lock {
public:
  explicit file_lock(const unique_fd& file);
  file_lock(const file_lock&) = delete;
  file_lock& operator=(const file_lock&) = delete;
  ~file_lock();

private:
  const unique_fd& file_;
};

/// Wakes a thread that polls its descriptor, from any thread or process. Rings coalesce.
class doorbell {
public:
  doorbell();
  explicit doorbell(unique_fd fd) : fd_{std::move(fd)} {}

  void ring() const noexcept;
  /// Returns whether it had been rung.
  bool clear() const noexcept;
  const unique_fd& fd() const { return fd_; }

private:
  unique_fd fd_;
};

/// Two connected sockets that keep messages apart, and close on exec.
std::pair<unique_fd, unique_fd> socket_pair();

/// Sends a copy of `fd` without blocking. Returns false if the socket is full or its peer is gone.
bool send_descriptor(const unique_fd& socket, const unique_fd& fd);

/// Returns nothing if none is waiting, or if this process may open no more.
unique_fd receive_descriptor(const unique_fd& socket);

} // namespace regroup::runtime
