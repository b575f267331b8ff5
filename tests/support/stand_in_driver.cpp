// Stands in for libcuda.so.1, libnccl.so.2 and libnvidia-ml.so.1, on machines that no test can
// have. Memory is the host's, regroup's own kernels run at once on the CPU, and NCCL only has a
// version. It is steered by files in the folder that $STAND_IN_DRIVER names:
//
//   gpus       a line for each: a number that is its UUID's first byte, capability, mode and MPS
//   driver     its version, and likewise nccl
//   fault      a result that the next process to start work gets from then on
//   full       no more memory can be mapped while this is not 0; with 2, until a launch fails
//   stall      no memory is reserved while this is not 0
//   lost       NVML finds no GPU while this exists
//
// To the file `graphs` it adds a + for each executable graph that is made, and a - when one goes.

#include "tests/support/stand_in_kernels.hpp"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <vector>

// NOLINTBEGIN(performance-no-int-to-ptr, readability-inconsistent-declaration-parameter-name)

namespace {

std::filesystem::path file(const char* name) {
  return std::filesystem::path{::secure_getenv("STAND_IN_DRIVER")} / name;
}

int number_in(const char* name) {
  int number = 0;
  std::ifstream{file(name)} >> number;
  return number;
}

struct card {
  int id = 0;
  int capability = 0;
  int mode = 0;
  int mps = 0;
};

const std::vector<card>& cards() {
  static const auto all = [] {
    std::vector<card> found;
    std::ifstream lines{file("gpus")};
    for (card next; lines >> next.id >> next.capability >> next.mode >> next.mps;)
      found.push_back(next);
    return found;
  }();
  return all;
}

const card& card_at(CUdevice device) {
  return cards().at(static_cast<std::size_t>(device));
}

CUresult context_state() {
  static CUresult sticky = CUDA_SUCCESS;
  if (const int fault = number_in("fault"); fault != 0 && std::filesystem::remove(file("fault")))
    sticky = static_cast<CUresult>(fault);
  return sticky;
}

template <class Pointer = void*>
Pointer at(std::uint64_t address) {
  return reinterpret_cast<Pointer>(address);
}

template <class To, class From>
CUresult give(To* to, From value) {
  *to = static_cast<To>(value);
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
  return context_state();
}

std::function<void()> work_of(CUfunction kernel, void** parameters, void** extra) {
  return regroup::test::launch_on_cpu(reinterpret_cast<const char*>(kernel), parameters, extra);
}

} // namespace

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

CUresult cuDriverGetVersion(int* version) {
  return give(version, number_in("driver"));
}

CUresult cuInit(unsigned /*flags*/) {
  return cards().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char** name) {
  return give(name, result == CUDA_ERROR_ECC_UNCORRECTABLE ? "CUDA_ERROR_ECC_UNCORRECTABLE"
                                                           : "CUDA_ERROR");
}

CUresult cuGetErrorString(CUresult /*result*/, const char** meaning) {
  return give(meaning, "simulated");
}

CUresult cuDeviceGetCount(int* count) {
  return give(count, cards().size());
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return give(device, ordinal);
}

CUresult cuDeviceGetName(char* name, int /*room*/, CUdevice /*device*/) {
  std::ranges::copy("Stand-in", name);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  *uuid = {};
  return give(&uuid->bytes[0], card_at(device).id);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  const auto& asked = card_at(device);
  switch (which) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, asked.capability / 10);
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, asked.capability % 10);
  case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: return give(value, asked.mode);
  case CU_DEVICE_ATTRIBUTE_MPS_ENABLED: return give(value, asked.mps);
  default: return give(value, 1);
  }
}

