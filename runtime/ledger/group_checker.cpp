#include "runtime/ledger/group_checker.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

template <class F>
void for_each_region(const job& work, F visit) {
  for (std::uint32_t i = 0; i < work.io.size(); ++i) {
    const auto& own = work.io[i];
    for (const auto* bytes : {&own.input, &own.factor, &own.output}) {
      if (!bytes->empty())
        visit(*bytes, i, bytes == &own.output);
    }
  }
}

} // namespace

std::optional<failure> group_checker::check(const job& work) {
  if (!find_shared(work))
    return std::nullopt;
  uses_.clear();
  for_each_region(work, [&](const region& bytes, std::uint32_t user, bool writes) {
    if (users_[bytes.allocation].user == several)
      uses_.push_back({bytes, user, writes});
  });
  std::ranges::sort(uses_, {}, [](const used_region& u) {
    return std::pair{u.bytes.allocation, u.bytes.range.begin};
  });

  // The regions are visited by their first byte. Each list is cut down to what still overlaps
  // whenever it is searched.
  std::vector<used_region> readers;
  std::vector<used_region> writers;
  for (const auto& next : uses_) {
    for (auto* open : {&writers, &readers}) {
      if (open == &readers && !next.writes)
        continue;
      std::erase_if(*open, [&](const used_region& u) { return !overlap(u.bytes, next.bytes); });
      const auto clash =
          std::ranges::find_if(*open, [&](const used_region& u) { return u.user != next.user; });
      if (clash == open->end())
        continue;
      const auto members = work.ranks.size();
      return failure{
          errc::invalid_argument, work.ranks[next.user % members],
          fmt::format("operations[{}] and operations[{}] conflict: one writes what the other uses",
                      std::min(clash->user, next.user) / members,
                      std::max(clash->user, next.user) / members)};
    }
    (next.writes ? writers : readers).push_back(next);
  }
  return std::nullopt;
}

/// Returns whether any allocation has several users. Only those need sorting.
bool group_checker::find_shared(const job& work) {
  ++group_;
  bool any = false;
  for_each_region(work, [&](const region& bytes, std::uint32_t user, bool /*writes*/) {
    if (bytes.allocation >= users_.size())
      users_.resize(std::size_t{bytes.allocation} + 1);
    auto& known = users_[bytes.allocation];
    const bool shared = known.group == group_ && known.user != user;
    known = {group_, shared ? several : user};
    any |= shared;
  });
  return any;
}

} // namespace regroup::runtime
