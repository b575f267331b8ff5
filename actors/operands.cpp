#include "actors/operands.hpp"

#include <algorithm>

namespace regroup::actors {
namespace {

using runtime::collective_call;
using runtime::step_kind;

/// An empty handle is a field that was left out.
std::span<const any_buffer> if_given(const any_buffer& buffer) {
  return {&buffer, buffer.id().world == 0 ? 0U : 1U};
}

runtime::id_list ids_of(std::span<const any_buffer> buffers) {
  return {buffers.empty() ? nullptr : &buffers.front().id(), buffers.size(), sizeof(any_buffer)};
}

} // namespace

collective_call operands::read(const all_reduce& request) {
  return make(step_kind::all_reduce, request.inputs, request.outputs, no_rank, request.op);
}

collective_call operands::read(const reduce& request) {
  return make(step_kind::reduce, request.inputs, if_given(request.output), request.root,
              request.op);
}

collective_call operands::read(const reduce_scatter& request) {
  return make(step_kind::reduce_scatter, request.inputs, request.outputs, no_rank, request.op);
}

collective_call operands::read(const broadcast& request) {
  return make(step_kind::broadcast, if_given(request.input), request.outputs, request.root);
}

collective_call operands::read(const all_gather& request) {
  return make(step_kind::all_gather, request.inputs, request.outputs);
}

collective_call operands::read(const gather& request) {
  return make(step_kind::gather, request.inputs, if_given(request.output), request.root);
}

collective_call operands::read(const scatter& request) {
  return make(step_kind::scatter, if_given(request.input), request.outputs, request.root);
}

collective_call operands::read(const all_to_all& request) {
  return make(step_kind::all_to_all, request.inputs, request.outputs);
}

collective_call operands::read(const all_to_all_v& request) {
  auto call = make(step_kind::all_to_all_v, request.inputs, request.outputs);
  call.counts = request.counts;
  return call;
}

collective_call operands::read(const send_recv& request) {
  auto call = make(step_kind::send_recv, {&request.from, 1}, {&request.to, 1}, request.from.rank());
  call.peer = request.to.rank();
  return call;
}

collective_call operands::read(const collective& request) {
  return std::visit([this](const auto& held) { return read(held); }, request);
}

collective_call operands::make(step_kind kind, std::span<const any_buffer> inputs,
                               std::span<const any_buffer> outputs, rank_id root,
                               const reduction& how) {
  factors_.clear();
  if (const auto* scalars = how.scalars())
    std::ranges::transform(*scalars, std::back_inserter(factors_), factor_of);
  return {.kind = kind,
          .reduction = how.plain(),
          .root = root,
          .inputs = ids_of(inputs),
          .outputs = ids_of(outputs),
          .scaled = how.premultiplied(),
          .factors = factors_};
}

} // namespace regroup::actors
