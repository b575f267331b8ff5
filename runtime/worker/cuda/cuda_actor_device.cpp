#include "runtime/worker/cuda/cuda.hpp"
#include "runtime/worker/cuda/cuda_memory.hpp"
#include "runtime/worker/cuda/stream.hpp"

namespace regroup::runtime {
namespace {

/// Owns a buffer's addresses on the GPU, and any throwaway memory that stands there.
class cuda_view final : public actor_view {
public:
  cuda_view(int device, shared_fd memory, std::uint64_t bytes)
      : device_{device}, memory_{std::move(memory)}, bytes_{bytes},
        mapped_{map_gpu_memory(device, *memory_, bytes)} {}

  std::byte* base() const override { return mapped_->base(); }

  void replace_with_copy() {
    const auto copy = create_gpu_memory(device_, bytes_);
    const auto filled = map_gpu_memory(device_, copy, bytes_);
    REGROUP_CU(cuMemcpy, device_pointer(filled->base()), device_pointer(base()), bytes_);
    REGROUP_CU(cuStreamSynchronize, nullptr);
    mapped_->map(copy);
    is_copy_ = true;
  }

  void settle(bool read_only) override {
    if (std::exchange(is_copy_, false))
      mapped_->map(*memory_);
    if (read_only)
      mapped_->make_read_only();
  }

private:
  int device_;
  shared_fd memory_;
  std::uint64_t bytes_;
  std::unique_ptr<gpu_arena> mapped_;
  bool is_copy_ = false;
};

class cuda_actor_device final : public actor_device {
public:
  explicit cuda_actor_device(int device) : device_{device} {}

  std::unique_ptr<actor_view> map(shared_fd memory, std::uint64_t bytes, bool throwaway,
                                  bool is_sealed) override {
    auto view = std::make_unique<cuda_view>(device_, std::move(memory), bytes);
    if (!throwaway)
      return view;
    // Copies of large weights, one in each spare, would take what the rank's worker needs
    // meanwhile.
    device_memory now;
    REGROUP_CU(cuMemGetInfo, &now.free, &now.total);
    if (is_sealed && bytes > now.free / 8)
      view->settle(true);
    else
      view->replace_with_copy();
    return view;
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    REGROUP_CU(cuMemcpy, device_pointer(to), device_pointer(from), bytes);
  }

  void zero(std::byte* memory, std::size_t bytes) override {
    REGROUP_CU(cuMemsetD8Async, device_pointer(memory), 0, bytes, nullptr);
    REGROUP_CU(cuStreamSynchronize, nullptr);
  }

  void synchronize() override { check(driver().cuCtxSynchronize(), "cuCtxSynchronize"); }

  void check_health() override {
    if (const auto state = driver().cuStreamQuery(nullptr); state != CUDA_ERROR_NOT_READY)
      check(state, "cuStreamQuery");
  }

private:
  int device_;
};

} // namespace

std::unique_ptr<actor_device> make_cuda_actor_device(int device) {
  return std::make_unique<cuda_actor_device>(device);
}

} // namespace regroup::runtime
