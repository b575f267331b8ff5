#pragma once

// A worker's side of fault injection. Only a world that admits faults has any of it.

#include "runtime/link/fault_board.hpp"
#include "runtime/worker/cuda/cuda.hpp"
#include "runtime/worker/engine.hpp"
#include "runtime/worker/port.hpp"
#include "runtime/worker/processor.hpp"

#include <memory>

namespace regroup::runtime {

using fault_claim = fault_board::claim;

/// Carries out the faults that strike the worker as a whole, and leaves the others to its callers.
class fault_trigger {
public:
  /// Needs the backend's context.
  explicit fault_trigger(port& link);

  bool armed(point at, std::uint64_t tag, std::optional<fault_kind> kind = {}) const {
    return board().armed({at, link_.setup().rank, tag}, kind);
  }

  /// Passes a point. Returns a fault that the caller must carry out: a hold, or one that makes a
  /// call fail. A stall goes on `stream`.
  std::optional<fault_claim> pass(point at, std::uint64_t tag = 0, std::uint32_t entry = 0,
                                  void* stream = nullptr);

  /// The same in work that has no communicator, whose errors therefore pass it by.
  std::optional<fault_claim> pass_alone(point at, const work_item& head, void* stream = nullptr);

  /// The same where nothing can be put aside, so that a hold stops the whole worker.
  std::optional<fault_kind> pass_blocking(point at, std::uint64_t tag = 0, std::uint32_t entry = 0);

  /// Whether a kernel may be stalling a stream, which work must then not get round.
  bool stalls() const { return std::chrono::steady_clock::now() < stalls_until_; }

private:
  fault_board& board() const { return *reinterpret_cast<fault_board*>(board_.bytes().data()); }
  bool on_gpu() const { return link_.setup().backend == backend_kind::cuda; }
  std::optional<fault_claim> strike(const std::optional<fault_claim>& claimed, void* stream);
  void spare_service(fault_kind what);
  void write_garbage();
  void nap();
  [[noreturn]] void hang();
  void await_release(const fault_claim& held);

  port& link_;
  mapping board_;
  std::unique_ptr<bad_kernels> kernels_;
  time_point stalls_until_{};
};

inline constexpr std::string_view injected_error = "an injected error";

/// These pass the points that lie in each part. `memory` is the backend unwrapped.
std::unique_ptr<backend> with_faults(std::unique_ptr<backend> inner,
                                     std::shared_ptr<fault_trigger> faults);
std::unique_ptr<processor> with_faults(std::unique_ptr<processor> inner,
                                       std::shared_ptr<fault_trigger> faults);
std::unique_ptr<engine> with_faults(std::unique_ptr<engine> inner, backend& memory,
                                    std::shared_ptr<fault_trigger> faults);

} // namespace regroup::runtime
