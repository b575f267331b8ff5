#include "runtime/ledger/program_writer.hpp"

#include "runtime/base/names.hpp"
#include "runtime/ledger/parts/team_table.hpp"
#include "runtime/ledger/step_checks.hpp"

#include <algorithm>

namespace regroup::runtime {
namespace {

template <class List, class Value, class Projection = std::identity>
std::uint32_t index_of(const List& all, const Value& wanted, Projection field = {}) {
  const auto found = std::ranges::find(all, wanted, field);
  return found == all.end() ? none : static_cast<std::uint32_t>(found - all.begin());
}

/// Calls `visit` with each region of a buffer argument that has been checked.
template <class F>
void for_each_region(const argument_call& given, F visit) {
  auto slice = given.buffer.value();
  if (given.ranges == nullptr) {
    visit(region_of(slice));
    return;
  }
  for (const auto [offset, count] : *given.ranges) {
    slice.offset = given.buffer.value().offset + offset;
    slice.count = count;
    visit(region_of(slice));
  }
}

} // namespace

program_writer::program_writer(job& to, const allocation_table& memory, const team_table& teams,
                               team_id team, int world_size, const hardware_facts& hardware)
    : job_{to}, program_{*to.program}, memory_{memory}, teams_{teams}, hardware_{hardware},
      own_team_{team}, team_{team}, world_size_{world_size},
      one_stream_{hardware.engine().shares_stream && to.has_team()} {}

std::span<const rank_id> program_writer::team() const {
  return teams_[team_].ranks;
}

std::optional<failure> program_writer::use_team(std::string_view name) {
  team_ = own_team_;
  team_index_ = 0;
  if (auto unknown = name.empty() ? std::nullopt : teams_.find(name, team_))
    return unknown;
  if (team_ == own_team_)
    return std::nullopt;
  for (const auto rank : team()) {
    if (!teams_.has_member(own_team_, rank))
      return invalid(rank, "team {} has rank {}, and the request's team does not", quote(name),
                     rank);
  }
  if (!job_.has_team())
    return std::nullopt;
  program_.team_of.resize(job_.operations.size());
  for (const auto id : {own_team_, team_}) {
    team_index_ = index_of(program_.teams, id, &program::step_team::id);
    if (team_index_ != none)
      continue;
    team_index_ = static_cast<std::uint32_t>(program_.teams.size());
    auto& added = program_.teams.emplace_back(program::step_team{id, {}, teams_[id].ranks.size()});
    for (const auto rank : job_.ranks)
      added.positions.push_back(index_of(teams_[id].ranks, rank));
  }
  return std::nullopt;
}

void program_writer::restart() {
  forget_steps();
  job_.operations.clear();
  job_.io.clear();
  job_.counts.clear();
  program_.clear();
  if (!job_.has_team())
    job_.ranks.clear();
  team_ = own_team_;
  team_index_ = 0;
}

void program_writer::forget_steps() {
  program_.steps.clear();
  program_.phases.clear();
  program_.code.clear();
  footprint_ = {};
  ranges_ = 0;
  phase_open_ = false;
}

void program_writer::replace_with(const stored_call& call) {
  forget_steps();
  job_.ranks.assign(call.ranks.begin(), call.ranks.end());
  program_.user_code = call.user_code;
  program_.stored = call.keeper;
  program_.uses.assign(call.uses.begin(), call.uses.end());
  for (const auto& phase : call.phases) {
    const auto part = static_cast<std::uint32_t>(program_.phases.size());
    if (phase.operation != none)
      program_.steps.push_back({.at = phase.operation});
    for (const auto& [member, number, operands, arguments] : phase.shares) {
      const auto at = static_cast<std::uint32_t>(program_.code.size());
      encode(program_.code,
             {.code = opcode::sequence, .number = number, .module = call.module, .routine = part},
             operands, arguments);
      program_.steps.push_back({member, at, static_cast<std::uint32_t>(program_.code.size()) - at});
    }
    program_.phases.emplace_back(phase.plan).end =
        static_cast<std::uint32_t>(program_.steps.size());
  }
}

std::optional<failure> program_writer::add(const collective_call& call) {
  if (auto problem =
          team_index_ == 0 ? add_collective(job_, call, memory_) : add_in_step_team(call))
    return problem;
  if (auto unsupported = hardware_.check_reducible(job_.operations.back()))
    return unsupported;
  if (job_.has_step_teams())
    program_.team_of.push_back(team_index_);
  const auto index = static_cast<std::uint32_t>(job_.operations.size() - 1);
  for (std::uint32_t member = 0; member < job_.ranks.size(); ++member) {
    const auto position = static_cast<std::uint32_t>(job_.position_in(index, member));
    if (position == none)
      continue;
    const auto& own = job_.io_of(index, position);
    note({member, own.input, false, 3 * position});
    note({member, own.factor, false, (3 * position) + 2});
    note({member, own.output, true, (3 * position) + 1});
  }
  if (!std::ranges::all_of(job_.io_of(index), &member_io::idle)) {
    program_.steps.push_back({.at = index});
    extend_phase(none, true);
  }
  return std::nullopt;
}

/// The collective is read as if the job had only that team's ranks.
std::optional<failure> program_writer::add_in_step_team(const collective_call& call) {
  job alone;
  alone.ranks = teams_[team_].ranks;
  if (auto problem = add_collective(alone, call, memory_))
    return problem;
  job_.operations.push_back(alone.operations.front());
  alone.io.resize(job_.ranks.size());
  for (auto own : alone.io) {
    own.counts_at += own.counts_at != none ? static_cast<std::uint32_t>(job_.counts.size()) : 0;
    job_.io.push_back(own);
  }
  job_.counts.insert(job_.counts.end(), alone.counts.begin(), alone.counts.end());
  return std::nullopt;
}

std::optional<failure> program_writer::add(const built_in_call& call) {
  const bool has_source = call.code != opcode::fill && call.code != opcode::fetch;
  const bool has_scalar =
      call.code == opcode::fill || call.code == opcode::scale || call.code == opcode::axpy;
  std::uint32_t member = 0;
  auto problem = check_built_in(call, memory_);
  problem = problem ? problem : find_member(call.to.rank, member);
  if (problem || call.to.count == 0)
    return problem;

  operands_.clear();
  arguments_.clear();
  const auto add_operand = [&](const buffer_id& buffer, bool reads, bool writes) {
    const auto index = static_cast<std::uint32_t>(operands_.size());
    operands_.push_back(operand_of(buffer));
    if (reads)
      note({member, region_of(buffer), false, index});
    if (writes)
      note({member, region_of(buffer), true, index});
  };
  if (has_scalar && call.by.buffer)
    add_operand(*call.by.buffer, true, false);
  else if (has_scalar)
    operands_.push_back({.at = {0, call.by.bits}});
  if (has_source)
    add_operand(call.from, true, false);
  add_operand(call.to, call.code == opcode::axpy || call.code == opcode::fetch,
              call.code != opcode::fetch);
  const bool transfers =
      call.code == opcode::copy && !(memory_.usable(call.from) && memory_.usable(call.to));
  emit(member, {.code = transfers ? opcode::transfer : call.code});
  return std::nullopt;
}

std::optional<failure> program_writer::add(const routine_call& call) {
  std::uint32_t member = 0;
  if (auto problem = find_member(call.rank, member))
    return problem;
  operands_.clear();
  arguments_.clear();
  const bool has_parameters =
      call.head.code == opcode::kernel || (call.routine != nullptr && call.routine->declared);
  if (auto problem = has_parameters ? lay_out_parameters(call) : lay_out_struct(call))
    return problem;
  if (program_.code.size() > largest_program)
    return invalid(no_rank, "the steps have over {} bytes of arguments", largest_program);
  note_buffers(call, member, false);
  note_buffers(call, member, true);
  program_.user_code = true;
  emit(member, call.head);
  return std::nullopt;
}

std::optional<failure> program_writer::add(const actor_call& call) {
  if (call.message.size() > longest_actor_message)
    return invalid(no_rank, "the call's arguments have {} bytes, and the limit is {}",
                   call.message.size(), longest_actor_message);
  job_.ranks.assign(call.ranks.begin(), call.ranks.end());
  program_.actor = call.actor;
  program_.first_read_role = call.first_read_role;
  for (const auto& [buffer, role] : call.memory) {
    const auto member =
        static_cast<std::uint32_t>(std::ranges::find(call.ranks, buffer.rank) - call.ranks.begin());
    footprint_.note_read(member, region_of(buffer));
    if (role < call.first_read_role)
      footprint_.note_write(member, region_of(buffer));
  }
  for (auto rest = call.message; !rest.empty(); rest = rest.subspan(arguments_.size())) {
    const auto part = rest.first(std::min(rest.size(), most_argument_bytes));
    arguments_.assign(part.begin(), part.end());
    emit(0, {.code = opcode::message});
    // The members share one copy of the part.
    for (auto step = program_.steps.back(); ++step.member < call.ranks.size();)
      program_.steps.push_back(step);
  }
  return std::nullopt;
}

void program_writer::add_load(module_id module, bool compiles, std::span<const rank_id> ranks) {
  job_.ranks.assign(ranks.begin(), ranks.end());
  program_.user_code = program_.loads = true;
  if (compiles)
    emit(0, {.code = opcode::compile, .module = module});
  phase_open_ = false;
  for (std::uint32_t member = 0; member < ranks.size(); ++member)
    emit(member, {.code = opcode::load, .module = module});
}

void program_writer::finish() {
  footprint_.append_uses(program_.uses);
}

std::optional<failure> program_writer::find_member(rank_id rank, std::uint32_t& member) {
  member = static_cast<std::uint32_t>(std::ranges::find(job_.ranks, rank) - job_.ranks.begin());
  if (member != job_.ranks.size())
    return std::nullopt;
  if (auto wrong = check_rank_list({&rank, 1}, world_size_))
    return wrong;
  if (job_.has_team())
    return invalid(rank, "rank {} is not in the team", rank);
  job_.ranks.push_back(rank);
  return std::nullopt;
}

std::optional<failure> program_writer::add_buffer(const routine_call& call, int index,
                                                  std::uint32_t position) {
  const auto& given = call.arguments[static_cast<std::size_t>(index)];
  const auto& buffer = given.buffer.value();
  if (!memory_.usable(buffer))
    return memory_.check(buffer, {"arguments", index});
  if (buffer.rank != call.rank)
    return invalid(call.rank, "arguments[{}] is on rank {}, not on rank {}", index, buffer.rank,
                   call.rank);
  if (operands_.size() == most_operands)
    return invalid(call.rank, "arguments holds over {} buffers", most_operands);
  if (given.ranges != nullptr) {
    if (ranges_ += given.ranges->size(); ranges_ > most_ranges)
      return invalid(call.rank, "the request lists over {} ranges", most_ranges);
    for (const auto [offset, count] : *given.ranges) {
      if (offset > buffer.count || count > buffer.count - offset)
        return invalid(call.rank, "arguments[{}] has {} elements, and lists {} from {}", index,
                       buffer.count, count, offset);
    }
  }
  operands_.emplace_back(operand_of(buffer)).position = position;
  return std::nullopt;
}

std::optional<failure> program_writer::lay_out_parameters(const routine_call& call) {
  if (auto problem = check_arguments(call))
    return problem;
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    const auto& given = call.arguments[i];
    const auto& wanted = call.routine->parameters[i];
    arguments_.resize(std::max<std::size_t>(arguments_.size(), wanted.offset + wanted.bytes));
    if (given.buffer) {
      if (auto problem = add_buffer(call, static_cast<int>(i), wanted.offset))
        return problem;
      continue;
    }
    std::ranges::copy(given.value, arguments_.begin() + wanted.offset);
    if (trace_ != nullptr)
      trace_->value_offsets.push_back(wanted.offset);
  }
  if (call.head.code == opcode::kernel)
    return check_shape(call);
  // A task may read its values as one struct, whatever that is padded to.
  arguments_.resize(round_up(arguments_.size(), 16));
  return std::nullopt;
}

