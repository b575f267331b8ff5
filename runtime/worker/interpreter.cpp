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

std::uint64_t bits_of_one(dtype type) {
  return with_type(type, []<class T>(T) {
    const T one{1};
    std::uint64_t bits = 0;
    std::memcpy(&bits, &one, sizeof one);
    return bits;
  });
}

} // namespace

void interpreter::execute(const bound_item& next) {
  try {
    if (!error_)
      dispatch(next);
  } catch (const instruction_error& error) {
    const auto place = next.code.number < 0 ? "" : fmt::format("steps[{}]: ", next.code.number);
    error_.emplace(error.code, place + error.what(), error.began, error.stuck);
  }
  if (next.item.in_order || next.item.last)
    bench_->keep_order();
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
  bench_->run(kernels::segment{{to.count * size_of(type), sources, 1, type, op::sum, scaled},
                               std::span{addresses}.first(sources + 1U),
                               std::span{factors}.first(scaled ? sources : 0)});
}

void interpreter::report_to(reporter& out, const ticket& which, duration time) const {
  if (error_) {
    out.send(instruction_failed{which, static_cast<std::uint32_t>(error_->code),
                                error_->began ? 1U : 0U, error_->stuck ? 1U : 0U},
             bytes_of(std::string_view{error_->what()}.substr(0, longest_tail)));
    return;
  }
  for (std::size_t at = 0; which.attempt != 0 && at < around_.returned.size(); at += longest_tail)
    out.send(returned{which},
             bytes_of(std::string_view{around_.returned}.substr(at, longest_tail)));
  out.send(finished{which, time});
}

} // namespace regroup::runtime
