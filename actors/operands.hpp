#pragma once

#include "runtime/ledger/call.hpp"

#include <regroup/requests.hpp>

#include <vector>

namespace regroup::actors {

inline runtime::factor factor_of(const scalar& given) {
  const auto& buffer = given.on_device();
  return {given.type(), given.bits(), buffer ? std::optional{buffer->id()} : std::nullopt};
}

/// Puts a client's collective in the ledger's terms. The call that `read` returns refers to the
/// request and to this object, until the next `read`.
class operands {
public:
  runtime::collective_call read(const all_reduce& request);
  runtime::collective_call read(const reduce& request);
  runtime::collective_call read(const reduce_scatter& request);
  runtime::collective_call read(const broadcast& request);
  runtime::collective_call read(const all_gather& request);
  runtime::collective_call read(const gather& request);
  runtime::collective_call read(const scatter& request);
  runtime::collective_call read(const all_to_all& request);
  runtime::collective_call read(const all_to_all_v& request);
  runtime::collective_call read(const send_recv& request);
  runtime::collective_call read(const collective& request);

private:
  runtime::collective_call make(runtime::step_kind kind, std::span<const any_buffer> inputs,
                                std::span<const any_buffer> outputs, rank_id root = no_rank,
                                const reduction& how = {});

  std::vector<runtime::factor> factors_;
};

} // namespace regroup::actors
