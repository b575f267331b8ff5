#include "runtime/worker/stored_sequence.hpp"

#include "runtime/worker/binding.hpp"

namespace regroup::runtime {
namespace {

/// Returns whether that has changed anything.
bool overwrite(void* to, const void* from, std::size_t bytes) {
  const bool differs = bytes != 0 && std::memcmp(to, from, bytes) != 0;
  if (differs)
    std::memcpy(to, from, bytes);
  return differs;
}

bool replace_operand(bound_item& work, const patch& how, const regroup_buffer& given) {
  auto& own = work.operands.at(how.at);
  if (own.data == given.data && own.count == given.count)
    return false;
  own = given;
  if (work.code.code == opcode::kernel)
    std::memcpy(&work.arguments.at(how.bytes), static_cast<void*>(&own.data), sizeof own.data);
  return true;
}

/// Returns whether the step has changed.
bool apply_patch(stored_part::step& step, const patch& how, const bound_item& run) {
  auto& work = step.work;
  const auto point = [&](std::byte*& address) {
    auto* given = static_cast<std::byte*>(run.operands.at(how.from).data);
    return std::exchange(address, given) != given;
  };
  const auto fill = [&](void* to) {
    return overwrite(to, run.arguments.data() + how.from, how.bytes);
  };
  switch (how.to) {
  case patch::target::operand: return replace_operand(work, how, run.operands.at(how.from));
  case patch::target::input: return point(work.input);
  case patch::target::output: return point(work.output);
  case patch::target::factor: return point(work.factor);
  case patch::target::arguments: return fill(work.arguments.data() + how.at);
  case patch::target::scalar: return fill(&work.operands.at(0).count);
  case patch::target::grid: return fill(work.code.shape.grid.data());
  case patch::target::count: return fill(&work.item.what.count);
  case patch::target::factor_bits: return fill(&work.item.factor_bits);
  case patch::target::fingerprint: break;
  }
  return fill(&step.fingerprint);
}

} // namespace

void stored_part::add(step next) {
  if (!next.patches.empty())
    variable_.push_back(steps_.size());
  steps_.push_back(std::move(next));
}

void stored_part::update(const bound_item& run) {
  for (const auto index : variable_) {
    auto& own = steps_[index];
    for (const auto& each : own.patches)
      own.revision += apply_patch(own, each, run) ? 1U : 0U;
  }
}

stored_sequence::stored_sequence(byte_view file, rank_id rank, arena_table& arenas) {
  while (!file.empty()) {
    const auto head = take<stored_step>(file);
    const auto tail = file.first(head.tail_bytes);
    file = file.subspan(tail.size());
    std::vector<patch> patches(head.patches);
    for (auto& each : patches)
      each = take<patch>(file);
    if (head.rank != rank)
      continue;
    auto& part = parts_[head.part];
    if (!part)
      part = std::make_shared<stored_part>();
    part->add({bind_item(head.item, tail, arenas), std::move(patches)});
  }
}

} // namespace regroup::runtime
