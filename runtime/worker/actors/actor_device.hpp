#pragma once

#include "runtime/base/os.hpp"

#include <memory>

namespace regroup::runtime {

/// Owns the addresses at which an actor sees one of its buffers. They are not those at which the
/// rest of the worker sees it, so other memory can stand in for it there.
class actor_view {
public:
  virtual ~actor_view() = default;

  virtual std::byte* base() const = 0;
  /// Replaces any throwaway memory with the buffer's own.
  virtual void settle(bool read_only) = 0;
};

/// Is responsible for an actor's way to the rank's memory. Only the Python thread uses it.
class actor_device {
public:
  virtual ~actor_device() = default;

  /// With `throwaway`, the view begins as a copy, and nothing that is written there is kept. A GPU
  /// that is short of room shows the memory itself instead, read-only, if it `is_sealed`.
  virtual std::unique_ptr<actor_view> map(std::shared_ptr<const unique_fd> memory,
                                          std::uint64_t bytes, bool throwaway, bool is_sealed) = 0;

  /// Either side may be in the host's memory, and is not used after the call.
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  virtual void zero(std::byte* memory, std::size_t bytes) = 0;
  /// Waits for all that this process has queued on the device, and throws if that has faulted.
  virtual void synchronize() = 0;
  /// Throws if any of that has faulted so far.
  virtual void check_health() = 0;
};

std::unique_ptr<actor_device> make_host_actor_device();

} // namespace regroup::runtime
