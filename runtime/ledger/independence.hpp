#pragma once

#include "runtime/ledger/job.hpp"

#include <regroup/failure.hpp>

#include <optional>

namespace regroup::runtime {

/// Refuses a group in which one operation writes what another uses.
class independence {
public:
  std::optional<failure> check(const job& work);

private:
  struct use {
    region bytes;
    std::size_t part = 0;
    bool writes = false;
  };

  /// Who has used an allocation in the group numbered `group`: one part, or `several`.
  struct users {
    std::uint64_t group = 0;
    std::uint32_t part = none;
  };

  static constexpr std::uint32_t several = none;

  bool find_shared(const job& work);

  std::uint64_t group_ = 0;
  /// By allocation.
  std::vector<users> users_;
  std::vector<use> uses_;
};

} // namespace regroup::runtime
