#include "actors/front_desk.hpp"

#include "runtime/faults/injector.hpp"
#include "runtime/placement.hpp"

#include <regroup/error.hpp>

#include <fmt/core.h>

#include <new>
#include <random>

namespace regroup::actors {
namespace {

/// Random, so that no other world, in this process or another, takes this one's buffers for its
/// own.
std::uint64_t new_world_id() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>{1}(source);
}

/// Not initialised, so that its pages are touched only as the data arrives. Null if there is no
/// room.
std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) {
  auto* memory = static_cast<std::byte*>(::operator new(bytes, std::nothrow));
  return {memory, [](std::byte* unused) { ::operator delete(unused); }};
}

done done_of(const runtime::success& result) {
  return {result.epoch, result.attempts, rank_set{result.ranks}, result.device_time};
}

task_done task_done_of(const runtime::success& result) {
  task_done reply{done_of(result), {result.returned.begin(), result.returned.end()}};
  reply.returned.resize(result.ranks.size());
  return reply;
}

bool has_options(const collective& member) {
  return std::visit([](const auto& held) { return held.options != options{}; }, member);
}

} // namespace

front_desk::front_desk(const config& settings, runtime::machine& host,
                       std::unique_ptr<runtime::workforce> workers)
    : settings_{settings}, porter_{host.porter()}, world_{new_world_id()},
      workers_{std::move(workers)}, ledger_{settings, world_, *workers_, *this} {
  releases_->wake_with(host.bell());
}

void front_desk::know_hardware(const placement& where) {
  placement_ = where;
  ledger().know_hardware(where, runtime::unsupported_reductions(where));
  for (const auto& early : std::exchange(early_offers_, {})) {
    if (const auto caller = ledger().caller_of(early.lease))
      offer(*caller, early);
  }
}

void front_desk::catch_up(time_point now) {
  now_ = now;
  // If the machine is so busy that the world is late, the workers get as long again, and the world
  // reads their reports first. Only once in a row, so that a stuck one is still found.
  if (const auto due = ledger().next_wakeup(); now_ >= due) {
    constexpr std::chrono::milliseconds late{100};
    excused_ = !excused_ && now_ - due > late;
    if (excused_)
      ledger().excuse(now_ - due + late);
  }
  ledger().advance(now_);
  for (auto& news : releases_->take())
    std::visit([this](auto& held) { take(held); }, news);
}

void front_desk::take(const release_queue::owned& gone) {
  if (const auto* allocation = std::get_if<allocation_id>(&gone)) {
    ledger().release(*allocation);
  } else {
    workers_->drop_module(std::get<runtime::module_id>(gone));
    --modules_;
  }
}

void front_desk::halt(const failure& why) {
  ledger().halt(why);
  // If an exception is ending the world, the ledger may have lost track of one.
  for (auto& request : open_) {
    if (request.promise.pending())
      request.promise.deliver(make_error({why.code, why.rank, why.cause, effect::outputs_lost}));
  }
}

caf::strong_actor_ptr front_desk::sender_of(std::uint32_t entry) {
  const auto caller = ledger().caller_of(entry);
  return caller ? open_[*caller].promise.source() : nullptr;
}

world_status front_desk::describe() const {
  const auto& books = ledger_;
  const auto& everyone = books.team(runtime::whole_world);
  world_status report{.state =
                          everyone.builds == 0 ? world_state::starting : world_state::rebuilding,
                      .epoch = everyone.epoch,
                      .rebuilds = std::max<std::uint64_t>(everyone.builds, 1) - 1,
                      .replays = books.replays(),
                      .open_requests = books.unanswered(),
                      .in_flight = books.in_flight(),
                      .live_buffers = books.live_buffers(),
                      .staged_bytes = books.staged_bytes(),
                      .leases = books.leases()};
  if (everyone.state == runtime::team_record::phase::connected)
    report.state = world_state::ready;
  for (rank_id id = 0; id < settings_.ranks; ++id) {
    const auto& rank = books.rank(id);
    const auto device = workers_->device_memory(id);
    report.memory.push_back({rank.memory.capacity(), rank.memory.used(),
                             rank.host_memory.capacity(), rank.host_memory.used(),
                             rank.scratch_used, device.total, device.free});
    report.load.push_back({rank.load.held(), rank.load.busy(now_), rank.load.recent(now_)});
    if (rank.down())
      report.state = world_state::degraded;
  }
  return report;
}

