#include "runtime/cuda/cuda_backend.hpp"

#include "runtime/cuda/stream.hpp"

#include <deque>

namespace regroup::runtime {
namespace {

/// A reference to physical memory. A mapping or a descriptor holds one of its own.
struct memory_handle {
  memory_handle() = default;
  memory_handle(const memory_handle&) = delete;
  memory_handle& operator=(const memory_handle&) = delete;
  ~memory_handle() {
    if (value != 0)
      driver().cuMemRelease(value);
  }

  CUmemGenericAllocationHandle value = 0;
};

class cuda_arena final : public arena {
public:
  explicit cuda_arena(std::uint64_t bytes) : bytes_{bytes} {
    REGROUP_CU(cuMemAddressReserve, &base_, bytes, 0, 0, 0);
  }
  cuda_arena(const cuda_arena&) = delete;
  cuda_arena& operator=(const cuda_arena&) = delete;
  ~cuda_arena() override {
    if (mapped_)
      driver().cuMemUnmap(base_, bytes_);
    driver().cuMemAddressFree(base_, bytes_);
  }

  void map(const memory_handle& memory, CUmemLocation device) {
    REGROUP_CU(cuMemMap, base_, bytes_, 0, memory.value, 0);
    mapped_ = true;
    const CUmemAccessDesc access{device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    REGROUP_CU(cuMemSetAccess, base_, bytes_, &access, 1);
  }

  std::byte* base() const override {
    return reinterpret_cast<std::byte*>(base_); // NOLINT(performance-no-int-to-ptr)
  }

private:
  CUdeviceptr base_ = 0;
  std::uint64_t bytes_;
  bool mapped_ = false;
};

class cuda_backend final : public backend {
public:
  explicit cuda_backend(int device) : device_{CU_MEM_LOCATION_TYPE_DEVICE, device} {}

  unique_fd create(std::uint64_t bytes) override {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties.location = device_;
    memory_handle memory;
    const auto result = driver().cuMemCreate(&memory.value, bytes, &properties, 0);
    // A size far past the device's is called invalid.
    check(result == CUDA_ERROR_INVALID_VALUE ? CUDA_ERROR_OUT_OF_MEMORY : result, "cuMemCreate");
    int fd = -1;
    REGROUP_CU(cuMemExportToShareableHandle, &fd, memory.value,
               CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    return unique_fd{fd};
  }

  std::unique_ptr<arena> map(const unique_fd& memory, std::uint64_t bytes) override {
    memory_handle imported;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a descriptor as a pointer
    auto* descriptor = reinterpret_cast<void*>(static_cast<std::intptr_t>(memory.get()));
    REGROUP_CU(cuMemImportFromShareableHandle, &imported.value, descriptor,
               CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    auto mapped = std::make_unique<cuda_arena>(bytes);
    mapped->map(imported, device_);
    return mapped;
  }

  void write(std::byte* device, byte_view from) override {
    REGROUP_CU(cuMemcpyHtoDAsync, device_pointer(device), from.data(), from.size(),
               transfers_.get());
    transfers_.synchronize();
  }

  void read(std::span<std::byte> to, const std::byte* device) override {
    REGROUP_CU(cuMemcpyDtoHAsync, to.data(), device_pointer(device), to.size(), transfers_.get());
    transfers_.synchronize();
  }

  void run(std::span<const task> tasks) override {
    for (const auto& work : tasks) {
      const auto to = device_pointer(work.output);
      if (work.step.what.kind == step_kind::zero)
        REGROUP_CU(cuMemsetD8Async, to, 0, work.step.what.count, local_.get());
      else
        REGROUP_CU(cuMemcpyDtoDAsync, to, device_pointer(work.input), work.step.what.count,
                   local_.get());
    }
    local_.mark();
    open_.push_back(tasks.front().step.ticket);
  }

  activity poll(reporter& out) override {
    for (; local_.pass_mark(); open_.pop_front())
      out.send(finished{open_.front()});
    return open_.empty() ? activity::idle : activity::polling;
  }

private:
  CUmemLocation device_;
  stream transfers_;
  stream local_;
  /// One for each mark on `local_`.
  std::deque<ticket> open_;
};

} // namespace

std::unique_ptr<backend> make_cuda_backend(int device) {
  return std::make_unique<cuda_backend>(device);
}

} // namespace regroup::runtime
