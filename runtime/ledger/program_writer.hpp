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
  /// The value's type, if it is an element.
  std::optional<dtype> type{};
};

/// This calls a kernel or task on one rank.
struct routine_call {
  /// All fields of the head but `operands` are set.
  instruction head;
  const runtime::routine* routine = nullptr;
  rank_id rank = no_rank;
  std::span<const argument_call> arguments{};
};

/// A fill has no `from`, and a copy or cast no `by`. An axpy goes from x to y. A fetch has only
/// `to`, which it reads.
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

/// One phase of a sequence that the workers have.
struct stored_phase {
  /// A member that has steps in the phase, the number of its only kernel or task if so, and what
  /// those steps need of this run.
  struct share {
    std::uint32_t member = 0;
    std::int32_t only_routine = -1;
    std::vector<operand> operands{};
    std::vector<std::byte> arguments{};
  };

  program::phase_plan plan{};
  /// Unless this is `none`, the phase is only that operation of the job, and nothing that is
  /// stored.
  std::uint32_t operation = none;
  std::vector<share> shares{};
};

/// One run of such a sequence.
struct stored_call {
  module_id module = 0;
  std::shared_ptr<const void> keeper;
  std::span<const rank_id> ranks;
  bool user_code = false;
  std::span<const stored_phase> phases;
  std::span<const use> uses;
};

/// What a writer has made of steps, for whoever wants to make the same of other buffers and values.
struct step_trace {
  struct touch {
    std::uint32_t member = 0;
    region bytes{};
    bool writes = false;
    /// The bytes are all or some of this operand's. A collective has three for each of its members:
    /// the input, the output and the factor.
    std::uint32_t operand = 0;
    bool whole = true;
  };

  std::vector<touch> touches;
  /// Each of a routine's values begins here in its argument bytes.
  std::vector<std::uint32_t> value_offsets;
};

class hardware_facts;
class team_table;

/// Turns steps, as a client asked for them, into a program, and checks each as it is added. It owns
/// what it must remember between steps.
class program_writer {
public:
  /// Fills the empty program of `to`. If `to` has a team, its ranks are set and no step may name
  /// another.
  program_writer(job& to, const allocation_table& memory, const team_table& teams, team_id team,
                 int world_size, const hardware_facts& hardware);

  /// Has the steps that follow use another team than the request's, or with no name that again.
  std::optional<failure> use_team(std::string_view name);
  /// Returns the ranks of the team that is in use.
  std::span<const rank_id> team() const;

  const job& draft() const { return job_; }
  const allocation_table& memory() const { return memory_; }
  /// Returns whether the team's collectives run in stream order with its instructions.
  bool one_stream() const { return one_stream_; }
  /// From now on, adding a step also adds to `trace`, unless that is null.
  void trace_into(step_trace* trace) { trace_ = trace; }
  /// Forgets all steps.
  void restart();

  std::optional<failure> add(const collective_call& call);
  std::optional<failure> add(const built_in_call& call);
  std::optional<failure> add(const routine_call& call);
  std::optional<failure> add(const actor_call& call);
  /// Takes the place of all steps so far, whose collectives stay the job's operations.
  void replace_with(const stored_call& call);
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
  std::optional<failure> add_in_step_team(const collective_call& call);
  void note(const step_trace::touch& what);
  void note_buffers(const routine_call& call, std::uint32_t member, bool writes);
  void forget_steps();
  operand operand_of(const buffer_id& buffer) const;
  void emit(std::uint32_t member, const instruction& head);
  bool fits_phase(std::uint32_t member, bool needs_team) const;
  void extend_phase(std::uint32_t member, bool needs_team);

  job& job_;
  program& program_;
  const allocation_table& memory_;
  const team_table& teams_;
  const hardware_facts& hardware_;
  team_id own_team_;
  /// This team is in use, and has that index in the program's `teams`.
  team_id team_;
  std::uint32_t team_index_ = 0;
  step_trace* trace_ = nullptr;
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
