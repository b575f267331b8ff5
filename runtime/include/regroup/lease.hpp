#pragma once

// Memory that the service and a world share, with no copy. GPUs are used in their primary context,
// which is the one that the CUDA runtime and PyTorch use.

#include <regroup/argument.hpp>
#include <regroup/options.hpp>

#include <functional>
#include <memory>
#include <optional>

#pragma GCC visibility push(default)
namespace regroup {

/// As a device number, this means the machine's ordinary memory.
inline constexpr int host_memory = -1;

/// Owns a lease, under which the service may touch a buffer. Copies are the same lease, and may go
/// to any thread. When the last is destroyed the lease ends, behind the work on the legacy default
/// stream.
class leased_buffer {
public:
  struct state;

  leased_buffer() = default;

  /// Handles come from `lease`.
  explicit leased_buffer(std::shared_ptr<state> shared) : state_{std::move(shared)} {}

  const any_buffer& buffer() const;

  /// The buffer's address, which is the same in each lease of it until its GPU is lost. It stays
  /// mapped while this or a copy lives, through rebuilds and even if the world has ended.
  void* data() const;

  /// Throws `std::invalid_argument` if `T` is the wrong type.
  template <element T>
  T* as() const {
    detail::require_type(buffer().type(), dtype_of<T>);
    return static_cast<T*>(data());
  }

  /// The GPU that `data` points into, or `host_memory`.
  int device() const;

  /// Returns at once, and the lease ends when the work that is now on this `cudaStream_t` has
  /// finished. If that work fails, what the lease could write is lost. Only the first call counts.
  void end(void* stream = nullptr) const;

private:
  std::shared_ptr<state> state_;
};

/// Maps a buffer into the service. Answered once earlier requests that conflict with `usage` are
/// over, and later ones that do wait until the lease ends. On a GPU this loads CUDA.
struct lease {
  using reply = leased_buffer;

  any_buffer buffer;
  regroup::usage usage = regroup::usage::update;
  regroup::options options{};
};

/// Owns memory that the service lends to one `borrow`. Copies are the same loan.
class loan {
public:
  loan() = default;

  /// `release` runs exactly once, when no worker can touch the memory: after the last handle of the
  /// buffer and the last request on it, or if the loan is refused or never used. While the world
  /// runs, that is on a thread of its own which is no actor's, unless the system has refused that
  /// thread. It must not throw.
  loan(void* address, std::function<void()> release);

  /// Hands the memory to the world, and returns null the second time. The result runs `release`
  /// when it is destroyed.
  std::shared_ptr<void> take() const;

private:
  struct state;

  std::shared_ptr<state> state_;
};

/// Makes a buffer of the service's own memory, under `isolation_kind::thread`. From then on the
/// service touches it only under a lease, until it is released.
struct borrow {
  using reply = any_buffer;

  rank_id rank = 0;
  loan memory{};
  dtype type = dtype::f32;
  std::size_t count = 0;
  /// A `cudaEvent_t` that has been recorded. The reply does not wait for it, but requests on the
  /// buffer do. Leave it as it is until one of those has succeeded, or the memory is released.
  void* ready = nullptr;
  /// A GPU or `host_memory`. If given, the loan is refused unless the rank's memory is there.
  std::optional<int> device{};
  regroup::options options{};
};

} // namespace regroup
#pragma GCC visibility pop
