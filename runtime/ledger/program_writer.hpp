#pragma once

#include "runtime/ledger/call.hpp"
#include "runtime/ledger/footprint.hpp"
#include "runtime/link/instruction.hpp"
#include "runtime/link/routine.hpp"

namespace regroup::runtime {

/// The arguments of one request may list this many ranges.
inline constexpr std::size_t most_ranges = std::size_t{1} << 16U;
/// The instructions of one request may take this many bytes.
inline constexpr std::size_t largest_program = 256 * mib;

/// An argument is a buffer, or else a value.
struct argument_call {
  std::optional<buffer_id> buffer{};
  access mode = access::read;
  /// If this is not null, the routine uses only these ranges of the buffer.
  const std::vector<element_range>* ranges = nullptr;
  byte_view value{};
  std::size_t alignment = 1;
};

/// This calls a kernel or task on one rank.
struct routine_call {
  /// All fields of the head but `operands` are set.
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

/// One of the buffers that an actor has made.
struct actor_memory {
  buffer_id buffer{};
  actor_role role = actor_role::state;
};

/// This begins the call of an actor, which a routine on each of `ranks` then makes.
struct actor_call {
  module_id actor = 0;
  std::span<const rank_id> ranks{};
  std::span<const actor_memory> memory{};
  actor_role first_read_role = actor_role::record;
  byte_view message{};
};

/// Turns steps, as a client asked for them, into a program, and checks each as it is added. It owns
/// what it must remember between steps.
class program_writer {
public:
  /// Fills the empty program of `to`. If `to` has a team, its ranks are set and no step may name
  /// another. With `one_stream`, that team's collectives run in stream order with its instructions.
  program_writer(job& to, const allocation_table& memory, std::span<const rank_id> team,
                 int world_size, bool one_stream);

  /// Returns the ranks of the team that the request names.
  std::span<const rank_id> team() const { return team_; }

  std::optional<failure> add(const collective_call& call);
  std::optional<failure> add(const built_in_call& call);
  std::optional<failure> add(const routine_call& call);
  std::optional<failure> add(const actor_call& call);
  /// With `compiles` the module is a source, which the first of the ranks compiles for all.
  void add_load(module_id module, bool compiles, std::span<const rank_id> ranks);
  void add_actor_load(module_id actor, std::span<const rank_id> ranks) {
    program_.actor = actor;
    add_load(actor, false, ranks);
  }

  void finish();

private:
  std::optional<failure> find_member(rank_id rank, std::uint32_t& member);
  std::optional<failure> add_buffer(const routine_call& call, int index, std::uint32_t position);
  std::optional<failure> lay_out_parameters(const routine_call& call);
  std::optional<failure> lay_out_struct(const routine_call& call);
  operand operand_of(const buffer_id& buffer) const;
  void emit(std::uint32_t member, const instruction& head);
  void extend_phase(bool collective);

  job& job_;
  program& program_;
  const allocation_table& memory_;
  std::span<const rank_id> team_;
  int world_size_;
  bool one_stream_;
  footprint footprint_;
  std::size_t ranges_ = 0;
  bool phase_open_ = false;
  /// These belong to the instruction that is being written.
  std::vector<operand> operands_;
  std::vector<std::byte> arguments_;
};

} // namespace regroup::runtime
