#pragma once

#include "runtime/ledger/records/job.hpp"

#include <regroup/failure.hpp>

#include <optional>

namespace regroup::runtime {

/// Refuses a group in which one operation writes what another uses. It owns only the working memory
/// of that check.
class group_checker {
public:
  std::optional<failure> check(const job& work);

private:
  struct used_region {
    region bytes;
    /// This is the index in `job::io`.
    std::size_t user = 0;
    bool writes = false;
  };

  /// This says who has used an allocation in the group numbered `group`: one item of `job::io`, or
  /// `several`.
  struct users {
    std::uint64_t group = 0;
    std::uint32_t user = none;
  };

  static constexpr std::uint32_t several = none;

  bool find_shared(const job& work);

  std::uint64_t group_ = 0;
  /// This has an item for each allocation.
  std::vector<users> users_;
  std::vector<used_region> uses_;
};

} // namespace regroup::runtime
