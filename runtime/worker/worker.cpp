#include "runtime/worker/worker.hpp"

#include "runtime/worker/actors/actor_loader.hpp"
#include "runtime/worker/comm_thread.hpp"
#include "runtime/worker/cuda/cuda.hpp"
#include "runtime/worker/direct_engine.hpp"
#include "runtime/worker/faults/fault_trigger.hpp"
#include "runtime/worker/host/gloo_engine.hpp"
#include "runtime/worker/host/host_backend.hpp"
#include "runtime/worker/own_process.hpp"

#include <fmt/core.h>

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

namespace regroup::runtime {
namespace {

void pack(const machine_info& info, inventory& to) {
  to.built_with_cuda = info.built_with_cuda ? 1 : 0;
  to.gpu_present = info.gpu_present ? 1 : 0;
  to.driver_version.assign(info.driver_version);
  to.nccl_version.assign(info.nccl_version);
  to.cuda_problem.assign(info.cuda_problem);
  to.nccl_problem.assign(info.nccl_problem);
  to.gpu_count = static_cast<std::uint32_t>(std::min(info.gpus.size(), to.gpus.size()));
  for (std::size_t i = 0; i < to.gpu_count; ++i) {
    to.gpus[i].name.assign(info.gpus[i].name);
    to.gpus[i].memory_bytes = info.gpus[i].memory_bytes;
    to.gpus[i].compute_capability = info.gpus[i].compute_capability;
    to.gpus[i].uuid.assign(info.gpus[i].uuid);
    to.gpus[i].problem.assign(info.gpus[i].problem);
    to.gpus[i].exclusive = info.gpus[i].exclusive ? 1 : 0;
    to.gpus[i].mps = info.gpus[i].mps ? 1 : 0;
  }
}

/// On a thread they are destroyed from the last to the first. Each waits for the work that it has
/// started, so the arenas go only when nothing can touch them.
struct worker_parts {
  worker_parts(port& link, actor_loader* actors)
      : arenas{link.setup().isolation}, modules{link.setup(), link.shared().running, actors} {}

  arena_table arenas;
  runtime::modules modules;
  std::unique_ptr<runtime::backend> backend;
  std::unique_ptr<runtime::processor> processor;
  std::unique_ptr<runtime::engine> engine;
};

std::unique_ptr<engine> make_engine(port& link, worker_parts& parts) {
  if (link.setup().engine == engine_kind::nccl)
    return start_nccl(link, parts.modules);
  if (link.setup().engine == engine_kind::gloo)
    return make_gloo_engine(link.bell(), link.setup().connect_limit, link.setup().address.str());
  return make_direct_engine(*parts.backend);
}

void assemble(port& link, worker_parts& parts) {
  const bool on_gpu = link.setup().backend == backend_kind::cuda;
  std::tie(parts.backend, parts.processor) =
      on_gpu ? start_cuda(link, parts.modules)
             : std::pair{make_host_backend(), make_thread_processor(parts.modules, link)};
  if (!link.setup().with_faults) {
    parts.engine = make_engine(link, parts);
    return;
  }
  auto& memory = *parts.backend;
  const auto faults = std::make_shared<fault_trigger>(link);
  parts.backend = with_faults(std::move(parts.backend), faults);
  parts.processor = with_faults(std::move(parts.processor), faults);
  parts.engine = with_faults(make_engine(link, parts), memory, faults);
  faults->pass_blocking(point::start_up);
}

/// Returns only if it was to take stock of the machine.
void serve(port& link, worker_parts& parts) {
  if (link.setup().backend == backend_kind::automatic) {
    pack(inspect_gpus(), link.shared().machine);
    link.announce_ready();
    return;
  }
  assemble(link, parts);
  comm_thread loop{link,          parts.arenas,     *parts.backend,
                   parts.modules, *parts.processor, *parts.engine};
  link.announce_ready();
  loop.run();
}

void leave_last_words(port& link, const std::exception& error) {
  const auto& setup = link.setup();
  const auto trouble =
      setup.backend == backend_kind::cuda ? trouble_with_gpu(error, setup) : worker_trouble::other;
  link.shared().last_words.assign(explain(error));
  link.shared().trouble =
      trouble == worker_trouble::other && is_limit(error) ? worker_trouble::limit : trouble;
}

/// No destructor of a part runs: after a fault they can hang.
[[noreturn]] void serve_and_exit(port& link, actor_loader* actors) {
  worker_parts parts{link, actors};
  try {
    serve(link, parts);
    std::_Exit(EXIT_SUCCESS);
  } catch (const std::exception& error) {
    leave_last_words(link, error);
    std::_Exit(EXIT_FAILURE);
  }
}

[[noreturn]] void serve_with_python(port& link, python_host& python) {
  actor_loader actors{link, python};
  std::thread comm{[&] { serve_and_exit(link, &actors); }};
  actors.work();
  comm.join(); // The work ends only by an error, which the comm thread reports.
  std::_Exit(EXIT_FAILURE);
}

/// With no `parent`, that is the service.
[[noreturn]] void run_process(std::string_view release, int socket_fd, int parent,
                              python_host* python) {
  // It is a pipe, and a worker never ends in a way that would flush it.
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0));
  // A worker whose socket closes is killed, so it stays open until the exit with a status.
  const auto socket = inherited_socket(socket_fd);
  try {
    prepare_for_limits();
    port link{socket};
    if (const auto& setup = link.setup();
        setup.version != link_version || setup.release.str() != release) {
      fmt::print(stderr, "{}\n",
                 version_mismatch(setup.release.str(), setup.version, release, link_version));
      std::_Exit(wrong_version_status);
    }
    tie_to_parent(parent != 0 ? parent : link.setup().service_pid);
    if (link.setup().backend == backend_kind::cuda)
      keep_gpu_from_forks();
    if (python != nullptr)
      serve_with_python(link, *python);
    serve_and_exit(link, nullptr);
  } catch (const std::exception& error) {
    fmt::print(stderr, "regroup-worker: {}\n", explain(error));
    std::_Exit(is_limit(error) ? limit_status : 2);
  }
}

} // namespace

int run_worker(std::string_view release) {
  ::close(worker_program_fd);
  run_process(release, worker_socket_fd, 0, nullptr);
}

void run_python_worker(int socket, int parent, python_host& python) {
  run_process(REGROUP_VERSION, socket, parent, &python);
}

bool run_worker_thread(const unique_fd& socket) try {
  port link{socket};
  worker_parts parts{link, nullptr};
  try {
    serve(link, parts);
  } catch (const std::exception& error) {
    const auto& setup = link.setup();
    if (link.shared().dismissed == 0)
      leave_last_words(link, error);
    if (setup.backend == backend_kind::cuda && service_gpus().has_faulted(setup.device))
      link.shared().context_lost = 1;
  }
  link.hang_up();
  return false;
} catch (const std::exception& error) {
  return is_limit(error);
}

} // namespace regroup::runtime
