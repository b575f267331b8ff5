#include "runtime/cuda/nccl_collectives.hpp"

namespace regroup::runtime {
namespace {

ncclDataType_t nccl_type(dtype type) {
  switch (type) {
  case dtype::i8: return ncclInt8;
  case dtype::u8: return ncclUint8;
  case dtype::i32: return ncclInt32;
  case dtype::u32: return ncclUint32;
  case dtype::i64: return ncclInt64;
  case dtype::u64: return ncclUint64;
  case dtype::f16: return ncclFloat16;
  case dtype::bf16: return ncclBfloat16;
  case dtype::f32: return ncclFloat32;
  case dtype::f64: return ncclFloat64;
  case dtype::f8e4m3: return ncclFloat8e4m3;
  case dtype::f8e5m2: break;
  }
  return ncclFloat8e5m2;
}

ncclRedOp_t nccl_op(op reduction, int members) {
  switch (reduction) {
  case op::prod: return ncclProd;
  case op::min: return ncclMin;
  case op::max: return ncclMax;
  // With one rank, NCCL 2.28's float average leaves the last element of some counts unwritten and
  // refuses fp8. The sum of one is its average.
  case op::avg: return members == 1 ? ncclSum : ncclAvg;
  case op::sum: break;
  }
  return ncclSum;
}

} // namespace

void launch_collectives(nccl_communicator& comm, std::span<const task> tasks, CUstream queue) {
  comm.note(nccl().ncclGroupStart(), "ncclGroupStart");
  for (const auto& [next, input, output] : tasks) {
    const auto& what = next.what;
    comm.note(nccl().ncclAllReduce(input, output, what.count, nccl_type(what.type),
                                   nccl_op(what.reduction, comm.members()), comm.get(), queue),
              "ncclAllReduce");
  }
  comm.note(nccl().ncclGroupEnd(), "ncclGroupEnd");
}

} // namespace regroup::runtime
