#pragma once

// What each collective reads and writes on each member. Validation, ordering and the engines all
// work from this table, so a new collective that fits it needs only a row.

#include "runtime/link/protocol.hpp"

#include <array>
#include <string_view>

namespace regroup::runtime {

enum class holder : std::uint8_t { everyone, root, peer };

/// A block is `operation::count` elements.
enum class extent : std::uint8_t {
  block,
  /// There is one block for each member, in the order of the members.
  block_per_member,
  /// There is a run for each member in turn, of a length that the request gives.
  counted,
};

/// The input or the output of a collective.
struct side {
  /// The name of the request's field.
  std::string_view name;
  holder held_by;
  extent size;

  bool on(const operation& what, std::size_t member) const {
    return held_by == holder::everyone ||
           member == (held_by == holder::root ? what.root : what.peer);
  }
};

/// In place, a member's smaller side is its own block of the larger, as in NCCL.
enum class aliasing : std::uint8_t { refused, allowed, if_no_input, if_no_output };

struct shape {
  std::string_view name;
  side input;
  side output;
  aliasing in_place;
  /// Whether what the members send to one place is combined, or laid side by side.
  bool reduces;

  /// Whether all who get a result get the same, for a shape that reduces.
  bool one_result() const { return input.size == extent::block; }

  bool rooted() const { return input.held_by == holder::root || output.held_by == holder::root; }
};

/// `kind` must be a collective.
inline const shape& shape_of(work_kind kind) {
  using enum holder;
  using enum extent;
  using enum aliasing;
  // clang-format off
  static constexpr auto shapes = std::to_array<shape>({
    {"all_reduce",     {"inputs", everyone, block},            {"outputs", everyone, block},            if_no_output, true},
    {"reduce",         {"inputs", everyone, block},            {"output",  root,     block},            if_no_output, true},
    {"reduce_scatter", {"inputs", everyone, block_per_member}, {"outputs", everyone, block},            if_no_output, true},
    {"broadcast",      {"input",  root,     block},            {"outputs", everyone, block},            if_no_input,  false},
    {"all_gather",     {"inputs", everyone, block},            {"outputs", everyone, block_per_member}, if_no_input,  false},
    {"gather",         {"inputs", everyone, block},            {"output",  root,     block_per_member}, allowed,      false},
    {"scatter",        {"input",  root,     block_per_member}, {"outputs", everyone, block},            allowed,      false},
    {"all_to_all",     {"inputs", everyone, block_per_member}, {"outputs", everyone, block_per_member}, refused,      false},
    {"all_to_all_v",   {"inputs", everyone, counted},          {"outputs", everyone, counted},          refused,      false},
    {"send_recv",      {"from",   root,     block},            {"to",      peer,     block},            refused,      false},
  });
  // clang-format on
  return shapes.at(static_cast<std::size_t>(kind) -
                   static_cast<std::size_t>(work_kind::all_reduce));
}

/// Elements of one member's input that go to one other member, or of its output that come from one.
struct element_run {
  std::uint64_t offset = 0;
  std::uint64_t count = 0;
};

/// Calls `visit(other, sent, received)` for each member in turn, `member` itself included. Only for
/// a `counted` shape, `counts` has what `member` sends to each and then what it receives from each.
template <class F>
void for_each_route(const operation& what, std::size_t member, std::size_t members,
                    std::span<const std::uint64_t> counts, F visit) {
  const auto& form = shape_of(what.kind);
  const bool counted = form.input.size == extent::counted;
  element_run sent;
  element_run received;
  for (std::size_t other = 0; other < members; ++other) {
    const bool sends = form.input.on(what, member) && form.output.on(what, other);
    const bool receives = form.input.on(what, other) && form.output.on(what, member);
    sent.count = sends ? what.count : 0;
    received.count = receives ? what.count : 0;
    if (counted) {
      sent.count = counts[other];
      received.count = counts[members + other];
    }
    visit(other, sent, received);
    sent.offset += form.input.size == extent::block ? 0 : sent.count;
    received.offset += form.output.size == extent::block ? 0 : received.count;
  }
}

} // namespace regroup::runtime
