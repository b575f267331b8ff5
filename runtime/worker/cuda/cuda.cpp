#include "runtime/worker/cuda/cuda.hpp"

#include "runtime/worker/cuda/api.hpp"
#include "runtime/worker/cuda/cuda_backend.hpp"
#include "runtime/worker/cuda/nccl_engine.hpp"

namespace regroup::runtime {

std::unique_ptr<backend> start_cuda(port& link) {
  link.set_device(find_gpu(link.setup().gpu.str()));
  enter_context(link.setup().device);
  ignore_captures();
  return make_cuda_backend(link.setup().device,
                           {link.shared().service.chunks, link.shared().worker.chunks});
}

std::unique_ptr<engine> start_nccl(port& link, modules& code) {
  auto* context = enter_context(link.setup().device);
  if (link.setup().spare)
    warm_nccl(context, link.bell());
  return make_nccl_engine(context, link.bell(), code, link.on_thread());
}

} // namespace regroup::runtime
