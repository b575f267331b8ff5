#include "runtime/worker/cuda/cuda.hpp"

#include "runtime/worker/cuda/api.hpp"
#include "runtime/worker/cuda/cuda_backend.hpp"
#include "runtime/worker/cuda/cuda_processor.hpp"
#include "runtime/worker/cuda/nccl_engine.hpp"

namespace regroup::runtime {

std::pair<std::unique_ptr<backend>, std::unique_ptr<processor>> start_cuda(port& link,
                                                                           modules& code) {
  link.set_device(find_gpu(link.setup().gpu.str()));
  enter_context(link.setup().device);
  ignore_captures();
  const auto resident = std::make_shared<resident_kernel>();
  return {make_cuda_backend(link.setup().device, resident, link.shared()),
          make_cuda_processor(link, code, resident)};
}

std::unique_ptr<engine> start_nccl(port& link, modules& code) {
  auto* context = enter_context(link.setup().device);
  if (link.setup().spare)
    warm_nccl(context, link.bell());
  return make_nccl_engine(context, link.bell(), code, link.on_thread());
}

} // namespace regroup::runtime
