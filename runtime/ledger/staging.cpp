#include "runtime/ledger/staging.hpp"

#include "runtime/link/shape.hpp"
#include "runtime/ledger/state.hpp"

#include <fmt/core.h>

namespace regroup::runtime {

bool stage_outputs(job& work, bool direct) {
  bool any = false;
  auto piece = work.parts.begin();
  for (const auto& what : work.operations) {
    const auto& form = shape_of(what.kind);
    bool wanted = !direct || form.reduces;
    for (const auto end = piece + std::ssize(work.ranks); piece != end; ++piece) {
      if (!piece->in_place)
        continue;
      any = piece->staged = true;
      piece->takes_scratch = wanted;
      wanted &= !direct || !form.one_result();
    }
  }
  return any;
}

std::uint64_t scratch_bytes(const job& work, std::size_t member) {
  std::uint64_t bytes = 0;
  if (work.program) {
    for (const auto& used : work.program->uses)
      bytes += used.member == member && work.program->saves(used) ? scratch_bytes(used.bytes) : 0;
    return bytes;
  }
  for (std::size_t i = 0; i < work.operations.size(); ++i)
    bytes += scratch_bytes(work.part_of(i, member));
  return bytes;
}

std::optional<failure> check_scratch(const job& work, std::uint64_t limit) {
  for (std::size_t member = 0; member < work.ranks.size(); ++member) {
    if (const auto bytes = scratch_bytes(work, member); bytes > limit)
      return failure{errc::out_of_memory, work.ranks[member],
                     fmt::format("in place, this needs {} bytes of scratch, and scratch_limit is "
                                 "{}: raise it, run out of place, or waive all_or_nothing",
                                 bytes, limit)};
  }
  return std::nullopt;
}

} // namespace regroup::runtime
