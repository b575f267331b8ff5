#pragma once

#include "runtime/ledger/records/program.hpp"
#include "runtime/link/protocol.hpp"

#include <algorithm>
#include <span>
#include <vector>

namespace regroup::runtime {

/// What a request asks for, which decides the stages that its entry passes.
enum class request_kind : std::uint8_t {
  /// The request only waits: for the hardware, or for what came before a barrier.
  wait,
  await_buffer,
  /// The request waits as `await_buffer` does, and then has its allocation mapped read-only.
  seal,
  allocate,
  /// The request makes an allocation of the service's memory, which begins under a lease.
  borrow,
  lease,
  upload,
  download,
  copy,
  /// The request has any number of collectives. With none it waits for its team to connect.
  collective,
  program,
};

/// What one operation reads and writes on one member.
struct member_io {
  region input{};
  region output{};
  /// A PreMulSum's scalar is in this region or, if that is empty, in `factor_bits`.
  region factor{};
  std::uint64_t factor_bits = 0;
  /// From this index on, `job::counts` says how much the member sends to each other member.
  std::uint32_t counts_at = none;
  /// The caller counts on the output keeping its old contents if the request fails.
  bool in_place = false;
  /// The output is in place and that has not been waived, so it is written after the commit point.
  bool staged = false;
  /// The result waits in this member's scratch until the commit point.
  bool takes_scratch = false;

  bool idle() const { return input.empty() && output.empty(); }
};

/// A job is a validated request: operations on a set of ranks, which succeed or fail together.
/// `validator` writes it. Once it is in an entry, only a join's arrivals and shrinking change it.
struct job {
  request_kind kind = request_kind::wait;
  /// Work on one rank reads and writes these kinds of memory.
  memory_kind reads = memory_kind::device;
  memory_kind writes = memory_kind::device;
  /// The team is `none` for work that needs no communicator.
  team_id team = none;
  std::vector<rank_id> ranks;
  std::vector<operation> operations;
  /// For each operation in turn, this has one item for each member. Those of a team that a step
  /// names come first, in that team's order.
  std::vector<member_io> io;
  std::vector<std::uint64_t> counts;
  runtime::payload payload;
  /// Only a job of the kind `program` has this, and its operations are the program's collectives.
  std::unique_ptr<runtime::program> program;

  bool is(request_kind wanted) const { return kind == wanted; }
  bool has_team() const { return team != none; }
  bool is_transfer() const {
    return is(request_kind::upload) || is(request_kind::download) || is(request_kind::copy);
  }

  /// Returns whether the job is ordered as a writer of its output, and changes nothing.
  bool only_awaits() const { return is(request_kind::await_buffer) || is(request_kind::seal); }

  /// Returns whether the job makes an allocation, which is then its only output.
  bool allocates() const { return is(request_kind::allocate) || is(request_kind::borrow); }
  std::uint32_t new_slot() const { return io.front().output.allocation; }

  bool has_step_teams() const { return program && !program->teams.empty(); }

  /// Visits the teams that must stay for as long as the job does.
  template <class F>
  void for_each_team(F visit) const {
    if (has_step_teams())
      std::ranges::for_each(program->teams, visit, &program::step_team::id);
    else if (has_team())
      visit(team);
  }

  /// Returns a member's number in the team of an operation, or `none`.
  std::size_t position_in(std::size_t operation, std::size_t member) const {
    return has_step_teams() ? program->teams[program->team_of[operation]].positions[member]
                            : member;
  }

  std::span<const member_io> io_of(std::size_t operation) const {
    const auto size =
        has_step_teams() ? program->teams[program->team_of[operation]].size : ranks.size();
    return std::span{io}.subspan(operation * ranks.size(), size);
  }

  const member_io& io_of(std::size_t operation, std::size_t member) const {
    return io[(operation * ranks.size()) + member];
  }

  std::uint64_t count_between(std::size_t operation, std::size_t from, std::size_t to) const {
    return counts[io_of(operation, from).counts_at + to];
  }

  /// For a `counted` shape, lists what the member sends to each and then what it receives from
  /// each.
  void list_counts(std::size_t operation, std::size_t position,
                   std::vector<std::uint64_t>& to) const {
    const auto members =
        operations[operation].kind == work_kind::all_to_all_v ? io_of(operation).size() : 0;
    to.resize(2 * members);
    for (std::size_t other = 0; other < members; ++other) {
      to[other] = count_between(operation, position, other);
      to[members + other] = count_between(operation, other, position);
    }
  }

  /// Returns the actor that the job calls, or 0.
  module_id actor() const { return program ? program->actor : 0; }

  /// Actors share a process group, so all ranks must begin calls on several in one order.
  bool keeps_order_across_ranks() const { return actor() != 0 && ranks.size() > 1; }

  bool involves(const program::step& step, std::size_t member) const {
    if (step.member != none)
      return step.member == member;
    const auto position = position_in(step.at, member);
    return position != none && !io_of(step.at, position).idle();
  }

  template <class F>
  void for_each_input(F visit) const {
    if (is(request_kind::program)) {
      for (const auto& used : program->uses) {
        if (used.mode != access::write)
          visit(used.bytes);
      }
      return;
    }
    for (const auto& used : io) {
      visit(used.input);
      visit(used.factor);
    }
  }

  template <class F>
  void for_each_output(F visit) const {
    if (is(request_kind::program)) {
      for (const auto& used : program->uses) {
        if (used.mode != access::read)
          visit(used.bytes);
      }
      return;
    }
    for (const auto& used : io)
      visit(used.output);
  }

  /// Returns whether the job only sends from one member to another, so that the rest are
  /// bystanders.
  bool only_sends() const {
    return is(request_kind::collective) && !operations.empty() &&
           std::ranges::all_of(
               operations, [](const operation& what) { return what.kind == work_kind::send_recv; });
  }

  /// Swapping field by field takes a third of the time of three moves.
  void swap(job& other) noexcept {
    std::swap(kind, other.kind);
    std::swap(team, other.team);
    ranks.swap(other.ranks);
    operations.swap(other.operations);
    io.swap(other.io);
    counts.swap(other.counts);
    std::swap(payload, other.payload);
    program.swap(other.program);
    std::swap(reads, other.reads);
    std::swap(writes, other.writes);
  }

  /// Empties the job for another request, and keeps the memory of its lists.
  void reset(request_kind next) {
    kind = next;
    team = none;
    ranks.clear();
    operations.clear();
    io.clear();
    counts.clear();
    payload = {};
    program.reset();
    reads = writes = memory_kind::device;
  }
};

} // namespace regroup::runtime
