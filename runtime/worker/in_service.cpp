#include "runtime/worker/in_service.hpp"

#include "runtime/worker/cuda/cuda.hpp"
#include "runtime/worker/worker.hpp"

const regroup::runtime::in_service* regroup_in_service() {
  using namespace regroup::runtime;
  static constexpr in_service table{link_version, REGROUP_VERSION, run_worker_thread, service_gpus,
                                    run_python_worker};
  return &table;
}
