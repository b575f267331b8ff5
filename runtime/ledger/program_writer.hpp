#pragma once

// From steps as a client asked for them to a program. Each is checked as it is added.

#include "runtime/link/instruction.hpp"
#include "runtime/link/routine.hpp"
#include "runtime/ledger/call.hpp"
#include "runtime/ledger/footprint.hpp"

namespace regroup::runtime {

/// The most ranges that the arguments of one request may list.
inline constexpr std::size_t most_ranges = std::size_t{1} << 16U;
/// Of one request's instructions.
inline constexpr std::size_t largest_program = 256 * mib;

/// A buffer, or else a value.
struct argument_call {
  std::optional<buffer_id> buffer{};
  access mode = access::read;
  /// If not null, it uses only these.
  const std::vector<element_range>* ranges = nullptr;
  byte_view value{};
  std::size_t alignment = 1;
};

/// A kernel or task on one rank.
struct routine_call {
  /// All but `operands` is set.
  instruction head;
  const runtime::routine* routine = nullptr;
  rank_id rank = no_rank;
  std::span<const argument_call> arguments{};
};

/// A fill has no `from`, and a copy or cast no `by`. An axpy goes from x to y.
struct built_in_call {
  opcode code = opcode::fill;
  buffer_id from{};
  buffer_id to{};
  factor by{};
};

class program_writer {
public:
  using verdict = std::optional<failure>;

  /// Fills the empty program of `to`. If `to` has a team, its ranks are set and no step may name
  /// another. With `one_stream`, that team's collectives run in stream order with its instructions.
  program_writer(job& to, const allocations& memory, std::span<const rank_id> team, int world_size,
                 bool one_stream);

  /// The ranks of the team that the request names.
  std::span<const rank_id> team() const { return team_; }

  verdict add(const collective_call& call);
  verdict add(const built_in_call& call);
  verdict add(const routine_call& call);
  /// If it is a source, the first of the ranks compiles it for all.
  void add_load(module_id module, bool compiles, std::span<const rank_id> ranks);

  void finish();

private:
  verdict find_member(rank_id rank, std::uint32_t& member);
  verdict add_buffer(const routine_call& call, int index, std::uint32_t position);
  verdict lay_out_parameters(const routine_call& call);
  verdict lay_out_struct(const routine_call& call);
  operand operand_of(const buffer_id& buffer) const;
  void emit(std::uint32_t member, const instruction& head);
  void extend_phase(bool collective);

  job& job_;
  program& program_;
  const allocations& memory_;
  std::span<const rank_id> team_;
  int world_size_;
  bool one_stream_;
  footprint footprint_;
  std::size_t ranges_ = 0;
  bool phase_open_ = false;
  /// Of the instruction in hand.
  std::vector<operand> operands_;
  std::vector<std::byte> arguments_;
};

} // namespace regroup::runtime
