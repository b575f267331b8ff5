#include "runtime/worker/binding.hpp"

namespace regroup::runtime {
namespace {

void bind_instruction(bound_item& to, byte_view tail, arena_table& arenas) {
  to.code = take<instruction>(tail);
  const auto arguments = tail.subspan(to.code.operands * sizeof(operand));
  to.arguments.assign(arguments.begin(), arguments.end());
  to.operands.resize(to.code.operands);
  for (auto& bound : to.operands) {
    const auto given = take<operand>(tail);
    bound = {arenas.address_of(given.at), given.at.arena != 0 ? given.count : given.at.offset,
             static_cast<std::uint32_t>(given.type)};
    if (to.code.code == opcode::kernel)
      std::memcpy(&to.arguments.at(given.position), static_cast<void*>(&bound.data),
                  sizeof bound.data);
  }
}

} // namespace

bound_item bind_item(const work_item& item, byte_view tail, arena_table& arenas) {
  bound_item bound{item, arenas.address_of(item.input), arenas.address_of(item.output),
                   arenas.address_of(item.factor)};
  if (item.what.kind == work_kind::instruction)
    bind_instruction(bound, tail, arenas);
  while (item.what.kind == work_kind::all_to_all_v && !tail.empty())
    bound.counts.push_back(take<std::uint64_t>(tail));
  return bound;
}

} // namespace regroup::runtime
