#include "runtime/service/compute_reader.hpp"

#include "runtime/base/overloaded.hpp"
#include "runtime/service/loaded_code.hpp"

#include <algorithm>

namespace regroup::service {
namespace {

using runtime::invalid;
using runtime::opcode;

bool needs_team(const sequence::step& step) {
  return std::visit(
      runtime::overloaded{
          [](const task& call) { return call.rank == each_rank; },
          [](const copy& move) { return move.from.rank() != move.to.rank(); },
          []<class Step>(const Step&) { return std::constructible_from<collective, Step>; },
      },
      step);
}

/// What does not fit becomes a size that validation refuses.
std::uint32_t narrowed(std::size_t size) {
  return static_cast<std::uint32_t>(std::min<std::size_t>(size, runtime::none));
}

std::array<std::uint32_t, 3> narrowed(const dimensions& sizes) {
  return {narrowed(sizes.x), narrowed(sizes.y), narrowed(sizes.z)};
}

const any_buffer* on_rank(const buffer_argument& given, rank_id rank) {
  const auto* list = std::get_if<buffer_list>(&given.buffer);
  if (list == nullptr)
    return &std::get<any_buffer>(given.buffer);
  const auto* found = std::ranges::find(*list, rank, &any_buffer::rank);
  return found == list->end() ? nullptr : found;
}

} // namespace

runtime::program_call compute_reader::read(const launch& request) {
  auto call = alone("launch", request);
  call.keeper = request.kernel.code;
  return call;
}

runtime::program_call compute_reader::read(const task& request) {
  auto call = alone("task", request);
  call.keeper = request.function.code;
  call.on_team = request.rank == each_rank;
  return call;
}

runtime::program_call compute_reader::read(const run_sequence& request) {
  const auto& held = request.sequence.steps();
  const auto steps = held ? std::span{*held} : std::span<const sequence::step>{};
  given_ = {request.buffers, request.values};
  return {"sequence", request.options.team, std::ranges::any_of(steps, needs_team), held,
          [this, steps](writer& to) { return add_all(to, steps); }};
}

runtime::program_call compute_reader::read(const call_actor& request, const actor_table& actors) {
  given_ = {};
  number_ = -1;
  const auto write = [this, &request, &actors](writer& to) -> verdict {
    const auto& code = request.actor.code;
    const auto* actor = code && code->world == world_ ? actors.find(code->id) : nullptr;
    if (actor == nullptr || request.writes > actor_writes::everything)
      return invalid(no_rank, "actor is none of this world's, or writes has no such value");
    auto problem = to.add(runtime::actor_call{code->id, actor->ranks, actor->memory,
                                              static_cast<runtime::actor_role>(request.writes),
                                              runtime::bytes_of(request.message)});
    for (const auto rank : actor->ranks)
      problem =
          problem ? problem
                  : add_routine(to, {.code = opcode::task}, request.actor, rank, request.arguments);
    return problem;
  };
  return {"call_actor", {}, false, request.actor.code, write};
}

compute_reader::verdict compute_reader::add_all(writer& to, std::span<const sequence::step> steps) {
  if (steps.size() > runtime::largest_group)
    return invalid(no_rank, "the sequence has {} steps, and the limit is {}", steps.size(),
                   runtime::largest_group);
  number_ = 0;
  for (const auto& each : steps) {
    auto problem = std::visit(
        [&](const auto& step) -> verdict {
          if (step.options != options{})
            return invalid(no_rank, "it has options: give them to run_sequence");
          return add(to, step);
        },
        each);
    if (problem) {
      problem->cause = fmt::format("steps[{}]: {}", number_, problem->cause);
      return problem;
    }
    ++number_;
  }
  return given_.check_all_used();
}

compute_reader::verdict compute_reader::add(writer& to, const launch& step) {
  return add_routine(to,
                     {.code = opcode::kernel,
                      .shape = {narrowed(step.grid), narrowed(step.block),
                                narrowed(step.shared_bytes), step.cooperative}},
                     step.kernel, step.rank, step.arguments);
}

compute_reader::verdict compute_reader::add(writer& to, const task& step) {
  return add_routine(to, {.code = opcode::task}, step.function, step.rank, step.arguments);
}

compute_reader::verdict compute_reader::add(writer& to, const fill& step) {
  return add_built_in(to, opcode::fill, {}, step.to, step.value);
}

compute_reader::verdict compute_reader::add(writer& to, const copy& step) {
  if (step.from.rank() == step.to.rank())
    return add_built_in(to, opcode::copy, step.from, step.to);
  return add(to, send_recv{step.from, step.to});
}

compute_reader::verdict compute_reader::add(writer& to, const cast& step) {
  return add_built_in(to, opcode::cast, step.from, step.to);
}

compute_reader::verdict compute_reader::add(writer& to, const scale& step) {
  return add_built_in(to, opcode::scale, step.buffer,
                      step.output.id().world == 0 ? step.buffer : step.output, step.factor);
}

compute_reader::verdict compute_reader::add(writer& to, const axpy& step) {
  return add_built_in(to, opcode::axpy, step.x, step.y, step.a);
}

compute_reader::verdict compute_reader::add_collective(writer& to, runtime::collective_call call) {
  for (const auto& [list, bound] :
       {std::pair{&call.inputs, &sides_.front()}, {&call.outputs, &sides_.back()}}) {
    bound->clear();
    for (std::size_t i = 0; i < list->size(); ++i)
      bound->push_back(given_.bind((*list)[i]));
    *list = *bound;
  }
  factors_.clear();
  for (const auto& each : call.factors)
    factors_.push_back(given_.bind(each));
  call.factors = factors_;
  return given_.problem() ? given_.problem() : to.add(call);
}

compute_reader::verdict compute_reader::add_built_in(writer& to, opcode code,
                                                     const any_buffer& from, const any_buffer& into,
                                                     const scalar& by) {
  const runtime::built_in_call call{code, given_.bind(from.id()), given_.bind(into.id()),
                                    given_.bind(factor_of(by))};
  return given_.problem() ? given_.problem() : to.add(call);
}

compute_reader::verdict compute_reader::add_routine(writer& to, runtime::instruction head,
                                                    const detail::routine_handle& routine,
                                                    rank_id rank,
                                                    std::span<const argument> arguments) {
  const std::string_view field = head.code == opcode::kernel ? "kernel" : "function";
  if (!routine.code || routine.code->world != world_)
    return invalid(no_rank, "{} {}", field,
                   routine.code ? "belongs to another world" : "is an empty handle");
  if (!routine.problem.empty())
    return failure{errc::not_found, no_rank, routine.problem};
  const auto ranks = rank == each_rank ? to.team() : std::span<const rank_id>{&rank, 1};
  head.number = number_;
  head.module = routine.code->id;
  head.routine = static_cast<std::uint32_t>(routine.index);
  head.members = rank == each_rank ? static_cast<std::uint16_t>(ranks.size()) : 0;
  for (const auto each : ranks) {
    if (auto problem = bind_arguments(arguments, each))
      return problem;
    if (auto problem = to.add(runtime::routine_call{head, &routine.code->routines.at(routine.index),
                                                    each, arguments_}))
      return problem;
    ++head.member;
  }
  return std::nullopt;
}

compute_reader::verdict compute_reader::bind_arguments(std::span<const argument> arguments,
                                                       rank_id rank) {
  arguments_.clear();
  for (const auto& each : arguments) {
    if (const auto* given = std::get_if<buffer_argument>(&each)) {
      const auto* own = on_rank(*given, rank);
      if (own == nullptr)
        return invalid(rank, "arguments[{}] has no buffer on rank {}", arguments_.size(), rank);
      arguments_.push_back({given_.bind(own->id()), access_of(given->usage),
                            given->ranges ? &*given->ranges : nullptr});
      continue;
    }
    const auto* later = std::get_if<value_parameter>(&each);
    if (const auto* plain = later != nullptr ? given_.bind(*later) : &std::get<value>(each))
      arguments_.push_back({.value = plain->bytes(), .alignment = plain->alignment()});
  }
  return given_.problem();
}

} // namespace regroup::service
