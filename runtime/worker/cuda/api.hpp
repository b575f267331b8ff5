#pragma once

// The CUDA driver, NCCL and NVRTC, loaded on first use, so that a worker starts where they are
// missing.

#include <cuda.h>
#include <nccl.h>
#include <nvrtc.h>

#include <source_location>
#include <stdexcept>
#include <string>

#define REGROUP_DRIVER_FUNCTIONS(X)                                                                \
  X(cuCtxGetStreamPriorityRange)                                                                   \
  X(cuCtxPopCurrent)                                                                               \
  X(cuCtxPushCurrent)                                                                              \
  X(cuCtxSetCurrent)                                                                               \
  X(cuCtxSynchronize)                                                                              \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceGetAttribute)                                                                          \
  X(cuDeviceGetCount)                                                                              \
  X(cuDeviceGetUuid_v2)                                                                            \
  X(cuDeviceGetName)                                                                               \
  X(cuDevicePrimaryCtxRetain)                                                                      \
  X(cuDeviceTotalMem)                                                                              \
  X(cuEventCreate)                                                                                 \
  X(cuEventDestroy)                                                                                \
  X(cuEventElapsedTime)                                                                            \
  X(cuEventQuery)                                                                                  \
  X(cuEventRecord)                                                                                 \
  X(cuEventSynchronize)                                                                            \
  X(cuFuncGetAttribute)                                                                            \
  X(cuFuncGetName)                                                                                 \
  X(cuFuncGetParamInfo)                                                                            \
  X(cuFuncLoad)                                                                                    \
  X(cuFuncSetAttribute)                                                                            \
  X(cuGetErrorName)                                                                                \
  X(cuGetErrorString)                                                                              \
  X(cuGraphAddChildGraphNode)                                                                      \
  X(cuGraphAddKernelNode)                                                                          \
  X(cuGraphCreate)                                                                                 \
  X(cuGraphDestroy)                                                                                \
  X(cuGraphExecChildGraphNodeSetParams)                                                            \
  X(cuGraphExecDestroy)                                                                            \
  X(cuGraphExecKernelNodeSetParams)                                                                \
  X(cuGraphInstantiate)                                                                            \
  X(cuGraphLaunch)                                                                                 \
  X(cuInit)                                                                                        \
  X(cuLaunchCooperativeKernel)                                                                     \
  X(cuLaunchKernel)                                                                                \
  X(cuMemAddressFree)                                                                              \
  X(cuMemAddressReserve)                                                                           \
  X(cuMemAlloc)                                                                                    \
  X(cuMemCreate)                                                                                   \
  X(cuMemExportToShareableHandle)                                                                  \
  X(cuMemFree)                                                                                     \
  X(cuMemFreeHost)                                                                                 \
  X(cuMemGetInfo)                                                                                  \
  X(cuMemHostAlloc)                                                                                \
  X(cuMemHostGetDevicePointer)                                                                     \
  X(cuMemHostRegister)                                                                             \
  X(cuMemHostUnregister)                                                                           \
  X(cuMemImportFromShareableHandle)                                                                \
  X(cuMemMap)                                                                                      \
  X(cuMemRelease)                                                                                  \
  X(cuMemSetAccess)                                                                                \
  X(cuMemUnmap)                                                                                    \
  X(cuMemcpy)                                                                                      \
  X(cuMemcpyAsync)                                                                                 \
  X(cuMemcpyDtoDAsync)                                                                             \
  X(cuMemcpyDtoHAsync)                                                                             \
  X(cuMemcpyHtoDAsync)                                                                             \
  X(cuMemsetD8Async)                                                                               \
  X(cuModuleEnumerateFunctions)                                                                    \
  X(cuModuleGetFunction)                                                                           \
  X(cuModuleGetFunctionCount)                                                                      \
  X(cuModuleLoadData)                                                                              \
  X(cuModuleLoadDataEx)                                                                            \
  X(cuModuleUnload)                                                                                \
  X(cuPointerGetAttributes)                                                                        \
  X(cuStreamBeginCapture)                                                                          \
  X(cuStreamCreateWithPriority)                                                                    \
  X(cuStreamDestroy)                                                                               \
  X(cuStreamEndCapture)                                                                            \
  X(cuStreamQuery)                                                                                 \
  X(cuStreamSynchronize)                                                                           \
  X(cuStreamWriteValue32)                                                                          \
  X(cuThreadExchangeStreamCaptureMode)

