#include "runtime/worker/cuda/nccl_collectives.hpp"

#include "runtime/link/shape.hpp"
#include "runtime/worker/cuda/profiled_range.hpp"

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

/// NCCL binds a PreMulSum to one communicator and copies it into each call, so one is made for the
/// call. That is also why a client's op works across rebuilds.
void reduce(nccl_communicator& comm, const bound_item& work, CUstream queue) {
  const auto& what = work.item.what;
  const auto type = nccl_type(what.type);
  auto reduction = nccl_op(what.reduction, comm.members());
  if (what.scaled) {
    auto bits = work.item.factor_bits;
    const bool on_device = work.factor != nullptr;
    comm.note(nccl().ncclRedOpCreatePreMulSum(
                  &reduction, on_device ? static_cast<void*>(work.factor) : &bits, type,
                  on_device ? ncclScalarDevice : ncclScalarHostImmediate, comm.get()),
              "ncclRedOpCreatePreMulSum");
    if (!comm.problem().empty())
      return;
  }
  if (what.kind == work_kind::all_reduce)
    comm.note(nccl().ncclAllReduce(work.input, work.output, what.count, type, reduction, comm.get(),
                                   queue),
              "ncclAllReduce");
  else if (what.kind == work_kind::reduce)
    comm.note(nccl().ncclReduce(work.input, work.output, what.count, type, reduction, what.root,
                                comm.get(), queue),
              "ncclReduce");
  else
    comm.note(nccl().ncclReduceScatter(work.input, work.output, what.count, type, reduction,
                                       comm.get(), queue),
              "ncclReduceScatter");
  if (what.scaled)
    comm.note(nccl().ncclRedOpDestroy(reduction, comm.get()), "ncclRedOpDestroy");
}

void scale(const bound_item& work, launcher& kernels) {
  const auto& what = work.item.what;
  const std::array addresses{work.input, work.output};
  const kernels::factor by{work.factor, work.item.factor_bits};
  kernels.run(kernels::segment{
      {what.count * size_of(what.type), 1, 1, what.type, op::sum, true}, addresses, {&by, 1}});
}

/// Moves bytes, not elements, so that every type works on every GPU.
void exchange(nccl_communicator& comm, const bound_item& work, CUstream queue) {
  const auto& what = work.item.what;
  const auto size = size_of(what.type);
  if (what.kind == work_kind::broadcast) {
    const auto* input = work.input != nullptr ? work.input : work.output;
    comm.note(nccl().ncclBroadcast(input, work.output, what.count * size, ncclUint8, what.root,
                                   comm.get(), queue),
              "ncclBroadcast");
    return;
  }
  if (what.kind == work_kind::all_gather) {
    comm.note(nccl().ncclAllGather(work.input, work.output, what.count * size, ncclUint8,
                                   comm.get(), queue),
              "ncclAllGather");
    return;
  }
  const auto self = static_cast<std::size_t>(comm.member());
  for_each_route(what, self, static_cast<std::size_t>(comm.members()), work.counts,
                 [&](std::size_t other, element_run sent, element_run received) {
                   const auto* from = sent.count == 0 ? nullptr : work.input + (sent.offset * size);
                   auto* to =
                       received.count == 0 ? nullptr : work.output + (received.offset * size);
                   if (from == to)
                     return;
                   if (from != nullptr)
                     comm.note(nccl().ncclSend(from, sent.count * size, ncclUint8,
                                               static_cast<int>(other), comm.get(), queue),
                               "ncclSend");
                   if (to != nullptr)
                     comm.note(nccl().ncclRecv(to, received.count * size, ncclUint8,
                                               static_cast<int>(other), comm.get(), queue),
                               "ncclRecv");
                 });
}

} // namespace

void launch_collectives(nccl_communicator& comm, std::span<const bound_item> items, CUstream queue,
                        launcher& kernels) {
  const auto& first = items.front().item;
  const profiled_range range{
      items.size() == 1 ? std::string{shape_of(first.what.kind).name}.c_str() : "group", first.tag};
  comm.note(nccl().ncclGroupStart(), "ncclGroupStart");
  for (const auto& work : items) {
    // With one rank, NCCL's PreMulSum has the faults of its average. The kernel may overtake the
    // rest of the group, whose items are independent.
    if (work.item.what.scaled && comm.members() == 1)
      scale(work, kernels);
    else if (shape_of(work.item.what.kind).reduces)
      reduce(comm, work, queue);
    else
      exchange(comm, work, queue);
  }
  kernels.launch();
  comm.note(nccl().ncclGroupEnd(), "ncclGroupEnd");
}

} // namespace regroup::runtime
