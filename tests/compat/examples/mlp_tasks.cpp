// The task library of mlp.cpp: cuBLAS, with one handle in each worker.

#include <cublas_v2.h>
#include <regroup/task.h>

#include <array>

namespace {

int checked(const regroup_call* call, cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? 0 : call->fail(call, cublasGetStatusString(status));
}

int set_up(const regroup_call* call, void** state) {
  return checked(call, cublasCreate(reinterpret_cast<cublasHandle_t*>(state)));
}

void tear_down(void* state) {
  cublasDestroy(static_cast<cublasHandle_t>(state));
}

/// Its buffers are a matrix, column by column, a vector, and their product.
int multiply(const regroup_call* call) {
  const auto* given = call->buffers;
  if (call->buffer_count != 3 || given[0].count != given[1].count * given[2].count)
    return call->fail(call, "it takes a matrix and two vectors that fit it");
  auto* handle = static_cast<cublasHandle_t>(call->state);
  const auto floats = [&](int index) { return static_cast<float*>(given[index].data); };
  const auto rows = static_cast<int>(given[2].count);
  const float one = 1;
  const float zero = 0;
  if (checked(call, cublasSetStream(handle, static_cast<cudaStream_t>(call->stream))) != 0)
    return 1;
  return checked(call, cublasSgemv(handle, CUBLAS_OP_N, rows, static_cast<int>(given[1].count),
                                   &one, floats(0), rows, floats(1), 1, &zero, floats(2), 1));
}

} // namespace

const regroup_library* regroup_tasks() {
  static constexpr std::array tasks{regroup_task{"multiply", multiply}};
  static constexpr regroup_library library{REGROUP_TASK_VERSION, tasks.data(), tasks.size(), set_up,
                                           tear_down};
  return &library;
}
