#include "runtime/ledger/call.hpp"

#include "runtime/link/shape.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

/// Reads one call, member by member, and owns the operation that it makes of it. The first buffer
/// that it meets sets the type and count.
class call_reader {
public:
  call_reader(job& to, const collective_call& call, const allocation_table& memory,
              std::optional<std::size_t> only)
      : job_{to}, call_{call}, memory_{memory}, form_{shape_of(call.kind)}, ranks_{to.ranks},
        only_{only}, what_{.kind = call.kind, .reduction = call.reduction, .scaled = call.scaled} {}

  std::optional<failure> read() {
    if (auto problem = check_outline())
      return problem;
    const auto first = job_.io.size();
    // `resize` would copy each from a temporary, which stalls the CPU.
    for (std::size_t member = 0; member < ranks_.size(); ++member)
      job_.io.emplace_back();
    for (auto member = only_.value_or(0); member < (only_ ? *only_ + 1 : ranks_.size()); ++member) {
      if (auto problem = read_member(member, job_.io[first + member]))
        return problem;
    }
    job_.operations.push_back(what_);
    return only_ ? std::nullopt : check_received(job_, job_.operations.size() - 1);
  }

private:
  /// Returns the length of a list that has an item for everyone.
  std::size_t listed() const { return only_ ? 1 : ranks_.size(); }

  static field name_of_item(const side& which, std::size_t index) {
    return {which.name, which.held_by == holder::everyone ? static_cast<int>(index) : -1};
  }

  std::optional<failure> check_handles(const side& which, const id_list& list) const {
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (!memory_.usable(list[i]))
        return memory_.check(list[i], name_of_item(which, i));
    }
    return std::nullopt;
  }

  std::optional<failure> check_outline() {
    if (!is_valid(call_.reduction))
      return invalid(no_rank, "op {} is not a reduction", static_cast<int>(call_.reduction));
    // Handles are checked first, because the root and peer of a send_recv are taken from them.
    if (auto problem = check_handles(form_.input, call_.inputs))
      return problem;
    if (auto problem = check_handles(form_.output, call_.outputs))
      return problem;
    if (form_.rooted()) {
      if (auto problem =
              find_member(call_.root, call_.peer == no_rank ? "root" : "from", what_.root))
        return problem;
    }
    if (form_.output.held_by == holder::peer) {
      if (auto problem = find_member(call_.peer, "to", what_.peer))
        return problem;
    }
    if (auto problem = check_length(form_.input, call_.inputs, aliasing::if_no_input))
      return problem;
    if (auto problem = check_length(form_.output, call_.outputs, aliasing::if_no_output))
      return problem;
    if (form_.input.size == extent::counted && call_.counts.size() != listed())
      return invalid(no_rank, "counts has {} rows, not {}", call_.counts.size(), listed());
    if (call_.scaled && call_.factors.empty())
      return invalid(no_rank, "op is a premul_sum that has been destroyed, or has no scalars");
    if (call_.factors.size() > 1 && call_.factors.size() != ranks_.size())
      return invalid(no_rank, "op has {} scalars for {} ranks", call_.factors.size(),
                     ranks_.size());
    return std::nullopt;
  }

  std::optional<failure> find_member(rank_id rank, std::string_view name,
                                     std::uint16_t& member) const {
    const auto found = std::ranges::find(ranks_, rank);
    if (found == ranks_.end())
      return invalid(rank, "{} names rank {}, which does not take part", name, rank);
    member = static_cast<std::uint16_t>(found - ranks_.begin());
    return std::nullopt;
  }

  std::optional<failure> check_length(const side& which, const id_list& list,
                                      aliasing optional) const {
    std::size_t wanted = which.held_by == holder::everyone ? listed() : 1;
    if (only_ && !which.on(what_, *only_))
      wanted = 0;
    if (list.size() == wanted || (list.empty() && form_.in_place == optional))
      return std::nullopt;
    if (only_)
      return invalid(ranks_[*only_], "{} holds {} buffers, and this rank should give {}",
                     which.name, list.size(), wanted);
    if (which.held_by != holder::everyone)
      return invalid(call_.root, "{} is missing", which.name);
    return invalid(list.size() < wanted ? ranks_[list.size()] : no_rank,
                   "{} holds {} buffers for {} ranks", which.name, list.size(), wanted);
  }

  std::optional<failure> read_member(std::size_t member, member_io& own) {
    if (auto problem = read_side(form_.input, call_.inputs, member, own.input))
      return problem;
    if (auto problem = read_side(form_.output, call_.outputs, member, own.output))
      return problem;
    if (auto problem = resolve_aliasing(member, own))
      return problem;
    if (form_.input.size == extent::counted)
      return read_counts(member, own);
    return call_.scaled ? read_factor(member, own) : std::nullopt;
  }

  std::optional<failure> read_side(const side& which, const id_list& list, std::size_t member,
                                   region& bytes) {
    if (list.empty() || !which.on(what_, member))
      return std::nullopt;
    const auto index = list.size() == 1 ? 0 : member;
    const auto& buffer = list[index];
    const auto name = name_of_item(which, index);
    const auto rank = ranks_[member];
    const std::uint64_t blocks = which.size == extent::block_per_member ? ranks_.size() : 1;
    if (buffer.rank != rank)
      return invalid(rank, "{} is on rank {}, not on rank {}", to_string(name), buffer.rank, rank);
    if (first_buffer_.name.empty()) {
      first_buffer_ = name;
      what_.type = buffer.type;
      what_.count = which.size == extent::counted ? 0 : buffer.count / blocks;
      if (buffer.count % blocks != 0)
        return invalid(rank, "{} has {} elements, which do not divide among {} ranks",
                       to_string(name), buffer.count, blocks);
    }
    if (buffer.type != what_.type)
      return invalid(rank, "{} has type {}, but {} has {}", to_string(name), name_of(buffer.type),
                     to_string(first_buffer_), name_of(what_.type));
    if (which.size != extent::counted && buffer.count != what_.count * blocks)
      return invalid(rank, "{} has {} elements, but {} calls for {}", to_string(name), buffer.count,
                     to_string(first_buffer_), what_.count * blocks);
    bytes = region_of(buffer);
    return std::nullopt;
  }

  /// Returns the block of `whole` that is this member's own.
  region own_block(const side& which, region whole, std::size_t member) const {
    if (which.size != extent::block_per_member)
      return whole;
    const auto bytes = what_.count * size_of(what_.type);
    const auto begin = whole.range.begin + (member * bytes);
    return {whole.allocation, {begin, begin + bytes}};
  }

  std::optional<failure> resolve_aliasing(std::size_t member, member_io& own) const {
    const bool holds_both = form_.input.on(what_, member) && form_.output.on(what_, member);
    if (call_.inputs.empty() && holds_both)
      own.input = own_block(form_.output, own.output, member);
    else if (call_.outputs.empty() && holds_both)
      own.output = own_block(form_.input, own.input, member);
    // In a broadcast with no input, only the root has one, but all buffers count as in place.
    own.in_place = overlap(own.input, own.output) ||
                   (call_.inputs.empty() && form_.in_place == aliasing::if_no_input);
    if (!overlap(own.input, own.output))
      return std::nullopt;
    const auto index = only_ ? 0 : member;
    const auto refuse = [&](std::string_view how) {
      return invalid(ranks_[member], "{} and {} overlap, {}",
                     to_string(name_of_item(form_.input, index)),
                     to_string(name_of_item(form_.output, index)), how);
    };
    if (form_.in_place == aliasing::refused)
      return refuse("and this collective cannot run in place");
    if (own_block(form_.input, own.input, member) != own_block(form_.output, own.output, member))
      return refuse(form_.input.size == form_.output.size
                        ? "but are not equal"
                        : "but the smaller is not this rank's block of the larger");
    return std::nullopt;
  }

  std::optional<failure> read_counts(std::size_t member, member_io& own) {
    const auto index = only_ ? 0 : member;
    const auto& row = call_.counts[index];
    if (row.size() != ranks_.size())
      return invalid(ranks_[member], "counts[{}] has {} numbers for {} ranks", index, row.size(),
                     ranks_.size());
    const auto has = own.input.range.size() / size_of(what_.type);
    std::uint64_t total = 0;
    for (const auto count : row)
      total += std::min<std::uint64_t>(count, has + 1);
    if (total != has)
      return invalid(ranks_[member],
                     "counts[{0}] does not add up to the {1} elements of inputs[{0}]", index, has);
    own.counts_at = static_cast<std::uint32_t>(job_.counts.size());
    job_.counts.insert(job_.counts.end(), row.begin(), row.end());
    return std::nullopt;
  }

  std::optional<failure> read_factor(std::size_t member, member_io& own) const {
    const auto index = call_.factors.size() == 1 ? 0 : member;
    const auto& given = call_.factors[index];
    const field name{"op's scalars", static_cast<int>(index)};
    const auto rank = ranks_[member];
    if (given.buffer) {
      if (auto problem = memory_.check(*given.buffer, name))
        return problem;
      if (given.buffer->rank != rank || given.buffer->count != 1)
        return invalid(rank, "{} is not one element on rank {}", to_string(name), rank);
      if (overlap(region_of(*given.buffer), own.output))
        return invalid(rank, "{} lies in the output", to_string(name));
      own.factor = own.idle() ? region{} : region_of(*given.buffer);
    }
    if (given.type != what_.type)
      return invalid(rank, "{} has type {}, but {} has {}", to_string(name), name_of(given.type),
                     to_string(first_buffer_), name_of(what_.type));
    own.factor_bits = given.bits;
    return std::nullopt;
  }

  job& job_;
  const collective_call& call_;
  const allocation_table& memory_;
  const shape& form_;
  std::span<const rank_id> ranks_;
  std::optional<std::size_t> only_;
  operation what_;
  field first_buffer_;
};

} // namespace

