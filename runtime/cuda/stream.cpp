#include "runtime/cuda/stream.hpp"

namespace regroup::runtime {

stream::stream() {
  CUstream created = nullptr;
  REGROUP_CU(cuStreamCreate, &created, CU_STREAM_NON_BLOCKING);
  stream_.reset(created);
}

void stream::mark() {
  if (spare_.empty()) {
    CUevent created = nullptr;
    REGROUP_CU(cuEventCreate, &created, CU_EVENT_DISABLE_TIMING);
    spare_.emplace_back(created);
  }
  marks_.push_back(std::move(spare_.back()));
  spare_.pop_back();
  REGROUP_CU(cuEventRecord, marks_.back().get(), get());
}

bool stream::pass_mark() {
  if (marks_.empty())
    return false;
  const auto result = driver().cuEventQuery(marks_.front().get());
  if (result == CUDA_ERROR_NOT_READY)
    return false;
  check(result, "cuEventQuery");
  spare_.push_back(std::move(marks_.front()));
  marks_.pop_front();
  return true;
}

void stream::check_context() const {
  if (const auto result = driver().cuStreamQuery(get()); result != CUDA_ERROR_NOT_READY)
    check(result, "cuStreamQuery");
}

void stream::synchronize() const {
  REGROUP_CU(cuStreamSynchronize, get());
}

} // namespace regroup::runtime
