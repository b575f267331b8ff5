#include "runtime/worker/cuda/nccl_communicator.hpp"

#include "runtime/base/limits.hpp"
#include "runtime/base/numbers.hpp"

#include <fmt/core.h>

#include <thread>
#include <utility>

namespace regroup::runtime {
namespace {

std::string describe(ncclResult_t result, const char* call) {
  const std::string_view detail = nccl().ncclGetLastError(nullptr);
  return fmt::format("{}: {}{}{}", call, nccl().ncclGetErrorString(result),
                     detail.empty() ? "" : ": ", detail);
}

void await_set_up(ncclComm_t comm, duration patience) {
  const auto limit = std::chrono::steady_clock::now() + patience;
  for (auto state = ncclInProgress; std::chrono::steady_clock::now() < limit;) {
    if (nccl().ncclCommGetAsyncError(comm, &state) != ncclSuccess || state != ncclInProgress)
      return;
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
}

} // namespace

bool nccl_communicator::can_start() {
  try {
    if (problem_.empty())
      require_headroom();
  } catch (const std::system_error& error) {
    problem_ = explain(error);
  }
  return problem_.empty();
}

ncclUniqueId nccl_communicator::create_id() {
  ncclUniqueId id{};
  if (can_start())
    note(nccl().ncclGetUniqueId(&id), "ncclGetUniqueId");
  return id;
}

void nccl_communicator::join(const ncclUniqueId& id) {
  if (comm_ != nullptr || !can_start())
    return;
  ncclConfig_t settings = NCCL_CONFIG_INITIALIZER;
  settings.blocking = 0;
  note(nccl().ncclCommInitRankConfig(&comm_, members(), id, member(), &settings),
       "ncclCommInitRankConfig");
}

void nccl_communicator::note(ncclResult_t result, const char* call) {
  if (result == ncclSuccess || result == ncclInProgress || !problem_.empty())
    return;
  problem_ = describe(result, call);
  result_ = result;
}

shortage nccl_communicator::lacks() const {
  if (result_ == ncclSuccess) // NCCL was never started
    return shortage::system_limit;
  std::size_t free = 0;
  std::size_t total = 0;
  REGROUP_CU(cuMemGetInfo, &free, &total);
  return result_ == ncclUnhandledCudaError && free < gib ? shortage::device_memory : shortage::none;
}

nccl_communicator::state nccl_communicator::poll() {
  ncclResult_t result = ncclInProgress;
  if (comm_ != nullptr && problem_.empty()) {
    note(nccl().ncclCommGetAsyncError(comm_, &result), "ncclCommGetAsyncError");
    note(result, "NCCL");
  }
  if (!problem_.empty())
    return state::failed;
  return result == ncclSuccess ? state::ok : state::in_progress;
}

std::string nccl_communicator::await(int result) {
  if (const auto code = static_cast<ncclResult_t>(result);
      code != ncclSuccess && code != ncclInProgress)
    return describe(code, "NCCL");
  while (poll() == state::in_progress)
    std::this_thread::yield();
  return problem_;
}

void nccl_communicator::abort(CUcontext context, const doorbell& bell, duration patience,
                              const std::function<void()>& destroy_graphs) {
  const auto give_up = [this, context, &bell, patience, comm = std::exchange(comm_, nullptr)] {
    driver().cuCtxSetCurrent(context);
    ignore_captures();
    if (comm != nullptr) {
      await_set_up(comm, patience);
      nccl().ncclCommAbort(comm);
    }
    abort_returned_ = true;
    bell.ring();
  };
  try {
    aborting_ = std::async(std::launch::async, give_up);
    destroy_graphs();
  } catch (const std::system_error&) {
    destroy_graphs();
    give_up(); // with no thread to be had, the worker pauses for it
  }
}

} // namespace regroup::runtime
