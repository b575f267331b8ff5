#include "runtime/worker/worker.hpp"

#include "runtime/cuda/cuda.hpp"
#include "runtime/faults/saboteur.hpp"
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

struct worker_parts {
  runtime::modules modules;
  std::unique_ptr<runtime::backend> backend{};
  std::unique_ptr<runtime::processor> processor{};
  std::unique_ptr<runtime::engine> engine{};
};

std::unique_ptr<engine> make_engine(port& link, worker_parts& parts) {
  if (link.setup().engine == engine_kind::nccl)
    return start_nccl(link, parts.modules);
  if (link.setup().engine == engine_kind::gloo)
    return make_gloo_engine(link.bell(), link.setup().connect_limit);
  return make_direct_engine(*parts.backend);
}

void assemble(port& link, worker_parts& parts) {
  const bool on_gpu = link.setup().backend == backend_kind::cuda;
  parts.backend = on_gpu ? start_cuda(link) : make_host_backend();
  parts.processor = on_gpu ? start_cuda_processor(link, parts.modules)
                           : make_thread_processor(parts.modules, link.bell());
  if (!link.setup().with_faults) {
    parts.engine = make_engine(link, parts);
    return;
  }
  auto& memory = *parts.backend;
  const auto faults = std::make_shared<saboteur>(link);
  parts.backend = with_faults(std::move(parts.backend), faults);
  parts.processor = with_faults(std::move(parts.processor), faults);
  parts.engine = with_faults(make_engine(link, parts), memory, faults);
  faults->pass_blocking(point::start_up);
}

[[noreturn]] void serve(port& link) {
  worker_parts parts{
      modules{link.setup()}}; // outside the `try`, so that a fault unwinds none of it
  std::optional<comm_thread> loop;
  try {
    if (link.setup().backend == backend_kind::automatic) {
      pack(inspect_gpus(), link.shared().machine);
      link.announce_ready();
      std::_Exit(EXIT_SUCCESS);
    }
    assemble(link, parts);
    loop.emplace(link, *parts.backend, parts.modules, *parts.processor, *parts.engine);
    link.announce_ready();
    loop->run();
  } catch (const std::exception& error) {
    link.die(error.what());
  }
}

} // namespace

int run_worker() {
  try {
    port link;
    serve(link);
  } catch (const std::exception& error) {
    fmt::print(stderr, "regroup-worker: {}\n", error.what());
    return 2;
  }
}

} // namespace regroup::runtime
