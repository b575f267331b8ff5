#include "runtime/worker/worker.hpp"

#include "runtime/cuda/cuda.hpp"
#include "runtime/host/gloo_engine.hpp"
#include "runtime/host/host_backend.hpp"
#include "runtime/worker/comm_thread.hpp"
#include "runtime/worker/direct_engine.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>

namespace regroup::runtime {
namespace {

void pack(const machine_info& info, inventory& to) {
  to.built_with_cuda = info.built_with_cuda ? 1 : 0;
  to.gpu_present = info.gpu_present ? 1 : 0;
  to.driver_version.assign(info.driver_version);
  to.nccl_version.assign(info.nccl_version);
  to.cuda_problem.assign(info.cuda_problem);
  to.gpu_count = static_cast<std::uint32_t>(std::min(info.gpus.size(), to.gpus.size()));
  for (std::size_t i = 0; i < to.gpu_count; ++i) {
    to.gpus[i].name.assign(info.gpus[i].name);
    to.gpus[i].memory_bytes = info.gpus[i].memory_bytes;
    to.gpus[i].compute_capability = info.gpus[i].compute_capability;
  }
}

[[noreturn]] void serve(port& link, const std::function<worker_parts(port&)>& make) {
  worker_parts parts; // outside the `try`, so that a fault unwinds none of it
  std::optional<comm_thread> loop;
  try {
    if (link.setup().backend == backend_kind::automatic) {
      pack(inspect_gpus(), link.shared().machine);
      link.announce_ready();
      std::_Exit(EXIT_SUCCESS);
    }
    parts = make(link);
    loop.emplace(link, *parts.backend, *parts.engine);
    link.announce_ready();
    loop->run();
  } catch (const std::exception& error) {
    link.die(error.what());
  }
}

} // namespace

worker_parts make_parts(port& link) {
  if (link.setup().backend == backend_kind::cuda)
    return make_cuda_parts(link);
  auto device = make_host_backend();
  auto mover = link.setup().engine == engine_kind::direct
                   ? make_direct_engine(*device)
                   : make_gloo_engine(link.bell(), link.setup().connect_limit);
  return {std::move(device), std::move(mover)};
}

int run_worker(const std::function<worker_parts(port&)>& make) {
  try {
    port link;
    serve(link, make);
  } catch (const std::exception& error) {
    fmt::print(stderr, "regroup-worker: {}\n", error.what());
    return 2;
  }
}

} // namespace regroup::runtime
