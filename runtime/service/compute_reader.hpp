#pragma once

#include "runtime/ledger/ledger.hpp"
#include "runtime/service/actor_table.hpp"
#include "runtime/service/sequence_recorder.hpp"
#include "runtime/service/sequence_store.hpp"

namespace regroup::service {

inline runtime::access access_of(usage given) {
  if (given == usage::read)
    return runtime::access::read;
  return given == usage::write ? runtime::access::write : runtime::access::update;
}

/// Puts a client's compute in the ledger's terms. The call that `read` returns refers to the
/// request and to this object, until the next `read`.
class compute_reader {
public:
  compute_reader(std::uint64_t world, bool on_nodes, sequence_store& sequences)
      : world_{world}, on_nodes_{on_nodes}, sequences_{sequences} {}

  runtime::program_call read(const launch& request);
  runtime::program_call read(const task& request);
  runtime::program_call read(const fill& request) { return alone("fill", request); }
  runtime::program_call read(const cast& request) { return alone("cast", request); }
  runtime::program_call read(const scale& request) { return alone("scale", request); }
  runtime::program_call read(const axpy& request) { return alone("axpy", request); }
  runtime::program_call read(const run_sequence& request, bool may_be_stored);
  runtime::program_call read(const call_actor& request, const actor_table& actors);

private:
  using verdict = std::optional<failure>;
  using writer = runtime::program_writer;

  template <class Step>
  runtime::program_call alone(std::string_view name, const Step& request) {
    given_ = {};
    number_ = -1;
    return {name, request.options.team, false, {}, [this, &request](writer& to) {
              return add(to, request);
            }};
  }

  verdict add_run(writer& to, const run_sequence& request, sequence_store::entry& known);
  verdict record(writer& to, const run_sequence& request, sequence_store::entry& known);
  verdict add_all(writer& to, const run_sequence& request);
  verdict add_step(writer& to, const sequence::step& step);
  verdict add(writer& to, const launch& step);
  verdict add(writer& to, const task& step);
  verdict add(writer& to, const fill& step);
  verdict add(writer& to, const copy& step);
  verdict add(writer& to, const cast& step);
  verdict add(writer& to, const scale& step);
  verdict add(writer& to, const axpy& step);
  template <class Collective>
  verdict add(writer& to, const Collective& step) {
    return add_collective(to, collectives_.read(step), operands_of(step));
  }

  verdict add_collective(writer& to, runtime::collective_call call,
                         const collective_operands& operands);
  verdict add_built_in(writer& to, runtime::opcode code, const any_buffer* from,
                       const any_buffer& into, const scalar* by = nullptr);
  verdict add_routine(writer& to, runtime::instruction head, const detail::routine_handle& routine,
                      rank_id rank, std::span<const argument> arguments);
  verdict bind_arguments(std::span<const argument> arguments, rank_id rank);

  std::uint64_t world_;
  bool on_nodes_;
  sequence_store& sequences_;
  /// This is the entry of the sequence that was read last, unless that must not be stored.
  sequence_store::entry* in_hand_ = nullptr;
  /// This is null unless a sequence is being recorded.
  sequence_recorder* recorder_ = nullptr;
  bindings given_;
  /// The number of the step that is being read.
  std::int32_t number_ = -1;
  collective_reader collectives_;
  std::array<std::vector<buffer_id>, 2> sides_;
  std::vector<runtime::factor> factors_;
  std::vector<runtime::argument_call> arguments_;
  /// The arguments that are buffers, before they were bound.
  std::vector<const any_buffer*> symbols_;
};

} // namespace regroup::service
