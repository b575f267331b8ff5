#pragma once

// A queue of records in shared memory, for one writer and one reader. Neither side trusts what it
// reads there: each keeps its own position and checks the other's.

#include "runtime/link/protocol.hpp"

#include <atomic>
#include <optional>
#include <stdexcept>

namespace regroup::runtime {

/// Reports that the other process wrote something that no working one would.
class link_corrupt : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Bytes ever written and read, each on a cache line of its own.
struct ring_positions {
  alignas(64) std::atomic<std::uint64_t> written;
  alignas(64) std::atomic<std::uint64_t> read;
};

/// The size of `storage` is a power of two.
struct ring_view {
  ring_positions* positions;
  std::span<std::byte> storage;
};

/// Owns the writer's position in a ring, and adds records there.
class ring_writer {
public:
  explicit ring_writer(ring_view ring) : ring_{ring} {}

  /// Returns room for a record of `bytes`, at most a quarter of the ring, or null while the ring is
  /// too full.
  std::byte* reserve(std::size_t bytes);

  /// Completes the record that was last reserved.
  void commit(std::uint32_t tag);

  /// Shows the reader what has been committed. Each call takes a cache line away from it.
  void publish();
  std::uint64_t unpublished() const { return written_ - published_; }

private:
  ring_view ring_;
  std::uint64_t written_ = 0;
  std::uint64_t published_ = 0;
  std::uint64_t known_read_ = 0;
  std::uint64_t reserved_at_ = 0;
  std::uint32_t reserved_bytes_ = 0;
};

struct ring_record {
  std::uint32_t tag;
  /// The bytes lie inside the ring, where the writer could still change it.
  byte_view bytes;
};

/// Owns the reader's position in a ring, and checks the records that it takes from there.
class ring_reader {
public:
  explicit ring_reader(ring_view ring) : ring_{ring} {}

  /// The oldest record, which stays until `pop`.
  std::optional<ring_record> peek();
  void pop() { read_ = peeked_until_; }

  /// Gives the writer the room of what has been popped.
  void publish() const;

private:
  ring_view ring_;
  std::uint64_t read_ = 0;
  std::uint64_t known_written_ = 0;
  std::uint64_t peeked_until_ = 0;
};

} // namespace regroup::runtime