std::optional<failure> program_writer::lay_out_struct(const routine_call& call) {
  std::size_t alignment = 1;
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    const auto& given = call.arguments[i];
    if (given.buffer) {
      if (auto problem = add_buffer(call, static_cast<int>(i), 0))
        return problem;
      continue;
    }
    const auto offset = round_up(arguments_.size(), given.alignment);
    if (offset + given.value.size() > most_argument_bytes)
      return invalid(call.rank, "arguments holds over {} bytes of values", most_argument_bytes);
    if (trace_ != nullptr)
      trace_->value_offsets.push_back(static_cast<std::uint32_t>(offset));
    arguments_.resize(offset);
    arguments_.insert(arguments_.end(), given.value.begin(), given.value.end());
    alignment = std::max(alignment, given.alignment);
  }
  arguments_.resize(round_up(arguments_.size(), alignment));
  return std::nullopt;
}

void program_writer::note(const step_trace::touch& what) {
  footprint_.note(what.member, what.bytes, what.writes);
  if (trace_ != nullptr)
    trace_->touches.push_back(what);
}

void program_writer::note_buffers(const routine_call& call, std::uint32_t member, bool writes) {
  for (std::uint32_t operand = 0; const auto& given : call.arguments) {
    if (given.buffer && given.mode != (writes ? access::read : access::write))
      for_each_region(given, [&](const region& bytes) {
        note({member, bytes, writes, operand, given.ranges == nullptr});
      });
    operand += given.buffer ? 1U : 0U;
  }
}

