#include "runtime/ledger/program_writer.hpp"

#include "runtime/base/names.hpp"

#include <algorithm>

namespace regroup::runtime {
namespace {

/// Errors use these names for the request's fields.
struct built_in_names {
  std::string_view by;
  std::string_view from;
  std::string_view to;
};

built_in_names names_of(opcode code) {
  switch (code) {
  case opcode::fill: return {"value", "", "to"};
  case opcode::scale: return {"factor", "buffer", "output"};
  case opcode::axpy: return {"a", "x", "y"};
  default: return {"", "from", "to"};
  }
}

std::optional<failure> check_source(const built_in_call& call, const built_in_names& names) {
  const auto& [from, to] = std::tie(call.from, call.to);
  if (from.rank != to.rank)
    return invalid(to.rank, "{} is on rank {}, and {} on rank {}", names.from, from.rank, names.to,
                   to.rank);
  if (from.count != to.count || (from.type != to.type && call.code != opcode::cast))
    return invalid(to.rank, "{} has {} of {}, but {} has {} of {}", names.from, from.count,
                   name_of(from.type), names.to, to.count, name_of(to.type));
  if (overlap(region_of(from), region_of(to)) && (from != to || names.by.empty()))
    return invalid(to.rank, "{} and {} overlap", names.from, names.to);
  return std::nullopt;
}

std::optional<failure> check_scalar(const built_in_call& call, const built_in_names& names,
                                    const allocation_table& memory) {
  const auto& [by, to] = std::tie(call.by, call.to);
  if (by.buffer) {
    if (auto problem = memory.check(*by.buffer, {names.by}))
      return problem;
    if (by.buffer->rank != to.rank || by.buffer->count != 1)
      return invalid(to.rank, "{} is not one element on rank {}", names.by, to.rank);
    if (overlap(region_of(*by.buffer), region_of(to)))
      return invalid(to.rank, "{} lies in the output", names.by);
  }
  if (by.type != to.type)
    return invalid(to.rank, "{} has type {}, but the elements have {}", names.by, name_of(by.type),
                   name_of(to.type));
  return std::nullopt;
}

std::optional<failure> check_shape(const routine_call& call) {
  const auto& [grid, block, shared_bytes, cooperative] = call.head.shape;
  const auto& kernel = *call.routine;
  const auto within = [](const auto& sizes, const std::array<std::uint32_t, 3>& most) {
    return std::ranges::equal(sizes, most, [](auto size, auto top) { return size - 1 < top; });
  };
  if (!within(grid, {0x7fffffff, 0xffff, 0xffff}))
    return invalid(call.rank, "grid must be from 1 x 1 x 1 to 2147483647 x 65535 x 65535");
  if (!within(block, {1024, 1024, 64}) || block[0] * block[1] * block[2] > kernel.most_threads)
    return invalid(call.rank, "block is {} x {} x {}, and {} takes from 1 to {} threads, 64 in z",
                   block[0], block[1], block[2], quote(kernel.name), kernel.most_threads);
  if (shared_bytes > kernel.most_shared_bytes)
    return invalid(call.rank, "shared_bytes is more than the {} that {} can have",
                   kernel.most_shared_bytes, quote(kernel.name));
  return std::nullopt;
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

program_writer::program_writer(job& to, const allocation_table& memory,
                               std::span<const rank_id> team, int world_size, bool one_stream)
    : job_{to}, program_{*to.program}, memory_{memory}, team_{team}, world_size_{world_size},
      one_stream_{one_stream && to.has_team()} {}

std::optional<failure> program_writer::add(const collective_call& call) {
  if (auto problem = add_collective(job_, call, memory_))
    return problem;
  const auto index = static_cast<std::uint32_t>(job_.operations.size() - 1);
  const auto io = job_.io_of(index);
  for (std::uint32_t member = 0; member < io.size(); ++member) {
    footprint_.note_read(member, io[member].input);
    footprint_.note_read(member, io[member].factor);
    footprint_.note_write(member, io[member].output);
  }
  if (!std::ranges::all_of(io, &member_io::idle)) {
    program_.steps.push_back({.at = index});
    extend_phase(true);
  }
  return std::nullopt;
}

std::optional<failure> program_writer::add(const built_in_call& call) {
  const auto names = names_of(call.code);
  const bool has_source = !names.from.empty();
  const bool has_scalar = !names.by.empty();
  std::uint32_t member = 0;
  auto problem = has_source ? memory_.check(call.from, {names.from}) : std::nullopt;
  problem = problem ? problem : memory_.check(call.to, {names.to});
  problem = problem || !has_source ? problem : check_source(call, names);
  problem = problem || !has_scalar ? problem : check_scalar(call, names, memory_);
  problem = problem ? problem : find_member(call.to.rank, member);
  if (problem || call.to.count == 0)
    return problem;

  operands_.clear();
  arguments_.clear();
  const auto add_input = [&](const buffer_id& buffer) {
    operands_.push_back(operand_of(buffer));
    footprint_.note_read(member, region_of(buffer));
  };
  if (has_scalar && call.by.buffer)
    add_input(*call.by.buffer);
  else if (has_scalar)
    operands_.push_back({.at = {0, call.by.bits}});
  if (has_source)
    add_input(call.from);
  if (call.code == opcode::axpy)
    add_input(call.to);
  else
    operands_.push_back(operand_of(call.to));
  footprint_.note_write(member, region_of(call.to));
  emit(member, {.code = call.code});
  return std::nullopt;
}

std::optional<failure> program_writer::add(const routine_call& call) {
  std::uint32_t member = 0;
  if (auto problem = find_member(call.rank, member))
    return problem;
  operands_.clear();
  arguments_.clear();
  if (auto problem =
          call.head.code == opcode::kernel ? lay_out_parameters(call) : lay_out_struct(call))
    return problem;
  if (program_.code.size() > largest_program)
    return invalid(no_rank, "the steps have over {} bytes of arguments", largest_program);
  for (const auto& given : call.arguments) {
    if (given.buffer && given.mode != access::write)
      for_each_region(given, [&](const region& bytes) { footprint_.note_read(member, bytes); });
  }
  for (const auto& given : call.arguments) {
    if (given.buffer && given.mode != access::read)
      for_each_region(given, [&](const region& bytes) { footprint_.note_write(member, bytes); });
  }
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
  program_.uses = footprint_.uses();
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
  const auto& kernel = *call.routine;
  if (call.arguments.size() != kernel.parameters.size())
    return invalid(call.rank, "arguments holds {}, and {} takes {}", call.arguments.size(),
                   quote(kernel.name), kernel.parameters.size());
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    const auto& given = call.arguments[i];
    const auto [offset, bytes] = kernel.parameters[i];
    if (const auto has = given.buffer ? sizeof(void*) : given.value.size(); has != bytes)
      return invalid(call.rank, "arguments[{}] is a {} of {} bytes, and {} takes {} bytes there", i,
                     given.buffer ? "pointer" : "value", has, quote(kernel.name), bytes);
    arguments_.resize(std::max<std::size_t>(arguments_.size(), offset + bytes));
    if (!given.buffer)
      std::ranges::copy(given.value, arguments_.begin() + offset);
    else if (auto problem = add_buffer(call, static_cast<int>(i), offset))
      return problem;
  }
  return check_shape(call);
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
    arguments_.resize(offset);
    arguments_.insert(arguments_.end(), given.value.begin(), given.value.end());
    alignment = std::max(alignment, given.alignment);
  }
  arguments_.resize(round_up(arguments_.size(), alignment));
  return std::nullopt;
}

/// An allocation never moves, so its place is known when the request is validated.
operand program_writer::operand_of(const buffer_id& buffer) const {
  return {.at = memory_.place_of(region_of(buffer)), .count = buffer.count, .type = buffer.type};
}

void program_writer::emit(std::uint32_t member, const instruction& head) {
  const auto at = static_cast<std::uint32_t>(program_.code.size());
  encode(program_.code, head, operands_, arguments_);
  program_.steps.push_back({member, at, static_cast<std::uint32_t>(program_.code.size()) - at});
  extend_phase(false);
}

void program_writer::extend_phase(bool collective) {
  const bool alone = collective && !one_stream_;
  if (!phase_open_ || alone)
    program_.phases.push_back({.communicates = collective || one_stream_});
  program_.phases.back().end = static_cast<std::uint32_t>(program_.steps.size());
  phase_open_ = !alone;
}

} // namespace regroup::runtime