void front_desk::submit(const allocate& request, caf::response_promise promise) {
  const auto terms = open(request.options, std::move(promise));
  if (!terms)
    return;
  // What no device could give must not wait for room, with others behind it. The ledger refuses a
  // count or a type that makes no sense.
  constexpr std::size_t sensible = std::size_t{1} << 48U;
  const bool valid = request.rank >= 0 && request.rank < settings_.ranks &&
                     is_valid(request.type) && request.count < sensible;
  const auto total = valid ? workers_->device_memory(request.rank).total : 0;
  if (total != 0 && request.count * size_of(request.type) > total)
    fail(terms->caller, {errc::out_of_memory, request.rank,
                         fmt::format("no room for {} bytes: the device has {} in all",
                                     request.count * size_of(request.type), total)});
  else
    ledger().allocate(*terms, request.rank, request.type, request.count);
}

void front_desk::submit(const allocate_host& request, caf::response_promise promise) {
  if (const auto terms = open(request.options, std::move(promise)))
    ledger().allocate(*terms, request.rank, request.type, request.count,
                      runtime::memory_kind::host);
}

void front_desk::submit(const copy& request, caf::response_promise promise) {
  const auto& [from, to] = std::tie(request.from, request.to);
  if (from.rank() != to.rank() && ledger().on_device(from.id()) && ledger().on_device(to.id()))
    submit(send_recv{from, to, request.options}, std::move(promise));
  else if (const auto terms = open(request.options, std::move(promise)))
    ledger().copy(*terms, request.from.id(), request.to.id());
}

void front_desk::submit(const await_buffer& request, caf::response_promise promise) {
  if (const auto terms = open(request.options, std::move(promise)))
    ledger().await_buffer(*terms, request.buffer.id());
}

void front_desk::submit(const upload& request, caf::response_promise promise) {
  const auto& data = request.data;
  if (const auto terms = open(request.options, std::move(promise)))
    ledger().upload(
        *terms, request.to.id(), data.type(),
        {.owner = data.owner(), .source = data.bytes().data(), .bytes = data.bytes().size()});
}

void front_desk::submit(const download& request, caf::response_promise promise) {
  const auto terms = open(request.options, std::move(promise));
  if (!terms)
    return;
  runtime::payload sink{.bytes = request.from.bytes()};
  // The ledger refuses what is larger.
  if (sink.bytes <= settings_.max_staged_bytes) {
    const auto memory = allocate_bytes(sink.bytes);
    if (!memory) {
      fail(terms->caller, {errc::out_of_memory, request.from.rank(),
                           fmt::format("the service has no room for {} bytes", sink.bytes)});
      return;
    }
    sink.owner = memory;
    sink.destination = memory.get();
    open_[terms->caller].data = host_data{request.from.type(), {memory.get(), sink.bytes}, memory};
  }
  ledger().download(*terms, request.from.id(), std::move(sink));
}

void front_desk::submit(const group& request, caf::response_promise promise) {
  const auto terms = open(request.options, std::move(promise));
  if (!terms)
    return;
  // The ledger refuses a group past its limit, which one more operation is enough to show.
  const auto count = std::min(request.operations.size(), runtime::largest_group + 1);
  operands_.resize(std::max(operands_.size(), count));
  calls_.clear();
  for (std::size_t i = 0; i < count; ++i) {
    if (has_options(request.operations[i])) {
      fail(terms->caller, {errc::invalid_argument, no_rank,
                           fmt::format("operations[{}] has options: give them to the group", i)});
      return;
    }
    calls_.push_back(operands_[i].read(request.operations[i]));
  }
  ledger().collective(*terms, request.options.team, calls_);
}

/// The ledger hears even of a join that is refused here, since it counts as the rank's arrival.
void front_desk::submit(const join& request, caf::response_promise promise) {
  std::variant<runtime::collective_call, failure> call = operands_.front().read(request.operation);
  const auto terms = open_regardless(request.options, std::move(promise));
  if (auto refusal = refusal_of(request.options, terms.caller))
    call = std::move(*refusal);
  else if (has_options(request.operation))
    call = failure{errc::invalid_argument, request.rank,
                   "operation has options: give them to the join"};
  else if (std::holds_alternative<send_recv>(request.operation))
    call = failure{errc::invalid_argument, request.rank,
                   "operation is a send_recv, which cannot be joined: broadcast on a team of two"};
  ledger().join(terms, request.options.team, request.name, request.rank, call);
}

void front_desk::submit(const create_team& request, caf::response_promise promise) {
  ledger().create_team(open_regardless({.timeout = request.timeout}, std::move(promise)),
                       request.name, request.ranks);
}

void front_desk::submit(const destroy_team& request, caf::response_promise promise) {
  if (auto problem = ledger().destroy_team(request.name))
    promise.deliver(make_error(std::move(*problem)));
  else
    promise.deliver(done{.attempts = 1});
}

void front_desk::submit(const cancel& request, caf::response_promise promise) {
  if (request.tag == 0) {
    promise.deliver(make_error({errc::invalid_argument, no_rank, "tag is 0, which is no tag"}));
    return;
  }
  const auto count = ledger().cancel(request.tag);
  promise.deliver(cancel_result{count.in_time, count.too_late});
}