std::optional<failure> add_collective(job& to, const collective_call& call,
                                      const allocation_table& memory,
                                      std::optional<std::size_t> only) {
  return call_reader{to, call, memory, only}.read();
}

std::optional<failure> check_received(const job& work, std::size_t operation) {
  const auto& what = work.operations[operation];
  if (shape_of(what.kind).output.size != extent::counted)
    return std::nullopt;
  for (std::size_t to = 0; to < work.ranks.size(); ++to) {
    std::uint64_t sent = 0;
    for (std::size_t from = 0; from < work.ranks.size(); ++from)
      sent += work.count_between(operation, from, to);
    if (const auto has = work.io_of(operation, to).output.range.size() / size_of(what.type);
        has != sent)
      return invalid(work.ranks[to], "the output on rank {} has {} elements, but counts send it {}",
                     work.ranks[to], has, sent);
  }
  return std::nullopt;
}

std::string describe(const operation& what, std::span<const rank_id> ranks) {
  const auto& form = shape_of(what.kind);
  auto text = form.input.size == extent::counted
                  ? fmt::format("{} of {}", form.name, name_of(what.type))
                  : fmt::format("{} of {} {}", form.name, what.count, name_of(what.type));
  if (form.reduces)
    text += fmt::format(" with {}", what.scaled ? "premul_sum" : name_of(what.reduction));
  if (form.rooted())
    text += fmt::format(" and root {}", ranks[what.root]);
  return text;
}

} // namespace regroup::runtime
