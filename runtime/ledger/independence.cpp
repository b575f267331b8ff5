#include "runtime/ledger/independence.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

template <class F>
void for_each_region(const job& work, F visit) {
  for (std::uint32_t i = 0; i < work.parts.size(); ++i) {
    const auto& piece = work.parts[i];
    for (const auto* bytes : {&piece.input, &piece.factor, &piece.output}) {
      if (!bytes->empty())
        visit(*bytes, i, bytes == &piece.output);
    }
  }
}

} // namespace

std::optional<failure> independence::check(const job& work) {
  if (!find_shared(work))
    return std::nullopt;
  uses_.clear();
  for_each_region(work, [&](const region& bytes, std::uint32_t part, bool writes) {
    if (users_[bytes.allocation].part == several)
      uses_.push_back({bytes, part, writes});
  });
  std::ranges::sort(
      uses_, {}, [](const use& u) { return std::pair{u.bytes.allocation, u.bytes.range.begin}; });

  // A sweep. Each list is cut down to what still overlaps whenever it is searched.
  std::vector<use> readers;
  std::vector<use> writers;
  for (const auto& next : uses_) {
    for (auto* open : {&writers, &readers}) {
      if (open == &readers && !next.writes)
        continue;
      std::erase_if(*open, [&](const use& u) { return !overlap(u.bytes, next.bytes); });
      const auto clash =
          std::ranges::find_if(*open, [&](const use& u) { return u.part != next.part; });
      if (clash == open->end())
        continue;
      const auto members = work.ranks.size();
      return failure{
          errc::invalid_argument, work.ranks[next.part % members],
          fmt::format("operations[{}] and operations[{}] conflict: one writes what the other uses",
                      std::min(clash->part, next.part) / members,
                      std::max(clash->part, next.part) / members)};
    }
    (next.writes ? writers : readers).push_back(next);
  }
  return std::nullopt;
}

/// Returns whether any allocation has several users. Only those need sorting.
bool independence::find_shared(const job& work) {
  ++group_;
  bool any = false;
  for_each_region(work, [&](const region& bytes, std::uint32_t part, bool /*writes*/) {
    if (bytes.allocation >= users_.size())
      users_.resize(std::size_t{bytes.allocation} + 1);
    auto& known = users_[bytes.allocation];
    const bool shared = known.group == group_ && known.part != part;
    known = {group_, shared ? several : part};
    any |= shared;
  });
  return any;
}

} // namespace regroup::runtime
