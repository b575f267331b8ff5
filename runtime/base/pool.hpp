#pragma once

// Containers that stop allocating once they have reached their working size.

#include <cstdint>
#include <utility>
#include <vector>

namespace regroup::runtime {

/// Owns objects addressed by small indices. A recycled object keeps its state, and so its capacity.
/// References last until the next `acquire`.
template <class T, class Container = std::vector<T>>
class pool {
public:
  std::uint32_t acquire() {
    if (free_.empty()) {
      items_.emplace_back();
      return slots() - 1;
    }
    const auto index = free_.back();
    free_.pop_back();
    return index;
  }

  void recycle(std::uint32_t index) { free_.push_back(index); }

  T& operator[](std::uint32_t index) { return items_[index]; }
  const T& operator[](std::uint32_t index) const { return items_[index]; }

  std::uint32_t slots() const { return static_cast<std::uint32_t>(items_.size()); }
  std::size_t in_use() const { return items_.size() - free_.size(); }

  /// Iteration covers recycled objects too.
  auto begin() { return items_.begin(); }
  auto end() { return items_.end(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

private:
  Container items_;
  std::vector<std::uint32_t> free_;
};

/// Keeps the nodes erased from maps of one type, for later insertions.
template <class Map>
class node_cache {
public:
  using iterator = Map::iterator;

  /// Takes constant time when `key` sorts last.
  iterator insert(Map& map, const Map::key_type& key, Map::mapped_type value) {
    if (nodes_.empty())
      return map.emplace_hint(map.end(), key, std::move(value));
    auto node = std::move(nodes_.back());
    nodes_.pop_back();
    node.key() = key;
    node.mapped() = std::move(value);
    return map.insert(map.end(), std::move(node));
  }

  void erase(Map& map, iterator position) { nodes_.push_back(map.extract(position)); }

private:
  std::vector<typename Map::node_type> nodes_;
};

} // namespace regroup::runtime
