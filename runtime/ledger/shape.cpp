#include "runtime/ledger/shape.hpp"

#include <fmt/core.h>

namespace regroup::runtime {
namespace {

template <class... Args>
failure invalid(rank_id rank, fmt::format_string<Args...> format, Args&&... args) {
  return {errc::invalid_argument, rank, fmt::format(format, std::forward<Args>(args)...)};
}

/// Checks that `list` holds one buffer on each rank in turn, all like `model`.
std::optional<failure> check_list(std::string_view name, std::span<const buffer_id> list,
                                  const buffer_id& model, std::span<const rank_id> ranks,
                                  const allocations& memory) {
  if (list.size() != ranks.size())
    return invalid(list.size() < ranks.size() ? ranks[list.size()] : no_rank,
                   "{} holds {} buffers for {} ranks", name, list.size(), ranks.size());
  for (std::size_t i = 0; i < list.size(); ++i) {
    const auto& buffer = list[i];
    const argument which{name, static_cast<int>(i)};
    if (auto problem = memory.check(buffer, which))
      return problem;
    if (buffer.rank != ranks[i])
      return invalid(ranks[i], "{} is on rank {}, not on rank {}", to_string(which), buffer.rank,
                     ranks[i]);
    if (buffer.type != model.type)
      return invalid(ranks[i], "{} has type {}, but inputs[0] has {}", to_string(which),
                     name_of(buffer.type), name_of(model.type));
    if (buffer.count != model.count)
      return invalid(ranks[i], "{} has {} elements, but inputs[0] has {}", to_string(which),
                     buffer.count, model.count);
  }
  return std::nullopt;
}

} // namespace

std::optional<failure> add_collective(job& to, const collective_call& call,
                                      const allocations& memory) {
  if (!is_valid(call.reduction))
    return invalid(no_rank, "op {} is not a reduction", static_cast<int>(call.reduction));
  const auto model = call.inputs.empty() ? buffer_id{} : call.inputs.front();
  if (auto problem = check_list("inputs", call.inputs, model, to.ranks, memory))
    return problem;
  if (!call.outputs.empty()) {
    if (auto problem = check_list("outputs", call.outputs, model, to.ranks, memory))
      return problem;
  }
  for (std::size_t i = 0; i < to.ranks.size(); ++i) {
    const auto input = region_of(call.inputs[i]);
    const auto output = call.outputs.empty() ? input : region_of(call.outputs[i]);
    if (input != output && overlap(input, output))
      return invalid(to.ranks[i], "inputs[{0}] and outputs[{0}] overlap without being equal", i);
    to.parts.push_back({input, output, input == output});
  }
  to.operations.push_back({call.kind, model.type, call.reduction, model.count});
  return std::nullopt;
}

} // namespace regroup::runtime
