#include "runtime/pool/probe.hpp"

#include "runtime/base/limits.hpp"

#include <future>

namespace regroup::runtime {
namespace {

machine_info unpack(const inventory& found) {
  machine_info info{.built_with_cuda = found.built_with_cuda != 0,
                    .driver_version = found.driver_version.str(),
                    .nccl_version = found.nccl_version.str(),
                    .gpu_present = found.gpu_present != 0,
                    .cuda_problem = found.cuda_problem.str(),
                    .nccl_problem = found.nccl_problem.str()};
  const auto count = std::min<std::size_t>(found.gpu_count, found.gpus.size());
  for (const auto& gpu : std::span{found.gpus}.first(count))
    info.gpus.push_back({gpu.name.str(), gpu.memory_bytes, gpu.compute_capability, gpu.uuid.str(),
                         gpu.problem.str(), gpu.exclusive != 0, gpu.mps != 0});
  return info;
}

struct attempt {
  worker_spec spec;
  std::function<void(probe_result)> done;
  int tries_left = 3;
  /// This lock is held until `process` is set, since a callback may come before `spawn` returns. It
  /// is recursive, because a host that has stopped calls back from inside `spawn`.
  std::recursive_mutex mutex;
  std::shared_ptr<worker_process> process;
};

void try_once(worker_host& host, const std::shared_ptr<attempt>& state) {
  const std::scoped_lock lock{state->mutex};
  auto spec = state->spec;
  spec.on_ready = [state] {
    const std::scoped_lock started{state->mutex};
    auto info = unpack(state->process->link_channel().shared().machine);
    std::exchange(state->done, {})(std::move(info));
  };
  spec.on_exit = [state, &host](const exit_cause& end) {
    const std::scoped_lock started{state->mutex};
    state->process.reset();
    if (!state->done)
      return;
    if (end.signalled && end.reason == fault_reason::start_failed && end.whom == blame::worker &&
        --state->tries_left != 0)
      try_once(host, state);
    else
      state->done(failure{errc::start_failed, no_rank,
                          "the worker that inspects this machine ended because " + end.cause});
  };
  state->process = host.spawn(std::move(spec));
}

} // namespace

void probe(worker_host& host, const config& settings, std::function<void(probe_result)> done) {
  const auto state = std::make_shared<attempt>();
  state->spec = {.environment = settings.worker_environment,
                 .setup = {.isolation = settings.isolation}};
  state->done = std::move(done);
  try_once(host, state);
}

probe_result probe(const config& settings) {
  try {
    std::promise<probe_result> result;
    worker_host host{settings, [] {}};
    probe(host, settings, [&](probe_result found) { result.set_value(std::move(found)); });
    return result.get_future().get();
  } catch (const std::system_error& error) {
    return failure{errc::start_failed, no_rank, explain(error)};
  }
}

} // namespace regroup::runtime
