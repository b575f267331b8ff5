// How each request goes into the ledger.

#include "runtime/service/request_broker.hpp"

#include <fmt/core.h>

namespace regroup::service {
namespace {

bool has_options(const collective& member) {
  return std::visit([](const auto& held) { return held.options != options{}; }, member);
}

} // namespace

void request_broker::start(const allocate& request, caller_id caller, allocation_for whom) {
  auto terms = accept(request.options, caller);
  if (!terms)
    return;
  terms->within_call = whom == allocation_for::actor;
  // What no device could give must not wait for room, with others behind it. The ledger refuses a
  // count or a type that makes no sense.
  constexpr std::size_t sensible = std::size_t{1} << 48U;
  const bool valid = request.rank >= 0 && request.rank < settings_.ranks &&
                     is_valid(request.type) && request.count < sensible;
  const auto total = valid ? workers_.device_memory(request.rank).total : 0;
  const bool named = !request.name.empty();
  if (auto taken = named ? names_.reserve(caller, request) : std::nullopt)
    fail(caller, std::move(*taken));
  else if (total != 0 && request.count * size_of(request.type) > total)
    fail(caller, {errc::out_of_memory, request.rank,
                  fmt::format("no room for {} bytes: the device has {} in all",
                              request.count * size_of(request.type), total)});
  else
    ledger_.allocate(*terms, request.rank, request.type, request.count,
                     runtime::memory_kind::device, named || whom == allocation_for::checkpoint);
}

void request_broker::allocate_apart(const allocate& request, completion<any_buffer> reply) {
  start(request, open(std::move(reply), counts_.of<allocate>()), allocation_for::checkpoint);
}

void request_broker::start(const run_sequence& request, caller_id caller) {
  // What the workers have stored is for all of a team's ranks.
  const bool may_shrink =
      request.options.may_shrink && settings_.on_rank_loss == loss_policy::shrink;
  if (const auto terms = accept(request.options, caller))
    ledger_.compute(*terms, compute_.read(request, !may_shrink && !ledger_.shrinking()));
}

void request_broker::start(const seal& request, caller_id caller) {
  if (const auto terms = accept(request.options, caller))
    ledger_.seal(*terms, request.buffer.id());
}

void request_broker::submit(const find& request, completion<any_buffer> reply) {
  const auto found = names_.find(request.rank, request.name);
  found ? reply(*found) : reply(found.error());
}

void request_broker::submit(const list_buffers& /*request*/, completion<buffer_listing> reply) {
  reply(names_.list(ledger_.allocations()));
}

void request_broker::submit(const drop& request, completion<done> reply) {
  if (const auto found = names_.find(request.rank, request.name); !found) {
    reply(found.error());
    return;
  }
  names_.drop(request.rank, request.name);
  reply(done{.attempts = 1});
}

void request_broker::submit(const find_module& request, completion<gpu_module> reply) {
  const auto found = modules_.find(request.name, false);
  found ? reply(gpu_module{*found}) : reply(found.error());
}

void request_broker::submit(const find_library& request, completion<task_library> reply) {
  const auto found = modules_.find(request.name, true);
  found ? reply(task_library{*found}) : reply(found.error());
}

void request_broker::submit(const drop_code& request, completion<done> reply) {
  const auto problem = modules_.drop_name(request.name);
  problem ? reply(*problem) : reply(done{.attempts = 1});
}

buffer_id request_broker::start(const allocate_host& request, caller_id caller) {
  const auto terms = accept(request.options, caller);
  return terms ? ledger_.allocate(*terms, request.rank, request.type, request.count,
                                  runtime::memory_kind::host)
               : buffer_id{};
}

any_buffer request_broker::allocate_ahead(const allocate_host& request,
                                          completion<host_buffer> reply) {
  return {start(request, open(std::move(reply), counts_.of<allocate_host>())), nullptr};
}

void request_broker::start(const copy& request, caller_id caller) {
  const auto& [from, to] = std::tie(request.from, request.to);
  if (from.rank() != to.rank() && ledger_.on_device(from.id()) && ledger_.on_device(to.id()))
    start(send_recv{from, to, request.options}, caller);
  else if (const auto terms = accept(request.options, caller))
    ledger_.copy(*terms, request.from.id(), request.to.id());
}

void request_broker::start(const await_buffer& request, caller_id caller) {
  if (const auto terms = accept(request.options, caller))
    ledger_.await_buffer(*terms, request.buffer.id());
}

void request_broker::start(const upload& request, caller_id caller) {
  const auto& data = request.data;
  if (const auto terms = accept(request.options, caller))
    ledger_.upload(
        *terms, request.to.id(), data.type(),
        {.owner = data.owner(), .source = data.bytes().data(), .bytes = data.bytes().size()});
}

void request_broker::start(const download& request, caller_id caller) {
  const auto terms = accept(request.options, caller);
  if (!terms)
    return;
  runtime::payload sink{.bytes = request.from.bytes()};
  // The ledger refuses what is larger.
  if (sink.bytes <= settings_.max_staged_bytes) {
    const auto memory = runtime::allocate_bytes(sink.bytes);
    if (!memory) {
      fail(caller, {errc::out_of_memory, request.from.rank(),
                    fmt::format("the service has no room for {} bytes", sink.bytes)});
      return;
    }
    sink.owner = memory;
    sink.destination = memory.get();
    open_[caller].data = host_data{request.from.type(), {memory.get(), sink.bytes}, memory};
  }
  ledger_.download(*terms, request.from.id(), std::move(sink));
}

void request_broker::submit(const export_lease& request, completion<exported_lease> reply) {
  start(request, open(std::move(reply), counts_.of<lease>()), true);
}

void request_broker::start(const lease& request, caller_id caller, bool exported) {
  const auto terms = accept(request.options, caller);
  if (!terms)
    return;
  if (auto refusal = leases_.add(caller, request, exported))
    fail(caller, std::move(*refusal));
  else
    ledger_.lease(*terms, request.buffer.id(), access_of(request.usage));
}

/// The loan is taken first, so that even a refused one is released on the mapper's thread.
void request_broker::start(const borrow& request, caller_id caller) {
  auto refusal = leases_.add(caller, request);
  const auto terms = accept(request.options, caller);
  if (!terms)
    return;
  if (refusal)
    fail(caller, std::move(*refusal));
  else
    ledger_.borrow(*terms, request.rank, request.type, request.count, leases_.address_of(caller));
}

void request_broker::start(const group& request, caller_id caller) {
  const auto terms = accept(request.options, caller);
  if (!terms)
    return;
  // The ledger refuses a group past its limit, which one more operation is enough to show.
  const auto count = std::min(request.operations.size(), runtime::largest_group + 1);
  collectives_.resize(std::max(collectives_.size(), count));
  calls_.clear();
  for (std::size_t i = 0; i < count; ++i) {
    if (has_options(request.operations[i])) {
      fail(caller, {errc::invalid_argument, no_rank,
                    fmt::format("operations[{}] has options: give them to the group", i)});
      return;
    }
    calls_.push_back(collectives_[i].read(request.operations[i]));
  }
  ledger_.collective(*terms, request.options.team, calls_);
}

/// The ledger hears even of a join that is refused here, since it counts as the rank's arrival.
void request_broker::start(const join& request, caller_id caller) {
  std::variant<runtime::collective_call, failure> call =
      collectives_.front().read(request.operation);
  const auto terms = terms_of(request.options, caller);
  if (auto refusal = refusal_of(request.options, caller))
    call = std::move(*refusal);
  else if (has_options(request.operation))
    call = failure{errc::invalid_argument, request.rank,
                   "operation has options: give them to the join"};
  else if (std::holds_alternative<send_recv>(request.operation))
    call = failure{errc::invalid_argument, request.rank,
                   "operation is a send_recv, which cannot be joined: broadcast on a team of two"};
  ledger_.join(terms, request.options.team, request.name, request.rank, call);
}

void request_broker::start(const create_team& request, caller_id caller) {
  ledger_.create_team(terms_of({.timeout = request.timeout}, caller), request.name, request.ranks);
}

void request_broker::start(const capabilities& request, caller_id caller) {
  if (const auto terms = accept(request.options, caller))
    ledger_.await_hardware(*terms);
}

void request_broker::start(const await_ready& request, caller_id caller) {
  if (auto terms = accept(request.options, caller)) {
    terms->awaits_spares = request.spares;
    ledger_.collective(*terms, request.options.team, {});
  }
}

void request_broker::load_code(const runtime::terms& how, module_registry::outcome added,
                               bool compiles) {
  if (auto* refusal = std::get_if<failure>(&added)) {
    fail(how.caller, std::move(*refusal));
    return;
  }
  const auto& code = open_[how.caller].code = std::get<0>(std::move(added));
  ledger_.load(how, code->id, compiles, code);
}

void request_broker::start(const load_actor& request, caller_id caller) {
  const auto terms = accept(request.options, caller);
  if (!terms)
    return;
  const auto refusal = actors_.check(request);
  auto added = refusal ? *refusal : modules_.add_actor(request);
  if (auto* problem = std::get_if<failure>(&added)) {
    fail(caller, std::move(*problem));
    return;
  }
  const auto code = open_[caller].code = std::get<0>(std::move(added));
  actors_.add(code->id, request);
  ledger_.compute(*terms, {"load_actor", {}, false, code, [&](runtime::program_writer& to) {
                             to.add_actor_load(code->id, request.ranks);
                             return std::nullopt;
                           }});
}

void request_broker::start(const call_actor& request, caller_id caller) {
  if (auto terms = accept(request.options, caller)) {
    terms->replayable = terms->all_or_nothing = true;
    terms->may_shrink = false;
    ledger_.compute(*terms, compute_.read(request, actors_));
  }
}

void request_broker::flush(std::span<const rank_id> ranks, std::uint64_t before,
                           time_point deadline, completion<done> reply) {
  const auto caller = open(std::move(reply), counts_.of<wait_at_barrier>());
  ledger_.flush(terms_of({.deadline = deadline}, caller), ranks, before);
}

void request_broker::submit(const destroy_team& request, completion<done> reply) {
  if (auto problem = ledger_.destroy_team(request.name))
    reply(std::move(*problem));
  else
    reply(done{.attempts = 1});
}

void request_broker::submit(const cancel& request, completion<cancel_result> reply) {
  if (request.tag == 0) {
    reply(failure{errc::invalid_argument, no_rank, "tag is 0, which is no tag"});
    return;
  }
  const auto count = ledger_.cancel(request.tag);
  reply(cancel_result{count.in_time, count.too_late});
}

} // namespace regroup::service
