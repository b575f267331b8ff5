#pragma once

#include "kernels/gpu_ring.hpp"
#include "runtime/worker/cuda/own_module.hpp"
#include "runtime/worker/cuda/stream.hpp"
#include "runtime/worker/interpreter.hpp"

namespace regroup::runtime {

/// Owns the kernel that serves small work with no launch, and its ring. The kernel is started when
/// there are orders, runs them one after another, and leaves by itself.
class resident_kernel final : public workbench {
public:
  resident_kernel();

  /// Returns whether one block does that much work sooner than a launch would.
  static bool fits(std::uint64_t elements) {
    return elements <= 4 * std::uint64_t{kernels::resident_threads};
  }
  static bool fits(const kernels::segment& work);

  /// Notes a request that fits, and returns whether to give it here. That is so if it closely
  /// follows another, and few are open: many are served sooner by one launch.
  bool invites();

  /// The ring has room for this many orders after an invitation.
  static constexpr std::size_t most_orders = 4;

  void run(const kernels::segment& work) override { post(order_for(work)); }
  /// Runs the work's commit too, if that fits the order. `own` is the gate at its `device_view`.
  void run(const kernels::segment& work, std::byte* own, std::uint64_t closing);
  void run(const kernels::conversion& work) override;
  /// One side is pinned host memory, at its `device_view`.
  void transfer(std::byte* to, const std::byte* from, std::size_t bytes) override;
  std::shared_ptr<std::byte> borrow_staging() override;
  void keep_order() override {}

  /// The mark of the last order.
  stream::mark_id mark() const { return static_cast<stream::mark_id>(posted_); }
  /// Throws if the context has faulted. Orders are served only while this is being asked.
  bool passed(stream::mark_id which);
  void finish();

private:
  static kernels::order order_for(const kernels::segment& work);
  void post(const kernels::order& next);
  void keep_running();

  own_module module_;
  CUfunction kernel_ = module_["regroup_reside"];
  pinned_ptr<kernels::order_ring> ring_ = make_pinned<kernels::order_ring>();
  /// It is destroyed first, which waits until the kernel has left.
  stream stream_{priority::high};
  std::uint64_t posted_ = 0;
  time_point last_request_{};
};

/// Returns the address at which kernels reach host memory, or null if that is not pinned.
std::byte* device_view(const std::byte* host);

} // namespace regroup::runtime
