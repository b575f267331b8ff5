#include "runtime/ledger/containers/range_trees.hpp"

#include <tuple>

namespace regroup::runtime {
namespace {

std::uint64_t treap_priority(std::uint64_t id) {
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15;
  id *= odd;
  return (id ^ (id >> 32U)) * odd;
}

} // namespace

void range_trees::insert(id& root, id added, byte_range range) {
  if (added >= members_.size())
    members_.resize(std::size_t{added} + 1);
  const auto own = node_for(root, range);
  const auto next = std::exchange(nodes_[own].first_member, added);
  members_[added] = {own, none, next};
  if (next != none)
    members_[next].previous = added;
}

void range_trees::erase(id& root, id gone) {
  const auto [own, previous, next] = members_[gone];
  (previous == none ? nodes_[own].first_member : members_[previous].next) = next;
  if (next != none) {
    members_[next].previous = previous;
  } else if (previous == none) {
    root = without(root, own);
    nodes_.recycle(own);
  }
}

/// Adds the node if the set has none for this range.
range_trees::id range_trees::node_for(id& root, byte_range range) {
  for (auto top = root; top != none;
       top = precedes(range, top) ? nodes_[top].left : nodes_[top].right) {
    if (nodes_[top].range == range)
      return top;
  }
  const auto added = nodes_.acquire();
  nodes_[added] = {range, range.end};
  const auto [before, after] = split(root, range);
  root = joined(joined(before, added), after);
  return added;
}

bool range_trees::precedes(byte_range range, id other) const {
  const auto& [begin, end] = nodes_[other].range;
  return std::tie(range.begin, range.end) < std::tie(begin, end);
}

range_trees::id range_trees::refreshed(id top) {
  auto& own = nodes_[top];
  own.largest_end = own.range.end;
  for (const auto child : {own.left, own.right}) {
    if (child != none)
      own.largest_end = std::max(own.largest_end, nodes_[child].largest_end);
  }
  return top;
}

// NOLINTBEGIN(misc-no-recursion): a tree's depth is a small multiple of its size's logarithm

void range_trees::find(id root, byte_range range, std::vector<id>& found) const {
  for (auto top = root; top != none && nodes_[top].largest_end > range.begin;
       top = nodes_[top].right) {
    find(nodes_[top].left, range, found);
    if (nodes_[top].range.begin >= range.end)
      return;
    if (nodes_[top].range.end <= range.begin)
      continue;
    for (auto each = nodes_[top].first_member; each != none; each = members_[each].next)
      found.push_back(each);
  }
}

range_trees::id range_trees::joined(id left, id right) {
  if (left == none || right == none)
    return left == none ? right : left;
  if (treap_priority(left) > treap_priority(right)) {
    nodes_[left].right = joined(nodes_[left].right, right);
    return refreshed(left);
  }
  nodes_[right].left = joined(left, nodes_[right].left);
  return refreshed(right);
}

std::pair<range_trees::id, range_trees::id> range_trees::split(id top, byte_range at) {
  if (top == none)
    return {none, none};
  auto& own = nodes_[top];
  id rest = none;
  if (!precedes(at, top)) {
    std::tie(own.right, rest) = split(own.right, at);
    return {refreshed(top), rest};
  }
  std::tie(rest, own.left) = split(own.left, at);
  return {rest, refreshed(top)};
}

range_trees::id range_trees::without(id top, id gone) {
  auto& own = nodes_[top];
  if (top == gone)
    return joined(own.left, own.right);
  auto& side = precedes(nodes_[gone].range, top) ? own.left : own.right;
  side = without(side, gone);
  return refreshed(top);
}

// NOLINTEND(misc-no-recursion)

} // namespace regroup::runtime
