#pragma once

#include <regroup/config.hpp>

#include <bitset>
#include <initializer_list>
#include <span>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup {

/// Holds a set of ranks of one world. It allocates nothing.
class rank_set {
public:
  rank_set() = default;
  rank_set(std::initializer_list<rank_id> ranks) : rank_set{std::span{ranks}} {}

  /// Throws `std::out_of_range` for a number that no rank can have.
  explicit rank_set(std::span<const rank_id> ranks) {
    for (const auto rank : ranks)
      members_.set(static_cast<std::size_t>(rank));
  }

  std::size_t size() const { return members_.count(); }

  bool contains(rank_id rank) const {
    return rank >= 0 && rank < max_ranks && members_[static_cast<std::size_t>(rank)];
  }

  /// Returns the ranks in ascending order.
  std::vector<rank_id> to_vector() const {
    std::vector<rank_id> all;
    for (rank_id rank = 0; rank < max_ranks; ++rank) {
      if (contains(rank))
        all.push_back(rank);
    }
    return all;
  }

  friend bool operator==(const rank_set&, const rank_set&) = default;

private:
  std::bitset<max_ranks> members_;
};

} // namespace regroup
#pragma GCC visibility pop
