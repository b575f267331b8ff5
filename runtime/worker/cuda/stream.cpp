#include "runtime/worker/cuda/stream.hpp"

#include <atomic>
#include <utility>

namespace regroup::runtime {

stream::stream(priority urgency) {
  CUstream created = nullptr;
  int least = 0;
  int greatest = 0;
  REGROUP_CU(cuCtxGetStreamPriorityRange, &least, &greatest);
  REGROUP_CU(cuStreamCreateWithPriority, &created, CU_STREAM_NON_BLOCKING,
             urgency == priority::high ? greatest : least);
  stream_.reset(created);
}

CUresult stream::launch(const kernel_call& call) const {
  return diverted_ ? diverted_(call) : launch_on(get(), call);
}

stream::mark_id stream::mark() {
  const auto next = promise_mark();
  REGROUP_CU(cuStreamWriteValue32, get(), device_pointer(progress()), next,
             CU_STREAM_WRITE_VALUE_DEFAULT);
  return next;
}

stream::mark_id stream::promise_mark() {
  return ++last_mark_;
}

bool stream::passed(mark_id which) {
  constexpr std::chrono::microseconds check_interval{200};
  const auto reached = std::atomic_ref{*progress_}.load(std::memory_order_acquire);
  if (static_cast<std::int32_t>(reached - which) >= 0) // marks wrap
    return true;
  const auto now = std::chrono::steady_clock::now();
  const bool waited = std::exchange(stalled_at_, reached) == reached;
  if (waited && now < next_check_)
    return false;
  next_check_ = now + check_interval;
  if (waited)
    check_context();
  return false;
}

void stream::check_context() const {
  if (const auto result = driver().cuStreamQuery(get()); result != CUDA_ERROR_NOT_READY)
    check(result, "cuStreamQuery");
}

void stream::synchronize() const {
  REGROUP_CU(cuStreamSynchronize, get());
}

stopwatch::event stopwatch::record() const {
  CUevent created = nullptr;
  REGROUP_CU(cuEventCreate, &created, CU_EVENT_DEFAULT);
  event owner{created};
  REGROUP_CU(cuEventRecord, created, queue_);
  return owner;
}

duration stopwatch::elapsed() const {
  float milliseconds = 0;
  REGROUP_CU(cuEventSynchronize, stop_.get());
  REGROUP_CU(cuEventElapsedTime, &milliseconds, start_.get(), stop_.get());
  return std::chrono::round<duration>(std::chrono::duration<double, std::milli>{milliseconds});
}

} // namespace regroup::runtime
