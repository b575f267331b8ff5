#include "runtime/ledger/containers/heap.hpp"

#include "runtime/base/ensure.hpp"

#include <iterator>

namespace regroup::runtime {

void heap::add_arena(arena_id arena, std::uint64_t bytes) {
  arenas_.emplace(arena, bytes);
  capacity_ += bytes;
  add_free({arena, 0}, bytes);
}

std::vector<arena_id> heap::remove_empty_arenas() {
  auto removed = empty_arenas();
  remove_arenas(removed);
  empty_at_sweep_.clear();
  return removed;
}

std::vector<arena_id> heap::remove_unused_arenas() {
  auto removed = std::move(empty_at_sweep_);
  remove_arenas(removed);
  empty_at_sweep_ = empty_arenas();
  return removed;
}

std::vector<arena_id> heap::empty_arenas() {
  merge_recent();
  std::vector<arena_id> empty;
  for (const auto& [arena, bytes] : arenas_) {
    if (const auto block = by_place_.find({arena, 0});
        block != by_place_.end() && block->second == bytes)
      empty.push_back(arena);
  }
  return empty;
}

void heap::remove_arenas(const std::vector<arena_id>& empty) {
  for (const auto arena : empty) {
    remove_free(by_place_.find({arena, 0}));
    capacity_ -= arenas_.extract(arena).mapped();
  }
}

std::optional<place> heap::take(std::uint64_t bytes) {
  if (!recent_.empty() && recent_.back().second == bytes) {
    const auto block = recent_.back().first;
    recent_.pop_back();
    used_ += bytes;
    return block;
  }
  merge_recent();
  const auto fit = by_size_.lower_bound({bytes, place{}});
  if (fit == by_size_.end())
    return std::nullopt;
  const auto [size, block] = *fit;
  remove_free(by_place_.find(block));
  std::erase(empty_at_sweep_, block.arena);
  if (size > bytes)
    add_free(block + bytes, size - bytes);
  used_ += bytes;
  return block;
}

std::optional<place> heap::take_arena(std::uint64_t bytes) {
  merge_recent();
  for (auto fit = by_size_.lower_bound({bytes, place{}});
       fit != by_size_.end() && fit->first == bytes; ++fit) {
    if (const auto block = fit->second; arenas_.at(block.arena) == bytes) {
      remove_free(by_place_.find(block));
      std::erase(empty_at_sweep_, block.arena);
      used_ += bytes;
      return block;
    }
  }
  return std::nullopt;
}

void heap::remove_taken_arena(arena_id arena) {
  const auto bytes = arenas_.extract(arena).mapped();
  capacity_ -= bytes;
  used_ -= bytes;
}

void heap::give(place block, std::uint64_t bytes) {
  constexpr std::size_t most_recent = 1024;
  if (recent_.size() == most_recent)
    merge_recent();
  recent_.emplace_back(block, bytes);
  used_ -= bytes;
}

void heap::check_invariants() const {
  auto accounted = used_;
  for (const auto& [block, bytes] : by_place_)
    accounted += bytes;
  for (const auto& [block, bytes] : recent_)
    accounted += bytes;
  ensure(accounted == capacity_ && by_place_.size() == by_size_.size(),
         "each byte of a heap is taken or free");
}

void heap::merge_recent() {
  for (const auto& [block, bytes] : recent_)
    merge(block, bytes);
  recent_.clear();
}

void heap::merge(place block, std::uint64_t bytes) {
  if (const auto after = by_place_.find(block + bytes); after != by_place_.end()) {
    bytes += after->second;
    remove_free(after);
  }
  if (const auto after = by_place_.lower_bound(block); after != by_place_.begin()) {
    if (const auto before = std::prev(after); before->first + before->second == block) {
      block = before->first;
      bytes += before->second;
      remove_free(before);
    }
  }
  add_free(block, bytes);
}

void heap::add_free(place block, std::uint64_t bytes) {
  by_place_.emplace(block, bytes);
  by_size_.emplace(bytes, block);
}

void heap::remove_free(free_blocks::iterator block) {
  by_size_.erase({block->second, block->first});
  by_place_.erase(block);
}

} // namespace regroup::runtime