void front_desk::submit(const capabilities& request, caf::response_promise promise) {
  if (const auto terms = open(request.options, std::move(promise))) {
    open_[terms->caller].wants = answer::capabilities;
    ledger().await_hardware(*terms);
  }
}

void front_desk::submit(const flush_ranks& request, caf::response_promise promise) {
  ledger().flush(open_regardless(request.options, std::move(promise)), request.ranks,
                 request.before);
}

void front_desk::submit(const await_ready& request, caf::response_promise promise) {
  if (auto terms = open(request.options, std::move(promise))) {
    terms->awaits_spares = request.spares;
    ledger().collective(*terms, request.options.team, {});
  }
}

world_capabilities front_desk::list_capabilities() const {
  world_capabilities offer{.collectives = collective_names(),
                           .types = {all_dtypes.begin(), all_dtypes.end()},
                           .ops = {all_ops.begin(), all_ops.end()},
                           .largest_group = runtime::largest_group,
                           .most_teams = runtime::most_teams};
  std::ranges::copy_if(all_dtypes, std::back_inserter(offer.reducible_types),
                       [this](dtype type) { return ledger_.can_reduce(type); });
  return offer;
}

std::optional<runtime::terms> front_desk::open(const options& how, caf::response_promise promise) {
  const auto terms = open_regardless(how, std::move(promise));
  if (auto refusal = refusal_of(how, terms.caller)) {
    fail(terms.caller, std::move(*refusal));
    return std::nullopt;
  }
  return terms;
}

std::optional<failure> front_desk::refusal_of(const options& how, runtime::caller_id caller) {
  if (const auto earlier = how.chain.broken_by())
    return runtime::dependency_failure(*earlier);
  const auto claimed =
      settings_.faults ? settings_.faults->board().pass({testing::point::door, no_rank, how.tag})
                       : std::nullopt;
  if (!claimed)
    return std::nullopt;
  settings_.faults->serve();
  failure why{claimed->fault.error, claimed->fault.rank, "an injected error",
              claimed->fault.effect};
  if (why.effect != effect::committed)
    return why;
  how.chain.break_with(why);
  open_[caller].forced = std::make_shared<const failure>(std::move(why));
  return std::nullopt;
}

runtime::terms front_desk::open_regardless(const options& how, caf::response_promise promise) {
  const auto caller = open_.acquire();
  open_[caller] = {std::move(promise), how.chain, counting_, now_};
  auto deadline = how.deadline.value_or(runtime::never);
  if (how.timeout || !how.deadline)
    deadline = std::min(deadline, runtime::later(now_, how.timeout.value_or(settings_.timeout)));
  return runtime::terms{caller,         deadline,       how.chain.id(), how.all_or_nothing, how.tag,
                        how.may_shrink, how.replayable, how.timed,      how.priority};
}

front_desk::open_request front_desk::close(runtime::caller_id caller) {
  open_.recycle(caller);
  open_[caller].totals->latency.add(now_ - open_[caller].since);
  return std::exchange(open_[caller], {});
}

void front_desk::succeed(runtime::caller_id caller, const runtime::success& result) {
  auto request = close(caller);
  const auto held = request.shared && !request.shared->borrowing
                        ? std::optional{make_lease(*request.shared)}
                        : std::nullopt;
  if (request.forced && result.buffer.world != 0)
    releases_->make_handle(result.buffer); // which frees it
  if (request.forced)
    ++request.totals->errors[request.forced->code];
  else
    request.totals->bytes += result.bytes;

  if (request.forced)
    request.promise.deliver(make_error(*request.forced));
  else if (held)
    request.promise.deliver(*held);
  else if (request.data)
    request.promise.deliver(std::move(*request.data));
  else if (request.wants == answer::capabilities)
    request.promise.deliver(list_capabilities());
  else if (result.in_host_memory)
    request.promise.deliver(host_buffer{releases_->make_handle(result.buffer),
                                        workers_->arenas().host_address(*result.in_host_memory)});
  else if (result.buffer.world != 0)
    request.promise.deliver(releases_->make_handle(result.buffer));
  else if (request.code)
    deliver_code(request, result);
  else if (request.wants == answer::returned_bytes)
    request.promise.deliver(task_done_of(result));
  else
    request.promise.deliver(done_of(result));
}

void front_desk::fail(runtime::caller_id caller, failure why) {
  auto request = close(caller);
  ++request.totals->errors[why.code];
  if (request.shared)
    porter_->let_go(std::move(request.shared->loan));
  request.chain.break_with(why);
  request.promise.deliver(make_error(std::move(why)));
}

} // namespace regroup::actors
