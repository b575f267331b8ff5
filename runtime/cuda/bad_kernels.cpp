// Kernels that fault or overrun, for injected faults.

#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/stream.hpp"

namespace regroup::runtime {
namespace {

constexpr const char* source = R"(
  .version 7.0
  .target sm_75
  .address_size 64

  .visible .entry wild_write() {
    .reg .b64 %address;
    mov.u64 %address, 4096;
    st.volatile.global.u64 [%address], %address;
    ret;
  }

  .visible .entry fall_into_trap() {
    trap;
  }

  .visible .entry spin(.param .u64 nanoseconds) {
    .reg .b64 %end, %now;
    .reg .pred %early;
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
  again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra again;
    ret;
  })";

struct bad_kernels {
  bad_kernels() {
    CUmodule module = nullptr;
    REGROUP_CU(cuModuleLoadData, &module, source);
    REGROUP_CU(cuModuleGetFunction, &wild_write, module, "wild_write");
    REGROUP_CU(cuModuleGetFunction, &trap, module, "fall_into_trap");
    REGROUP_CU(cuModuleGetFunction, &spin, module, "spin");
  }

  CUfunction wild_write = nullptr;
  CUfunction trap = nullptr;
  CUfunction spin = nullptr;
  stream queue;
};

/// A worker has one context, which ends with the process.
const bad_kernels& loaded() {
  static const bad_kernels all;
  return all;
}

void run_to_fault(CUfunction kernel) {
  REGROUP_CU(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, loaded().queue.get(), nullptr, nullptr);
  loaded().queue.synchronize();
}

} // namespace

void load_bad_kernels() {
  loaded();
}

void run_wild_kernel() {
  run_to_fault(loaded().wild_write);
}

void run_trapping_kernel() {
  run_to_fault(loaded().trap);
}

void launch_spinning_kernel(void* stream, duration length) {
  auto nanoseconds = static_cast<std::uint64_t>(length.count());
  void* parameter = &nanoseconds;
  REGROUP_CU(cuLaunchKernel, loaded().spin, 1, 1, 1, 1, 1, 1, 0, static_cast<CUstream>(stream),
             &parameter, nullptr);
}

} // namespace regroup::runtime
