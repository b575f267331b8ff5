#pragma once

#include "runtime/ledger/ledger.hpp"
#include "runtime/service/actor_table.hpp"
#include "runtime/service/bindings.hpp"
#include "runtime/service/collective_reader.hpp"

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
  explicit compute_reader(std::uint64_t world) : world_{world} {}

  runtime::program_call read(const launch& request);
  runtime::program_call read(const task& request);
  runtime::program_call read(const fill& request) { return alone("fill", request); }
  runtime::program_call read(const cast& request) { return alone("cast", request); }
  runtime::program_call read(const scale& request) { return alone("scale", request); }
  runtime::program_call read(const axpy& request) { return alone("axpy", request); }
  runtime::program_call read(const run_sequence& request);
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

  verdict add_all(writer& to, std::span<const sequence::step> steps);
  verdict add(writer& to, const launch& step);
  verdict add(writer& to, const task& step);
  verdict add(writer& to, const fill& step);
  verdict add(writer& to, const copy& step);
  verdict add(writer& to, const cast& step);
  verdict add(writer& to, const scale& step);
  verdict add(writer& to, const axpy& step);
  template <class Collective>
  verdict add(writer& to, const Collective& step) {
    return add_collective(to, collectives_.read(step));
  }

  verdict add_collective(writer& to, runtime::collective_call call);
  verdict add_built_in(writer& to, runtime::opcode code, const any_buffer& from,
                       const any_buffer& into, const scalar& by = {});
  verdict add_routine(writer& to, runtime::instruction head, const detail::routine_handle& routine,
                      rank_id rank, std::span<const argument> arguments);
  verdict bind_arguments(std::span<const argument> arguments, rank_id rank);

  std::uint64_t world_;
  bindings given_;
  /// The number of the step that is being read.
  std::int32_t number_ = -1;
  collective_reader collectives_;
  std::array<std::vector<buffer_id>, 2> sides_;
  std::vector<runtime::factor> factors_;
  std::vector<runtime::argument_call> arguments_;
};

} // namespace regroup::service
