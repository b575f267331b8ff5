#include "runtime/worker/cuda/cuda_memory.hpp"

#include "runtime/worker/cuda/api.hpp"

#include <unistd.h>

namespace regroup::runtime {
namespace {

/// A reference to physical memory. A mapping or a descriptor holds one of its own.
struct memory_handle {
  memory_handle() = default;
  memory_handle(const memory_handle&) = delete;
  memory_handle& operator=(const memory_handle&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the driver has been loaded
  ~memory_handle() {
    if (value != 0)
      driver().cuMemRelease(value);
  }

  CUmemGenericAllocationHandle value = 0;
};

/// Returns whether this process has the range of all ranks' own arenas, which it then keeps. A
/// limit on its address space may leave no room for that.
bool has_arena_addresses() {
  static const bool reserved = [] {
    CUdeviceptr base = 0;
    if (driver().cuMemAddressReserve(&base, arena_address_bytes, 0, first_arena_address, 0) !=
        CUDA_SUCCESS)
      return false;
    if (base != first_arena_address)
      driver().cuMemAddressFree(base, arena_address_bytes);
    return base == first_arena_address;
  }();
  return reserved;
}

class cuda_arena final : public gpu_arena {
public:
  cuda_arena(int device, std::uint64_t bytes, std::uint64_t address)
      : device_{device}, base_{address}, bytes_{bytes},
        owns_addresses_{address == 0 || !has_arena_addresses()} {
    if (owns_addresses_)
      REGROUP_CU(cuMemAddressReserve, &base_, bytes, 0, 0, 0);
  }
  cuda_arena(const cuda_arena&) = delete;
  cuda_arena& operator=(const cuda_arena&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the driver has been loaded
  ~cuda_arena() override {
    if (mapped_)
      driver().cuMemUnmap(base_, bytes_);
    if (owns_addresses_)
      driver().cuMemAddressFree(base_, bytes_);
  }

  void map(const unique_fd& memory) override {
    memory_handle imported;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a descriptor as a pointer
    auto* descriptor = reinterpret_cast<void*>(static_cast<std::intptr_t>(memory.get()));
    REGROUP_CU(cuMemImportFromShareableHandle, &imported.value, descriptor,
               CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (std::exchange(mapped_, false))
      REGROUP_CU(cuMemUnmap, base_, bytes_);
    REGROUP_CU(cuMemMap, base_, bytes_, 0, imported.value, 0);
    mapped_ = true;
    allow(CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  }

  void make_read_only() override { allow(CU_MEM_ACCESS_FLAGS_PROT_READ); }

  std::byte* base() const override {
    return reinterpret_cast<std::byte*>(base_); // NOLINT(performance-no-int-to-ptr)
  }

private:
  void allow(CUmemAccess_flags flags) const {
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device_}, flags};
    REGROUP_CU(cuMemSetAccess, base_, bytes_, &access, 1);
  }

  int device_;
  CUdeviceptr base_;
  std::uint64_t bytes_;
  bool owns_addresses_;
  bool mapped_ = false;
};

/// Owns a host arena, and keeps it pinned.
class pinned_arena final : public arena {
public:
  pinned_arena(std::unique_ptr<arena> memory, std::uint64_t bytes)
      : memory_{std::move(memory)}, pinned_{{memory_->base(), bytes}} {}

  std::byte* base() const override { return memory_->base(); }
  void make_read_only() override { memory_->make_read_only(); }

private:
  std::unique_ptr<arena> memory_;
  pinned_range pinned_;
};

} // namespace

pinned_range::pinned_range(std::span<std::byte> memory) {
  if (driver().cuMemHostRegister(memory.data(), memory.size(), CU_MEMHOSTREGISTER_DEVICEMAP) ==
      CUDA_SUCCESS)
    base_ = memory.data();
}

// NOLINTNEXTLINE(bugprone-exception-escape): the driver has been loaded
pinned_range::~pinned_range() {
  if (base_ != nullptr)
    driver().cuMemHostUnregister(base_);
}

unique_fd create_gpu_memory(int device, std::uint64_t bytes) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  memory_handle memory;
  const auto result = driver().cuMemCreate(&memory.value, bytes, &properties, 0);
  // A size far past the device's is called invalid.
  check(result == CUDA_ERROR_INVALID_VALUE ? CUDA_ERROR_OUT_OF_MEMORY : result, "cuMemCreate");
  return unique_fd::try_open([&] {
    int fd = -1;
    const auto exported = driver().cuMemExportToShareableHandle(
        &fd, memory.value, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    // The driver has no result of its own for a lack of descriptors.
    if (exported != CUDA_SUCCESS && !unique_fd::try_open([] { return ::dup(STDERR_FILENO); }))
      throw out_of_memory{"the worker may open no more descriptors"};
    check(exported, "cuMemExportToShareableHandle");
    return fd;
  });
}

std::unique_ptr<gpu_arena> map_gpu_memory(int device, const unique_fd& memory, std::uint64_t bytes,
                                          std::uint64_t address) {
  auto mapped = std::make_unique<cuda_arena>(device, bytes, address);
  mapped->map(memory);
  return mapped;
}

std::unique_ptr<arena> pin(std::unique_ptr<arena> memory, std::uint64_t bytes) {
  return std::make_unique<pinned_arena>(std::move(memory), bytes);
}

} // namespace regroup::runtime
