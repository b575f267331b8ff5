#pragma once

#include <regroup/ids.hpp>

#include <vector>

namespace regroup::runtime {

/// Owns one `T` for each rank of a world.
template <class T>
class per_rank {
public:
  explicit per_rank(int ranks) : items_(static_cast<std::size_t>(ranks)) {}

  T& operator[](rank_id id) { return items_[static_cast<std::size_t>(id)]; }
  const T& operator[](rank_id id) const { return items_[static_cast<std::size_t>(id)]; }

  rank_id size() const { return static_cast<rank_id>(items_.size()); }
  auto begin() { return items_.begin(); }
  auto end() { return items_.end(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

private:
  std::vector<T> items_;
};

} // namespace regroup::runtime
