#include "runtime/ledger/records/staging.hpp"

#include "runtime/link/shape.hpp"

#include <fmt/core.h>

namespace regroup::runtime {

bool stage_outputs(job& work, const engine_traits& engine) {
  bool any = false;
  auto own = work.io.begin();
  for (const auto& what : work.operations) {
    const auto& form = shape_of(what.kind);
    bool wanted = !engine.runs_segments || form.reduces;
    for (const auto end = own + std::ssize(work.ranks); own != end; ++own) {
      if (!own->in_place)
        continue;
      any = own->staged = true;
      own->takes_scratch = wanted;
      wanted &= !engine.runs_segments || !form.one_result();
    }
  }
  return any;
}

std::uint64_t scratch_bytes(const job& work, std::size_t member) {
  std::uint64_t bytes = 0;
  if (work.is(request_kind::program)) {
    for (const auto& used : work.program->uses)
      bytes += used.member == member && work.program->saves(used) && !used.fresh
                   ? scratch_bytes(used.bytes)
                   : 0;
    return bytes;
  }
  for (std::size_t i = 0; i < work.operations.size(); ++i)
    bytes += scratch_bytes(work.io_of(i, member));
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
