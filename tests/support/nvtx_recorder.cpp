// A profiler for NVTX to load. It prints each range that is opened.

#include <nvtx3/nvToolsExt.h>

#include <iostream>
#include <string>

namespace {

int push(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* range) {
  if (range->messageType == NVTX_MESSAGE_TYPE_ASCII) // those of NCCL are not
    std::cerr << "range " + std::string{range->message.ascii} + ' ' +
                     std::to_string(range->payload.ullValue) + '\n';
  return 0;
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name
extern "C" [[gnu::visibility("default")]] int
InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable functions = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &functions, &size);
  *functions[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  return 1;
}