/// An allocation never moves, so its place is known when the request is validated.
operand program_writer::operand_of(const buffer_id& buffer) const {
  return {.at = memory_.place_of(region_of(buffer)), .count = buffer.count, .type = buffer.type};
}

void program_writer::emit(std::uint32_t member, const instruction& head) {
  const auto at = static_cast<std::uint32_t>(program_.code.size());
  encode(program_.code, head, operands_, arguments_);
  program_.steps.push_back({member, at, static_cast<std::uint32_t>(program_.code.size()) - at});
  extend_phase(member, head.code == opcode::task && head.members != 0);
}

/// Returns whether the last step can run on the communicator of the steps before it.
bool program_writer::fits_phase(std::uint32_t member, bool needs_team) const {
  const auto has = [&](std::uint32_t team, std::uint32_t each) {
    return each == none || program_.teams[team].positions[each] != none;
  };
  const auto& phase = program_.phases.back();
  if (phase.team != none)
    return needs_team ? phase.team == team_index_ : has(phase.team, member);
  const auto first = program_.phases.size() > 1 ? (&phase - 1)->end : 0;
  return !needs_team ||
         std::ranges::all_of(std::span{program_.steps}.subspan(first),
                             [&](const auto& step) { return has(team_index_, step.member); });
}

/// A collective has no member.
void program_writer::extend_phase(std::uint32_t member, bool needs_team) {
  const bool collective = member == none;
  const bool alone = collective && !one_stream_;
  if (!phase_open_ || alone ||
      (one_stream_ && job_.has_step_teams() && !fits_phase(member, needs_team)))
    program_.phases.push_back({.communicates = collective || one_stream_});
  auto& phase = program_.phases.back();
  phase.end = static_cast<std::uint32_t>(program_.steps.size());
  phase.team = needs_team ? team_index_ : phase.team;
  phase_open_ = !alone;
}

} // namespace regroup::runtime
