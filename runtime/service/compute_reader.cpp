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

std::span<const sequence::step> steps_of(const run_sequence& request) {
  const auto& held = request.sequence.steps();
  return held ? std::span{*held} : std::span<const sequence::step>{};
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

runtime::program_call compute_reader::read(const run_sequence& request, bool may_be_stored) {
  auto& known = sequences_.note_run(request.sequence.steps(), request.options.team);
  if (known.runs == 1)
    known.on_team = std::ranges::any_of(steps_of(request), needs_team);
  given_ = {request.buffers, request.values};
  in_hand_ = may_be_stored ? &known : nullptr;
  return {"sequence", request.options.team, known.on_team, request.sequence.steps(),
          [this, &request](writer& to) {
            return in_hand_ != nullptr ? add_run(to, request, *in_hand_) : add_all(to, request);
          }};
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

compute_reader::verdict compute_reader::add_run(writer& to, const run_sequence& request,
                                                sequence_store::entry& known) {
  if (known.stored && !known.stored->enlist_teams(to)) {
    known.stored.reset();
    to.restart();
  }
  if (!known.stored && sequences_.wants(known)) {
    if (auto problem = record(to, request, known); problem || !known.stored)
      return problem;
    to.restart();
    known.stored->enlist_teams(to);
  }
  if (known.stored &&
      known.stored->write(to, request, [&](const auto& step) { return add_step(to, step); }))
    return std::nullopt;
  to.restart();
  return add_all(to, request);
}

compute_reader::verdict compute_reader::record(writer& to, const run_sequence& request,
                                               sequence_store::entry& known) {
  sequence_recorder recorder{to, request};
  recorder_ = &recorder;
  auto problem = add_all(to, request);
  recorder_ = nullptr;
  if (std::string file; !problem && recorder.is_whole()) {
    auto made = recorder.finish(file);
    sequences_.store(known, std::move(made), file);
  }
  return problem;
}

compute_reader::verdict compute_reader::add_all(writer& to, const run_sequence& request) {
  const auto steps = steps_of(request);
  if (steps.size() > runtime::largest_group)
    return invalid(no_rank, "the sequence has {} steps, and the limit is {}", steps.size(),
                   runtime::largest_group);
  given_ = {request.buffers, request.values};
  number_ = 0;
  for (const auto& each : steps) {
    if (auto problem = add_step(to, each)) {
      problem->cause = fmt::format("steps[{}]: {}", number_, problem->cause);
      return problem;
    }
    ++number_;
  }
  return given_.check_all_used();
}

compute_reader::verdict compute_reader::add_step(writer& to, const sequence::step& step) {
  const auto& how =
      std::visit([](const auto& held) -> const options& { return held.options; }, step);
  if (how != options{.team = how.team})
    return invalid(no_rank, "it has options other than team: give them to run_sequence");
  if (auto problem = to.use_team(how.team))
    return problem;
  if (recorder_ != nullptr)
    recorder_->begin_step(step, how.team);
  return std::visit([&](const auto& held) { return add(to, held); }, step);
}

compute_reader::verdict compute_reader::add(writer& to, const launch& step) {
  return add_routine(to,
                     {.code = opcode::kernel,
                      .shape = {given_.bind(step.grid, step.variable_grid), given_.bind(step.block),
                                narrowed(step.shared_bytes), step.cooperative}},
                     step.kernel, step.rank, step.arguments);
}

compute_reader::verdict compute_reader::add(writer& to, const task& step) {
  return add_routine(to, {.code = opcode::task}, step.function, step.rank, step.arguments);
}

compute_reader::verdict compute_reader::add(writer& to, const fill& step) {
  return add_built_in(to, opcode::fill, nullptr, step.to, &step.value);
}

compute_reader::verdict compute_reader::add(writer& to, const copy& step) {
  if (step.to.id().world == reply_world)
    return add_built_in(to, opcode::fetch, nullptr, step.from);
  if (step.from.rank() != step.to.rank())
    return add_collective(to, collective_reader::read(send_recv{step.from, step.to}),
                          {{&step.from, 1}, {&step.to, 1}});
  auto problem = add_built_in(to, opcode::copy, &step.from, step.to);
  const auto on_device = [&](const any_buffer& side) {
    return to.memory().usable(given_.bind(side));
  };
  if (!problem && on_nodes_ && !(on_device(step.from) && on_device(step.to)))
    return failure{errc::unsupported, step.to.rank(), "a node's worker cannot reach a host buffer"};
  return problem;
}

compute_reader::verdict compute_reader::add(writer& to, const cast& step) {
  return add_built_in(to, opcode::cast, &step.from, step.to);
}

compute_reader::verdict compute_reader::add(writer& to, const scale& step) {
  return add_built_in(to, opcode::scale, &step.buffer,
                      step.output.id().world == 0 ? step.buffer : step.output, &step.factor);
}

compute_reader::verdict compute_reader::add(writer& to, const axpy& step) {
  return add_built_in(to, opcode::axpy, &step.x, step.y, &step.a);
}

compute_reader::verdict compute_reader::add_collective(writer& to, runtime::collective_call call,
                                                       const collective_operands& operands) {
  const auto bind_all = [&](const auto& symbols, auto& bound) -> const auto& {
    bound.clear();
    for (const auto& each : symbols)
      bound.push_back(given_.bind(each));
    return bound;
  };
  call.inputs = bind_all(operands.inputs, sides_.front());
  call.outputs = bind_all(operands.outputs, sides_.back());
  call.factors = bind_all(operands.factors, factors_);
  auto problem = given_.problem() ? given_.problem() : to.add(call);
  if (!problem && recorder_ != nullptr)
    recorder_->note_collective(operands);
  return problem;
}

compute_reader::verdict compute_reader::add_built_in(writer& to, opcode code,
                                                     const any_buffer* from, const any_buffer& into,
                                                     const scalar* by) {
  const runtime::built_in_call call{code, from != nullptr ? given_.bind(*from) : buffer_id{},
                                    given_.bind(into),
                                    by != nullptr ? given_.bind(*by) : runtime::factor{}};
  auto problem = given_.problem() ? given_.problem() : to.add(call);
  if (!problem && recorder_ != nullptr)
    from != nullptr ? recorder_->note_built_in(by, {from, &into})
                    : recorder_->note_built_in(by, {&into});
  return problem;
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
    if (recorder_ != nullptr)
      recorder_->note_routine(arguments, symbols_);
    ++head.member;
  }
  return std::nullopt;
}

compute_reader::verdict compute_reader::bind_arguments(std::span<const argument> arguments,
                                                       rank_id rank) {
  arguments_.clear();
  symbols_.clear();
  for (const auto& each : arguments) {
    if (const auto* given = std::get_if<buffer_argument>(&each)) {
      const auto* own = on_rank(*given, rank);
      if (own == nullptr)
        return invalid(rank, "arguments[{}] has no buffer on rank {}", arguments_.size(), rank);
      symbols_.push_back(own);
      arguments_.push_back(
          {given_.bind(*own), access_of(given->usage), given->ranges ? &*given->ranges : nullptr});
      continue;
    }
    const auto* later = std::get_if<value_parameter>(&each);
    if (const auto* plain = later != nullptr ? given_.bind(*later) : &std::get<value>(each))
      arguments_.push_back(
          {.value = plain->bytes(), .alignment = plain->alignment(), .type = plain->type()});
  }
  return given_.problem();
}

} // namespace regroup::service