/// In exclusive-process mode it takes a lock, which the process holds until it ends.
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  const auto& asked = card_at(device);
  if (asked.mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS && asked.mps == 0 &&
      ::flock(::open(file("driver").c_str(), O_RDONLY | O_CLOEXEC), LOCK_EX | LOCK_NB) != 0)
    return CUDA_ERROR_DEVICE_UNAVAILABLE;
  return give(context, at<CUcontext>(1));
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                     const CUmemAllocationProp* /*properties*/, unsigned long long /*flags*/) {
  while (number_in("stall") != 0)
    ::usleep(1000);
  *handle = static_cast<unsigned>(::memfd_create("stand-in", MFD_CLOEXEC));
  return ::ftruncate(static_cast<int>(*handle), static_cast<off_t>(bytes)) == 0
             ? CUDA_SUCCESS
             : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemExportToShareableHandle(void* to, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType /*type*/,
                                      unsigned long long /*flags*/) {
  return give(static_cast<int*>(to), ::dup(static_cast<int>(handle)));
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* from,
                                        CUmemAllocationHandleType /*type*/) {
  return give(handle, ::dup(static_cast<int>(reinterpret_cast<std::intptr_t>(from))));
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  ::close(static_cast<int>(handle));
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* base, std::size_t bytes, std::size_t /*alignment*/,
                             CUdeviceptr hint, unsigned long long /*flags*/) {
  void* range = ::mmap(at(hint), bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return range == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY
                             : give(base, reinterpret_cast<std::uintptr_t>(range));
}

CUresult cuMemMap(CUdeviceptr base, std::size_t bytes, std::size_t /*offset*/,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  return number_in("full") != 0 ||
                 ::mmap(at(base), bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                        static_cast<int>(handle), 0) == MAP_FAILED
             ? CUDA_ERROR_OUT_OF_MEMORY
             : CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr base, std::size_t bytes, const CUmemAccessDesc* access,
                        std::size_t /*count*/) {
  const bool writes = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  ::mprotect(at(base), bytes, writes ? PROT_READ | PROT_WRITE : PROT_READ);
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr base, std::size_t bytes) {
  std::ignore = ::mmap(at(base), bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
  return copy(at(to), at(from), bytes);
}

CUresult cuMemAddressFree(CUdeviceptr base, std::size_t bytes) {
  ::munmap(at(base), bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return give(memory, ::operator new(bytes));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream /*on*/) {
  return copy(at(to), from, bytes);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream /*on*/) {
  return copy(to, at(from), bytes);
}

CUresult cuStreamWriteValue32(CUstream /*on*/, CUdeviceptr to, cuuint32_t value,
                              unsigned /*flags*/) {
  const auto state = context_state();
  return state == CUDA_SUCCESS ? give(at<cuuint32_t*>(to), value) : state;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream /*on*/) {
  return copy(at(to), at(from), bytes);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* seen, void* host, unsigned /*flags*/) {
  return give(seen, reinterpret_cast<std::uintptr_t>(host));
}

/// A function is its name.
CUresult cuModuleGetFunction(CUfunction* kernel, CUmodule /*module*/, const char* name) {
  return give(kernel, reinterpret_cast<CUfunction>(const_cast<char*>(name)));
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream /*on*/, void** parameters, void** extra) {
  if (number_in("full") == 2 && std::filesystem::remove(file("full")))
    return CUDA_ERROR_OUT_OF_MEMORY;
  const auto state = context_state();
  if (state == CUDA_SUCCESS)
    work_of(kernel, parameters, extra)();
  return state;
}

CUresult cuGraphCreate(CUgraph* made, unsigned /*flags*/) {
  return give(made, new CUgraph_st);
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode* added, CUgraph graph, const CUgraphNode* /*after*/,
                              std::size_t /*count*/, const CUDA_KERNEL_NODE_PARAMS* call) {
  graph->nodes.push_back(work_of(call->func, call->kernelParams, call->extra));
  return give(added, at<CUgraphNode>(graph->nodes.size()));
}

CUresult cuGraphInstantiate(CUgraphExec* made, CUgraph graph, unsigned long long /*flags*/) {
  std::ofstream{file("graphs"), std::ios::app} << '+';
  return give(made, new CUgraphExec_st{*graph});
}

CUresult cuGraphExecDestroy(CUgraphExec graph) {
  std::ofstream{file("graphs"), std::ios::app} << '-';
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* call) {
  graph->nodes.at(reinterpret_cast<std::uintptr_t>(node) - 1) =
      work_of(call->func, call->kernelParams, call->extra);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream /*on*/) {
  for (const auto& each : graph->nodes)
    each();
  return context_state();
}

// NOLINTEND(performance-no-int-to-ptr, readability-inconsistent-declaration-parameter-name)

// The rest is defined under the names that the loader sees, whatever its parameters are. `name` is
// expanded first, since cuda.h maps many names to versioned ones.
#define STAND_IN_TEXT(name) #name
#define STAND_IN(name, parameters)                                                                 \
  [[gnu::visibility("default")]] int stand_in_##name parameters __asm__(STAND_IN_TEXT(name));      \
  int stand_in_##name parameters
#define STAND_IN_RETURNS(name, result)                                                             \
  [[gnu::visibility("default")]] int stand_in_##name() __asm__(STAND_IN_TEXT(name));               \
  int stand_in_##name() {                                                                          \
    return result;                                                                                 \
  }

// NOLINTBEGIN(misc-use-internal-linkage)
STAND_IN(ncclGetVersion, (int* version)) {
  return give(version, number_in("nccl"));
}
STAND_IN_RETURNS(nvmlInit_v2, 0)
STAND_IN_RETURNS(nvmlDeviceGetHandleByUUID, 0)
STAND_IN_RETURNS(nvmlDeviceGetMemoryInfo, std::filesystem::exists(file("lost")) ? 15 : 0)
STAND_IN_RETURNS(cuCtxGetStreamPriorityRange, CUDA_SUCCESS)
STAND_IN_RETURNS(cuCtxPopCurrent, CUDA_SUCCESS)
STAND_IN_RETURNS(cuCtxPushCurrent, CUDA_SUCCESS)
STAND_IN_RETURNS(cuCtxSetCurrent, CUDA_SUCCESS)
STAND_IN_RETURNS(cuDeviceTotalMem, CUDA_SUCCESS)
STAND_IN_RETURNS(cuMemAlloc, CUDA_SUCCESS)
STAND_IN_RETURNS(cuMemFree, CUDA_SUCCESS)
STAND_IN_RETURNS(cuMemFreeHost, CUDA_SUCCESS)
STAND_IN_RETURNS(cuMemGetInfo, CUDA_SUCCESS)
STAND_IN_RETURNS(cuMemHostRegister, CUDA_SUCCESS)
STAND_IN_RETURNS(cuMemHostUnregister, CUDA_SUCCESS)
STAND_IN_RETURNS(cuCtxSynchronize, CUDA_SUCCESS)
STAND_IN_RETURNS(cuMemsetD8Async, CUDA_SUCCESS)
STAND_IN_RETURNS(cuModuleLoadData, CUDA_SUCCESS)
STAND_IN_RETURNS(cuModuleUnload, CUDA_SUCCESS)
STAND_IN_RETURNS(cuStreamCreateWithPriority, CUDA_SUCCESS)
STAND_IN_RETURNS(cuStreamDestroy, CUDA_SUCCESS)
STAND_IN_RETURNS(cuStreamQuery, CUDA_SUCCESS)
STAND_IN_RETURNS(cuStreamSynchronize, CUDA_SUCCESS)
STAND_IN_RETURNS(cuThreadExchangeStreamCaptureMode, CUDA_SUCCESS)
STAND_IN_RETURNS(cuEventCreate, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuEventDestroy, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuEventElapsedTime, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuEventQuery, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuEventRecord, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuEventSynchronize, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuFuncGetAttribute, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuFuncGetName, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuFuncGetParamInfo, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuFuncLoad, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuFuncSetAttribute, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuGraphAddChildGraphNode, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuGraphExecChildGraphNodeSetParams, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuStreamBeginCapture, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuStreamEndCapture, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuLaunchCooperativeKernel, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuMemcpyDtoDAsync, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuModuleEnumerateFunctions, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuModuleGetFunctionCount, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuModuleLoadDataEx, CUDA_ERROR_NOT_SUPPORTED)
STAND_IN_RETURNS(cuPointerGetAttributes, CUDA_ERROR_NOT_SUPPORTED)
// NOLINTEND(misc-use-internal-linkage)
