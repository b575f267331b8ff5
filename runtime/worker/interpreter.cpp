#include "runtime/worker/interpreter.hpp"

#include "runtime/worker/cuda/profiled_range.hpp"

#include <fmt/core.h>

#include <cstring>

namespace regroup::runtime {
namespace {

/// What one report carries.
constexpr std::size_t longest_tail = 32 * kib;

std::byte* address_of(const regroup_buffer& operand) {
  return static_cast<std::byte*>(operand.data);
}

std::uint64_t bytes_in(const regroup_buffer& operand) {
  return operand.count * size_of(static_cast<dtype>(operand.type));
}

std::uint64_t bits_of_one(dtype type) {
  return with_type(type, []<class T>(T) {
    const T one{1};
    std::uint64_t bits = 0;
    std::memcpy(&bits, &one, sizeof one);
    return bits;
  });
}

} // namespace

void interpreter::execute_all(std::span<const bound_item> items, gates& shared) {
  if (const auto& head = items.front().item; head.gated && !shared.pass(head.ticket))
    error_.emplace(errc::cancelled, "its gate was closed");
  for (const auto& next : items) {
    execute(next);
    while (in_sequence())
      go_on();
  }
}

void interpreter::execute(const bound_item& next) {
  try {
    if (!error_)
      is_collective(next.item.what.kind) ? exchange(next) : dispatch(next);
  } catch (const instruction_error& error) {
    const auto place = next.code.number < 0 ? "" : fmt::format("steps[{}]: ", next.code.number);
    error_.emplace(error.code, place + error.what(), error.began || in_sequence(), error.stuck);
  }
  if (next.item.in_order || next.item.last)
    bench_->keep_order();
}

void interpreter::begin_sequence(const bound_item& run) {
  if (!run.stored)
    throw instruction_error{errc::out_of_memory, "the worker has no room for the sequence"};
  part_ = run.stored->parts().at(run.code.routine);
  part_->update(run);
  head_ = run.item;
  next_step_ = 0;
}

void interpreter::go_on() {
  const auto played = graphs_ != nullptr ? graphs_->play(part_, next_step_, head_, around_) : 0;
  graph_steps_ += static_cast<std::uint32_t>(played);
  next_step_ += played;
  if (played == 0) {
    auto& work = part_->steps()[next_step_++].work;
    work.item.ticket = head_.ticket;
    work.item.tag = head_.tag;
    execute(work);
  }
  if (error_ || next_step_ == part_->steps().size())
    part_.reset();
}

void interpreter::dispatch(const bound_item& next) {
  const auto& code = next.code;
  const bool users = code.code == opcode::kernel || code.code == opcode::task;
  auto* module = users ? &modules_->get(code.module) : nullptr;
  const profiled_range range{users ? module->routines()[code.routine].name.c_str() : "built_in",
                             next.item.tag};
  switch (code.code) {
  case opcode::fill:
  case opcode::cast: {
    const auto& [from, to] = std::tie(next.operands.at(0), next.operands.at(1));
    bench_->run(kernels::conversion{address_of(from), address_of(to), to.count,
                                    static_cast<dtype>(from.type), static_cast<dtype>(to.type),
                                    code.code == opcode::fill, from.count});
    break;
  }
  case opcode::copy:
  case opcode::scale:
  case opcode::axpy: combine(next); break;
  case opcode::transfer: {
    const auto& to = next.operands.at(1);
    bench_->transfer(address_of(to), address_of(next.operands.front()), bytes_in(to));
    break;
  }
  case opcode::fetch: fetch(next.operands.at(0)); break;
  case opcode::sequence: begin_sequence(next); break;
  case opcode::prepare: break;
  case opcode::message: around_.message += text_of(next.arguments); break;
  case opcode::kernel:
  case opcode::task: modules_->run(*module, next, around_); break;
  case opcode::compile: modules_->compile(code.module); break;
  case opcode::load:
    around_.returned = describe(modules_->get(code.module, next.item.ticket.attempt).routines());
    break;
  case opcode::unload: modules_->unload(code.module); break;
  }
}

/// An axpy is the sum of a times x and one times y.
void interpreter::combine(const bound_item& next) {
  const auto& by = next.operands.front();
  const auto& to = next.operands.back();
  const auto type = static_cast<dtype>(to.type);
  const bool scaled = next.code.code != opcode::copy;
  const std::uint16_t sources = next.code.code == opcode::axpy ? 2 : 1;
  const std::array addresses{address_of(next.operands.at(scaled ? 1 : 0)), address_of(to),
                             address_of(to)};
  const std::array factors{kernels::factor{address_of(by), by.count},
                           kernels::factor{nullptr, bits_of_one(type)}};
  bench_->run(kernels::segment{{bytes_in(to), sources, 1, type, op::sum, scaled},
                               std::span{addresses}.first(sources + 1U),
                               std::span{factors}.first(scaled ? sources : 0)});
}

/// With one member, every collective copies its input to its output.
void interpreter::exchange(const bound_item& next) {
  const auto& what = next.item.what;
  if (around_.exchange) {
    around_.exchange(next, around_.stream);
  } else if (next.input != next.output || what.scaled) {
    const std::array addresses{next.input, next.output};
    const kernels::factor by{next.factor, next.item.factor_bits};
    const auto bytes =
        (next.counts.empty() ? what.count : next.counts.front()) * size_of(what.type);
    bench_->run(kernels::segment{{bytes, 1, 1, what.type, op::sum, what.scaled},
                                 addresses,
                                 std::span{&by, what.scaled ? 1U : 0U}});
  }
}

void interpreter::fetch(const regroup_buffer& from) {
  const auto at = around_.returned.size();
  const auto bytes = bytes_in(from);
  // One byte past the limit is enough for the world to refuse it.
  around_.returned.resize(std::min(at + bytes, most_returned_bytes + 1));
  if (at + bytes > most_returned_bytes)
    return;
  if (!staging_)
    staging_ = bench_->borrow_staging();
  fetched_.emplace_back(at, bytes);
  const std::array addresses{address_of(from), staging_.get() + at};
  bench_->run(kernels::segment{{bytes, 1, 1}, addresses});
}

void interpreter::report_to(reporter& out, const ticket& which, duration time, bool resided) {
  if (error_) {
    out.send(instruction_failed{which, static_cast<std::uint32_t>(error_->code),
                                error_->began ? 1U : 0U, error_->stuck ? 1U : 0U},
             bytes_of(std::string_view{error_->what()}.substr(0, longest_tail)));
    return;
  }
  for (const auto& [at, bytes] : fetched_)
    std::memcpy(&around_.returned[at], staging_.get() + at, bytes);
  for (std::size_t at = 0; which.attempt != 0 && at < around_.returned.size(); at += longest_tail)
    out.send(returned{which},
             bytes_of(std::string_view{around_.returned}.substr(at, longest_tail)));
  out.send(finished{which, time, graph_steps_, resided ? 1U : 0U});
}

} // namespace regroup::runtime
