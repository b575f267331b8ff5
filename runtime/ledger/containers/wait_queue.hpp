#pragma once

#include <cstdint>
#include <iterator>
#include <limits>
#include <list>
#include <map>

namespace regroup::runtime {

/// Owns the order of entries that wait: the lowest turn is first, and within a turn the one that
/// came first. Any entry can leave without a search, and adding to the last turn takes constant
/// time.
class wait_queue {
public:
  static constexpr std::uint64_t last_turn = std::numeric_limits<std::uint64_t>::max();

  struct item;

  /// A position lasts until its item is removed, even if the queue is moved.
  using position = std::list<item>::iterator;
  /// This maps each turn but `last_turn` to its last item.
  using turn_ends = std::map<std::uint64_t, position>;

  struct item {
    std::uint32_t entry = 0;
    std::uint32_t member = 0;
    std::uint64_t turn = last_turn;
    /// The queue fills this in.
    turn_ends::iterator end_of_turn{};
  };

  wait_queue() = default;
  wait_queue(wait_queue&&) = default;
  wait_queue& operator=(wait_queue&&) = default;

  bool empty() const { return items_.empty(); }
  std::size_t size() const { return items_.size(); }
  const item& front() const { return items_.front(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

  position add(const item& next) {
    if (cached_.empty())
      cached_.emplace_back();
    const auto at = cached_.begin();
    *at = next;
    items_.splice(next.turn == last_turn ? items_.end() : extend_turn(at), cached_, at);
    return at;
  }

  void remove(position at) {
    if (at->turn != last_turn)
      shorten_turn(at);
    if (cached_.size() < most_cached)
      cached_.splice(cached_.begin(), items_, at);
    else
      items_.erase(at);
  }

  /// Removes the first item, and returns its entry.
  std::uint32_t take_front() {
    const auto first = front().entry;
    remove(items_.begin());
    return first;
  }

private:
  static constexpr std::size_t most_cached = 1024;

  /// Returns the item that `added` goes before.
  position extend_turn(position added) {
    const auto later = ends_.upper_bound(added->turn);
    const auto before =
        later == ends_.begin() ? items_.begin() : std::next(std::prev(later)->second);
    added->end_of_turn = ends_.insert_or_assign(later, added->turn, added);
    return before;
  }

  void shorten_turn(position leaving) {
    const auto last = leaving->end_of_turn;
    if (last->second != leaving)
      return;
    if (leaving != items_.begin() && std::prev(leaving)->turn == leaving->turn)
      --last->second;
    else
      ends_.erase(last);
  }

  std::list<item> items_;
  std::list<item> cached_;
  turn_ends ends_;
};

} // namespace regroup::runtime