#define REGROUP_NVRTC_FUNCTIONS(X)                                                                 \
  X(nvrtcCompileProgram)                                                                           \
  X(nvrtcCreateProgram)                                                                            \
  X(nvrtcDestroyProgram)                                                                           \
  X(nvrtcGetCUBIN)                                                                                 \
  X(nvrtcGetCUBINSize)                                                                             \
  X(nvrtcGetErrorString)                                                                           \
  X(nvrtcGetPTX)                                                                                   \
  X(nvrtcGetPTXSize)                                                                               \
  X(nvrtcGetProgramLog)                                                                            \
  X(nvrtcGetProgramLogSize)

#define REGROUP_NCCL_FUNCTIONS(X)                                                                  \
  X(ncclAllGather)                                                                                 \
  X(ncclAllReduce)                                                                                 \
  X(ncclBroadcast)                                                                                 \
  X(ncclCommAbort)                                                                                 \
  X(ncclCommGetAsyncError)                                                                         \
  X(ncclCommInitRankConfig)                                                                        \
  X(ncclGetErrorString)                                                                            \
  X(ncclGetLastError)                                                                              \
  X(ncclGetUniqueId)                                                                               \
  X(ncclGroupEnd)                                                                                  \
  X(ncclGroupStart)                                                                                \
  X(ncclRecv)                                                                                      \
  X(ncclRedOpCreatePreMulSum)                                                                      \
  X(ncclRedOpDestroy)                                                                              \
  X(ncclReduce)                                                                                    \
  X(ncclReduceScatter)                                                                             \
  X(ncclSend)

/// Calls a driver function, and throws with its name and place if it fails.
#define REGROUP_CU(function, ...)                                                                  \
  ::regroup::runtime::check(::regroup::runtime::driver().function(__VA_ARGS__), #function)

namespace regroup::runtime {

#define REGROUP_DECLARE(name) decltype(&::name) name; // NOLINT(bugprone-macro-parentheses)

struct driver_api {
  REGROUP_DRIVER_FUNCTIONS(REGROUP_DECLARE)
};

struct nccl_api {
  REGROUP_NCCL_FUNCTIONS(REGROUP_DECLARE)
};

struct nvrtc_api {
  REGROUP_NVRTC_FUNCTIONS(REGROUP_DECLARE)
};

#undef REGROUP_DECLARE

/// A library is not installed, as opposed to installed and broken.
class library_missing : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// The driver is too old for the toolkit that this was built with.
class driver_too_old : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// A call to the driver has failed with `result`.
class cuda_error : public std::runtime_error {
public:
  cuda_error(CUresult which, const std::string& text) : runtime_error{text}, result{which} {}

  CUresult result;
};

/// The libraries' own numbers for their versions, however old those are. The driver's is 0 if it is
/// only the toolkit's stub.
int installed_driver();
int installed_nccl();

/// Such as "13.0".
std::string cuda_version_name(int version);

/// These throw if the library or one of its functions cannot be loaded.
const driver_api& driver();
const nccl_api& nccl();
const nvrtc_api& nvrtc();

/// The context that NCCL and the runtime API use. It is never released or reset.
CUcontext primary_context(int device);

/// Makes that current on this thread.
CUcontext enter_context(int device);

/// Lets this thread call the driver while another captures a graph, as an actor's may.
void ignore_captures();

int attribute_of(int device, CUdevice_attribute which);

/// Returns the UUID in hexadecimal digits.
std::string uuid_of(int device);

/// The device with that UUID. If none has it, this throws as for `CUDA_ERROR_NO_DEVICE`.
int find_gpu(const std::string& uuid);

/// Such as 90.
int capability_of(int device);

/// The name and meaning of a result.
std::string describe(CUresult result);

/// Throws `out_of_memory` or `cuda_error` unless `result` is success.
void check(CUresult result, const char* call,
           std::source_location where = std::source_location::current());

} // namespace regroup::runtime
