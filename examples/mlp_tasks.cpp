// The task library of mlp.cpp: cuBLAS, with one handle in each worker.

#include <cublas_v2.h>
#include <regroup/task.hpp>

#include <stdexcept>

namespace {

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error{cublasGetStatusString(status)};
}

struct blas {
  blas() { check(cublasCreate(&handle)); }
  blas(const blas&) = delete;
  blas& operator=(const blas&) = delete;
  ~blas() { cublasDestroy(handle); }

  cublasHandle_t handle = nullptr;
};

/// The matrix is stored column by column.
void multiply(const regroup_call& call, blas& state, std::span<const float> matrix,
              std::span<const float> x, std::span<float> y) {
  if (matrix.size() != x.size() * y.size())
    throw std::invalid_argument{"the vectors do not fit the matrix"};
  const auto rows = static_cast<int>(y.size());
  const float one = 1;
  const float zero = 0;
  check(cublasSetStream(state.handle, static_cast<cudaStream_t>(call.stream)));
  check(cublasSgemv(state.handle, CUBLAS_OP_N, rows, static_cast<int>(x.size()), &one,
                    matrix.data(), rows, x.data(), 1, &zero, y.data(), 1));
}

} // namespace

REGROUP_TASKS(blas, regroup::task_of<multiply>("multiply", regroup::capture::allowed))
