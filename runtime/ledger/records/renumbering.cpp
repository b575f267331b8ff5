#include "runtime/ledger/records/renumbering.hpp"

#include "runtime/link/instruction.hpp"
#include "runtime/link/shape.hpp"

#include <cstring>
#include <utility>

namespace regroup::runtime {
namespace {

/// A task that is sent to a team is told its place in that.
void tell_place(std::byte* code, std::uint32_t member, std::size_t members) {
  instruction head;
  std::memcpy(&head, code, sizeof head);
  if (head.members == 0)
    return;
  head.member = static_cast<std::uint16_t>(member);
  head.members = static_cast<std::uint16_t>(members);
  std::memcpy(code, &head, sizeof head);
}

void renumber(program& run, renumbering members, std::size_t left) {
  const auto steps = std::exchange(run.steps, {});
  std::size_t next = 0;
  for (const auto phase : std::exchange(run.phases, {})) {
    const auto before = run.steps.size();
    for (; next < phase.end; ++next) {
      auto step = steps[next];
      if (step.member != none) {
        step.member = members[step.member];
        if (step.member == none)
          continue;
        tell_place(&run.code[step.at], step.member, left);
      }
      run.steps.push_back(step);
    }
    if (run.steps.size() != before)
      run.phases.push_back({static_cast<std::uint32_t>(run.steps.size()), phase.communicates});
  }
  for (auto& used : run.uses)
    used.member = members[used.member];
  std::erase_if(run.uses, [](const use& used) { return used.member == none; });
}

} // namespace

void renumber(job& work, renumbering members) {
  for (auto& what : work.operations) {
    const auto& form = shape_of(what.kind);
    if (form.rooted())
      what.root = static_cast<std::uint16_t>(members[what.root]);
    if (form.output.held_by == holder::peer)
      what.peer = static_cast<std::uint16_t>(members[what.peer]);
  }
  keep_survivors(work.ranks, members);
  keep_survivors(work.io, members);
  if (work.is(request_kind::program))
    renumber(*work.program, members, work.ranks.size());
}

} // namespace regroup::runtime
