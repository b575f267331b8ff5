#include "runtime/ledger/step_checks.hpp"

#include "runtime/base/names.hpp"

#include <regroup/task.h>

namespace regroup::runtime {
namespace {

/// Errors use these names for the request's fields.
struct built_in_names {
  std::string_view by;
  std::string_view from;
  std::string_view to;
};

built_in_names names_of(opcode code) {
  switch (code) {
  case opcode::fill: return {"value", "", "to"};
  case opcode::scale: return {"factor", "buffer", "output"};
  case opcode::axpy: return {"a", "x", "y"};
  case opcode::fetch: return {"", "", "from"};
  default: return {"", "from", "to"};
  }
}

std::optional<failure> check_source(const built_in_call& call, const built_in_names& names) {
  const auto& [from, to] = std::tie(call.from, call.to);
  if (from.rank != to.rank)
    return invalid(to.rank, "{} is on rank {}, and {} on rank {}", names.from, from.rank, names.to,
                   to.rank);
  if (from.count != to.count || (from.type != to.type && call.code != opcode::cast))
    return invalid(to.rank, "{} has {} of {}, but {} has {} of {}", names.from, from.count,
                   name_of(from.type), names.to, to.count, name_of(to.type));
  if (overlap(region_of(from), region_of(to)) && (from != to || names.by.empty()))
    return invalid(to.rank, "{} and {} overlap", names.from, names.to);
  return std::nullopt;
}

std::optional<failure> check_scalar(const built_in_call& call, const built_in_names& names,
                                    const allocation_table& memory) {
  const auto& [by, to] = std::tie(call.by, call.to);
  if (by.buffer) {
    if (auto problem = memory.check(*by.buffer, {names.by}))
      return problem;
    if (by.buffer->rank != to.rank || by.buffer->count != 1)
      return invalid(to.rank, "{} is not one element on rank {}", names.by, to.rank);
    if (overlap(region_of(*by.buffer), region_of(to)))
      return invalid(to.rank, "{} lies in the output", names.by);
  }
  if (by.type != to.type)
    return invalid(to.rank, "{} has type {}, but the elements have {}", names.by, name_of(by.type),
                   name_of(to.type));
  return std::nullopt;
}

std::string describe(const argument_call& given) {
  if (given.buffer)
    return fmt::format("a buffer of {} to {}", name_of(given.buffer->type),
                       given.mode == access::read ? "read" : "write");
  return given.type ? fmt::format("a value of {}", name_of(*given.type))
                    : fmt::format("a value of {} bytes", given.value.size());
}

std::string describe(const routine::parameter& wanted) {
  const bool typed = wanted.type != REGROUP_ANY;
  const auto type = typed ? fmt::format(" of {}", name_of(static_cast<dtype>(wanted.type))) : "";
  if (wanted.kind != REGROUP_VALUE)
    return fmt::format("a buffer{} to {}", type, wanted.kind == REGROUP_READS ? "read" : "write");
  return typed ? "a value" + type : fmt::format("a value of {} bytes", wanted.bytes);
}

bool matches(const argument_call& given, const routine::parameter& wanted) {
  const auto type = given.buffer ? given.buffer->type : given.type;
  if (type && wanted.type != REGROUP_ANY && wanted.type != static_cast<std::uint32_t>(*type))
    return false;
  if (!given.buffer)
    return wanted.kind == REGROUP_VALUE && given.value.size() == wanted.bytes;
  // What is given to be overwritten may hold anything, so a task that only reads it is mistaken.
  return wanted.kind == REGROUP_READS ? given.mode != access::write
                                      : wanted.kind == REGROUP_WRITES && given.mode != access::read;
}

} // namespace

std::optional<failure> check_built_in(const built_in_call& call, const allocation_table& memory) {
  const auto names = names_of(call.code);
  const bool has_source = !names.from.empty();
  const bool may_be_host = call.code == opcode::copy;
  auto problem = has_source ? memory.check(call.from, {names.from}, may_be_host) : std::nullopt;
  problem = problem ? problem : memory.check(call.to, {names.to}, may_be_host);
  problem = problem || !has_source ? problem : check_source(call, names);
  problem = problem || names.by.empty() ? problem : check_scalar(call, names, memory);
  if (const auto bytes = call.to.count * size_of(call.to.type);
      !problem && call.code == opcode::fetch && bytes > most_returned_bytes)
    return invalid(call.to.rank,
                   "from has {} bytes, and a reply takes {}: copy it to a host buffer", bytes,
                   most_returned_bytes);
  return problem;
}

std::optional<failure> check_shape(const routine_call& call) {
  const auto& [grid, block, shared_bytes, cooperative] = call.head.shape;
  const auto& kernel = *call.routine;
  if (!within(grid, largest_grid))
    return invalid(call.rank, "grid must be from 1 x 1 x 1 to 2147483647 x 65535 x 65535");
  if (!within(block, {1024, 1024, 64}) || block[0] * block[1] * block[2] > kernel.most_threads)
    return invalid(call.rank, "block is {} x {} x {}, and {} takes from 1 to {} threads, 64 in z",
                   block[0], block[1], block[2], quote(kernel.name), kernel.most_threads);
  if (shared_bytes > kernel.most_shared_bytes)
    return invalid(call.rank, "shared_bytes is more than the {} that {} can have",
                   kernel.most_shared_bytes, quote(kernel.name));
  return std::nullopt;
}

std::optional<failure> check_arguments(const routine_call& call) {
  const auto& code = *call.routine;
  if (call.arguments.size() != code.parameters.size())
    return invalid(call.rank, "arguments holds {}, and {} takes {}", call.arguments.size(),
                   quote(code.name), code.parameters.size());
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    const auto& [given, wanted] = std::tie(call.arguments[i], code.parameters[i]);
    if (code.declared && !matches(given, wanted))
      return invalid(call.rank, "arguments[{}] is {}, and {} takes {} there", i, describe(given),
                     quote(code.name), describe(wanted));
    if (const auto has = given.buffer ? sizeof(void*) : given.value.size();
        !code.declared && has != wanted.bytes)
      return invalid(call.rank, "arguments[{}] is a {} of {} bytes, and {} takes {} bytes there", i,
                     given.buffer ? "pointer" : "value", has, quote(code.name), wanted.bytes);
  }
  return std::nullopt;
}

} // namespace regroup::runtime
