#pragma once

// Owners for what the kernel hands out. Failures throw `std::system_error`.

#include "runtime/base/descriptor.hpp"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

namespace regroup::runtime {

/// The bytes are not initialised, so that their pages are touched only as the data arrives. Returns
/// null if there is no room.
std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes);

/// Anonymous shared memory, sealed at its size so that no process can truncate another's mapping.
unique_fd create_memory_file(const char* name, std::size_t bytes);

/// Creates an empty memory file, which any of its holders can lengthen and seal.
unique_fd create_open_memory_file(const char* name);

/// Lengthens a memory file, or throws.
void resize_file(const unique_fd& file, std::size_t bytes);

std::size_t length_of(const unique_fd& file);

/// A path to the descriptor that this process has not used before. The dynamic loader takes a name
/// that it knows for the library that had it, without looking at the file.
std::string fresh_path_to(const unique_fd& file);

/// Owns a shared, writable mapping of a file. A forked child does not have it.
class mapping {
public:
  /// `offset` is a whole number of pages. The mapping is at `address` if that is not 0, and free.
  mapping(const unique_fd& file, std::size_t bytes, std::size_t offset = 0,
          std::uintptr_t address = 0);
  mapping(mapping&& other) noexcept
      : bytes_{std::exchange(other.bytes_, {})}, process_{other.process_} {}
  mapping& operator=(mapping&&) = delete;
  ~mapping();

  std::span<std::byte> bytes() const { return bytes_; }
  void make_read_only() const;

private:
  std::span<std::byte> bytes_;
  int process_;
};

/// Owns a lock on a file. Other threads and processes cannot take it until this object is destroyed
/// or this process dies.
class file_lock {
public:
  explicit file_lock(const unique_fd& file);

private:
  unique_fd own_;
};

/// Owns a descriptor by which any thread or process wakes the thread that polls it. Rings coalesce.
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
