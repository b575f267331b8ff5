// Kernels that fault or overrun, for injected faults.

#include "runtime/worker/cuda/cuda.hpp"
#include "runtime/worker/cuda/own_module.hpp"
#include "runtime/worker/cuda/stream.hpp"

namespace regroup::runtime {
namespace {

constexpr const char* bad_ptx = R"(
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

/// Owns the module that holds the bad kernels.
class loaded_bad_kernels final : public bad_kernels {
public:
  void write_wildly() override { run_to_fault(wild_write_); }
  void trap() override { run_to_fault(trap_); }

  void spin(void* stream, duration length) override {
    auto nanoseconds = static_cast<std::uint64_t>(length.count());
    void* parameter = &nanoseconds;
    REGROUP_CU(cuLaunchKernel, spin_, 1, 1, 1, 1, 1, 1, 0, static_cast<CUstream>(stream),
               &parameter, nullptr);
  }

private:
  void run_to_fault(CUfunction kernel) const {
    REGROUP_CU(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, queue_.get(), nullptr, nullptr);
    queue_.synchronize();
  }

  own_module module_{bad_ptx};
  CUfunction wild_write_ = module_["wild_write"];
  CUfunction trap_ = module_["fall_into_trap"];
  CUfunction spin_ = module_["spin"];
  stream queue_;
};

} // namespace

std::unique_ptr<bad_kernels> load_bad_kernels() {
  return std::make_unique<loaded_bad_kernels>();
}

} // namespace regroup::runtime
