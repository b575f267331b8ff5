// What the service itself does on a GPU, for leases and borrowed memory.

#include "runtime/worker/cuda/cuda.hpp"
#include "runtime/worker/cuda/cuda_memory.hpp"
#include "runtime/worker/cuda/stream.hpp"

#include <fmt/core.h>

namespace regroup::runtime {
namespace {

/// Makes a context current for as long as it lives.
class context_scope {
public:
  explicit context_scope(CUcontext context)
      : pushed_{driver().cuCtxPushCurrent(context) == CUDA_SUCCESS} {}
  context_scope(const context_scope&) = delete;
  context_scope& operator=(const context_scope&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the driver has been loaded
  ~context_scope() {
    if (CUcontext popped = nullptr; pushed_)
      driver().cuCtxPopCurrent(&popped);
  }

private:
  bool pushed_;
};

/// The device whose memory this is, or -1.
int owner_of(const std::byte* address) {
  std::array wanted{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  unsigned type = 0;
  int device = -1;
  std::array<void*, 2> answers{&type, &device};
  REGROUP_CU(cuPointerGetAttributes, wanted.size(), wanted.data(), answers.data(),
             device_pointer(address));
  return type == CU_MEMORYTYPE_DEVICE ? device : -1;
}

/// Gives the service the primary contexts of its GPUs.
class cuda_access final : public gpu_access {
public:
  int find(const std::string& uuid) const override { return find_gpu(uuid); }

  std::shared_ptr<std::byte> map(int device, const unique_fd& memory,
                                 std::uint64_t bytes) const override {
    auto* context = primary_context(device);
    const context_scope scope{context};
    std::shared_ptr<arena> mapped = map_gpu_memory(device, memory, bytes);
    return {mapped->base(), [context, mapped](std::byte*) mutable {
              const context_scope unmapping{context};
              mapped.reset();
            }};
  }

  /// Memory that was mapped piece by piece has no one range to ask for, so both ends are looked at.
  void check_memory(int device, byte_view memory) const override {
    const context_scope scope{primary_context(device)};
    if (owner_of(&memory.front()) != device)
      throw std::invalid_argument{fmt::format("memory is not on GPU {}", device)};
    if (owner_of(&memory.back()) != device)
      throw std::invalid_argument{"count reaches past the end of memory"};
  }

  std::shared_ptr<void> record(int device, void* stream) const override {
    const context_scope scope{primary_context(device)};
    CUevent event = nullptr;
    REGROUP_CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    std::shared_ptr<void> owner{event, [](CUevent over) {
                                  driver().cuEventSynchronize(over);
                                  driver().cuEventDestroy(over);
                                }};
    REGROUP_CU(cuEventRecord, event, static_cast<CUstream>(stream));
    return owner;
  }

  bool has_happened(int device, void* event) const override {
    const context_scope scope{primary_context(device)};
    const auto result = driver().cuEventQuery(static_cast<CUevent>(event));
    if (result != CUDA_ERROR_NOT_READY)
      check(result, "cuEventQuery");
    return result == CUDA_SUCCESS;
  }

  /// Making an event touches none of the service's streams, and fails only in a dead context.
  bool has_faulted(int device) const override try {
    const context_scope scope{primary_context(device)};
    CUevent event = nullptr;
    const auto result = driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS)
      driver().cuEventDestroy(event);
    return result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception&) {
    return false; // there never was one
  }
};

} // namespace

const gpu_access& service_gpus() {
  static const cuda_access only;
  return only;
}

} // namespace regroup::runtime
