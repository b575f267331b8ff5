#include "runtime/worker/cuda/profiled_range.hpp"

#include <nvtx3/nvToolsExt.h>

namespace regroup::runtime {
namespace {

nvtxDomainHandle_t domain() {
  static auto* const created = nvtxDomainCreateA("regroup");
  return created;
}

} // namespace

profiled_range::profiled_range(const char* name, std::uint64_t tag) {
  nvtxEventAttributes_t range{};
  range.version = NVTX_VERSION;
  range.size = sizeof range;
  range.messageType = NVTX_MESSAGE_TYPE_ASCII;
  range.message.ascii = name;
  range.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
  range.payload.ullValue = tag;
  nvtxDomainRangePushEx(domain(), &range);
}

profiled_range::~profiled_range() {
  nvtxDomainRangePop(domain());
}

} // namespace regroup::runtime
