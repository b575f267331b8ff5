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
  if (added >= nodes_.size())
    nodes_.resize(std::size_t{added} + 1);
  nodes_[added] = {range, range.end};
  const auto [before, after] = split(root, added);
  root = joined(joined(before, added), after);
}

bool range_trees::precedes(id a, id b) const {
  return std::tie(nodes_[a].range.begin, a) < std::tie(nodes_[b].range.begin, b);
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
    if (nodes_[top].range.end > range.begin)
      found.push_back(top);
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

std::pair<range_trees::id, range_trees::id> range_trees::split(id top, id at) {
  if (top == none)
    return {none, none};
  auto& own = nodes_[top];
  id rest = none;
  if (precedes(top, at)) {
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
  auto& side = precedes(gone, top) ? own.left : own.right;
  side = without(side, gone);
  return refreshed(top);
}

// NOLINTEND(misc-no-recursion)

} // namespace regroup::runtime
