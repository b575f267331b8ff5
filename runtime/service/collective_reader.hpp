#pragma once

#include "runtime/ledger/call.hpp"

#include <regroup/request_list.hpp>

#include <algorithm>
#include <vector>

namespace regroup::service {

inline runtime::factor factor_of(const scalar& given) {
  const auto& buffer = given.on_device();
  return {given.type(), given.bits(), buffer ? std::optional{buffer->id()} : std::nullopt};
}

template <class... Types>
detail::type_list<Types...> alternatives_of(const std::variant<Types...>&);

/// The collectives, in the order of their shapes.
using collective_types = decltype(alternatives_of(collective{}));

template <class Request>
concept collective_request = collective_types::has<Request>;

struct collective_operands {
  std::span<const any_buffer> inputs{};
  std::span<const any_buffer> outputs{};
  std::span<const scalar> factors{};
};

/// Fields are found by their names, so a new collective needs no code here.
template <collective_request Request>
collective_operands operands_of(const Request& request) {
  // An empty handle is a field that was left out.
  [[maybe_unused]] const auto if_given = [](const any_buffer& buffer) {
    return std::span{&buffer, buffer.id().world == 0 ? 0U : 1U};
  };
  collective_operands found;
  if constexpr (requires { request.inputs; })
    found.inputs = request.inputs;
  if constexpr (requires { request.input; })
    found.inputs = if_given(request.input);
  if constexpr (requires { request.outputs; })
    found.outputs = request.outputs;
  if constexpr (requires { request.output; })
    found.outputs = if_given(request.output);
  if constexpr (requires { request.from; })
    found = {{&request.from, 1}, {&request.to, 1}};
  if constexpr (requires { request.op; }) {
    if (const auto* scalars = request.op.scalars())
      found.factors = *scalars;
  }
  return found;
}

/// Puts a client's collective in the ledger's terms, and owns the factors that this takes. The call
/// that `read` returns refers to the request and to this object, until the next `read`.
class collective_reader {
public:
  template <collective_request Request>
  runtime::collective_call read(const Request& request) {
    constexpr auto first = static_cast<std::size_t>(runtime::work_kind::all_reduce);
    runtime::collective_call call{
        .kind = static_cast<runtime::work_kind>(first + collective_types::index_of<Request>())};
    const auto given = operands_of(request);
    call.inputs = ids_of(given.inputs);
    call.outputs = ids_of(given.outputs);
    if constexpr (requires { request.root; })
      call.root = request.root;
    if constexpr (requires { request.counts; })
      call.counts = request.counts;
    if constexpr (requires { request.op; })
      read_reduction(request.op, call);
    return call;
  }

  static runtime::collective_call read(const send_recv& request) {
    return {.kind = runtime::work_kind::send_recv,
            .root = request.from.rank(),
            .peer = request.to.rank(),
            .inputs = ids_of({&request.from, 1}),
            .outputs = ids_of({&request.to, 1})};
  }

  runtime::collective_call read(const collective& request) {
    return std::visit([this](const auto& held) { return this->read(held); }, request);
  }

private:
  static runtime::id_list ids_of(std::span<const any_buffer> buffers) {
    return {buffers.empty() ? nullptr : &buffers.front().id(), buffers.size(), sizeof(any_buffer)};
  }

  void read_reduction(const reduction& how, runtime::collective_call& to) {
    factors_.clear();
    if (const auto* scalars = how.scalars())
      std::ranges::transform(*scalars, std::back_inserter(factors_), factor_of);
    to.reduction = how.plain();
    to.scaled = how.premultiplied();
    to.factors = factors_;
  }

  std::vector<runtime::factor> factors_;
};

} // namespace regroup::service
