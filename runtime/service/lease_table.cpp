#include "runtime/service/lease_table.hpp"

#include "runtime/pool/worker_pool.hpp"
#include "runtime/service/lease_state.hpp"

#include <fmt/core.h>

namespace regroup::service {
namespace {

static_assert(host_memory == runtime::no_gpu);

std::string name_of_device(int device) {
  return device == host_memory ? "the host" : fmt::format("GPU {}", device);
}

auto report_to(std::shared_ptr<release_queue> queue, runtime::entry_ref lease) {
  return [to = std::move(queue), lease](runtime::memory_mapper::outcome memory) {
    to->push(memory_reached{lease, std::move(memory)});
  };
}

/// The waiter keeps `memory` mapped.
runtime::memory_mapper::waiter report_end(std::shared_ptr<release_queue> queue, lease_ended which,
                                          std::shared_ptr<void> memory) {
  return [to = std::move(queue), news = std::move(which),
          kept = std::move(memory)](std::optional<failure> problem) {
    to->push(lease_ended{news.lease, news.rank, news.touched, std::move(problem)});
  };
}

} // namespace

lease_table::lease_table(const config& settings, runtime::ledger& ledger,
                         const runtime::arena_keeper& arenas,
                         std::shared_ptr<runtime::memory_mapper> mapper,
                         std::shared_ptr<release_queue> releases)
    : on_nodes_{!settings.nodes.empty()}, in_threads_{settings.isolation == isolation_kind::thread},
      ledger_{ledger}, arenas_{arenas}, mapper_{std::move(mapper)}, releases_{std::move(releases)} {
}

void lease_table::take_early_offers() {
  for (const auto& early : std::exchange(early_offers_, {})) {
    if (const auto caller = ledger_.caller_of(early.lease))
      offer(*caller, early);
  }
}

std::optional<failure> lease_table::add(runtime::caller_id caller, const lease& request,
                                        bool exported) {
  if (on_nodes_ && ledger_.on_device(request.buffer.id()))
    return failure{errc::unsupported, request.buffer.rank(),
                   "buffer is on a node, out of the service's reach: copy it to a host buffer"};
  open_[caller] = {request.buffer.rank(), request.buffer, exported};
  return mapper_->start();
}

std::optional<failure> lease_table::add(runtime::caller_id caller, const borrow& request) {
  const auto& shared =
      open_[caller] = {.rank = request.rank, .loan = request.memory.take(), .borrowing = request};
  if (auto refusal = mapper_->start())
    return refusal;
  if (!in_threads_)
    return failure{errc::unsupported, request.rank,
                   "a worker process cannot reach the service's memory: set isolation to thread, "
                   "or allocate a buffer and lease it"};
  if (shared.loan.use_count() == 0)
    return failure{errc::invalid_argument, request.rank,
                   "memory is no loan, or one that has been used"};
  return std::nullopt;
}

std::uint64_t lease_table::address_of(runtime::caller_id caller) const {
  return reinterpret_cast<std::uintptr_t>(open_.at(caller).loan.get());
}

void lease_table::remove(runtime::caller_id caller) {
  if (open_.empty())
    return;
  if (const auto gone = open_.extract(caller); gone && gone.mapped().loan.use_count() != 0)
    mapper_->let_go(std::move(gone.mapped().loan));
}

void lease_table::offer(runtime::caller_id caller, const runtime::lease_offer& what) {
  if (placement_.backend == backend_kind::automatic) {
    early_offers_.push_back(what);
    return;
  }
  auto& shared = open_.at(caller);
  shared.entry = what.lease;
  if (placement_.backend == backend_kind::cuda && what.kind == runtime::memory_kind::device)
    shared.device = placement_.devices[static_cast<std::size_t>(shared.rank)];
  const auto report = report_to(releases_, what.lease);
  if (shared.borrowing) {
    inspect_loan(shared, what);
  } else if (what.memory.arena == 0 || shared.buffer.count() == 0) {
    report(nullptr);
  } else if (what.memory.arena == runtime::borrowed_arena) {
    report(mapper_->borrowed(what.slot, what.memory.offset));
  } else if (!arenas_.for_leases(what.memory.arena)) {
    report(failure{errc::data_lost, shared.rank,
                   "the memory of its GPU was lost, and the rank has no new worker yet"});
  } else {
    shared.arena = arenas_.for_leases(what.memory.arena);
    shared.origin = {shared.arena, what.memory.offset};
    if (shared.device != host_memory)
      shared.origin.gpu = placement_.gpus[static_cast<std::size_t>(shared.rank)].uuid;
    if (shared.exported)
      report(nullptr);
    else
      mapper_->reach(shared.arena, shared.origin.gpu, what.memory.offset, report);
  }
}

void lease_table::inspect_loan(handover& shared, const runtime::lease_offer& what) {
  const auto& request = shared.borrowing.value();
  const auto report = report_to(releases_, what.lease);
  const runtime::byte_view memory{static_cast<const std::byte*>(shared.loan.get()),
                                  request.count * size_of(request.type)};
  mapper_->keep(what.slot, shared.loan);
  if (request.device.value_or(shared.device) != shared.device)
    report(failure{errc::invalid_argument, no_rank,
                   fmt::format("memory is on {}, and the rank's is on {}",
                               name_of_device(request.device.value()),
                               name_of_device(shared.device))});
  else if (request.ready != nullptr && shared.device == host_memory)
    report(failure{errc::invalid_argument, no_rank,
                   "ready is set, but the host backend has no events"});
  else
    mapper_->inspect(shared.device, memory, report);
}

void lease_table::take(memory_reached& news) {
  const auto caller = ledger_.caller_of(news.lease);
  if (!caller)
    return; // it has failed meanwhile
  auto& shared = open_.at(*caller);
  if (auto* problem = std::get_if<failure>(&news.memory)) {
    if (problem->code == errc::context_lost && in_threads_)
      throw runtime::context_lost{shared.rank, problem->cause};
    ledger_.grant(news.lease, std::move(*problem));
    return;
  }
  if (shared.arena) // the service may number its GPUs in another way than the workers do
    shared.device = shared.arena->device;
  shared.mapped = std::get<0>(std::move(news.memory));
  if (!shared.borrowing) {
    ledger_.grant(news.lease, std::nullopt);
    return;
  }
  // The event is the service's, and lives as long as the loan.
  std::shared_ptr<void> ready{std::exchange(shared.loan, {}), shared.borrowing->ready};
  const auto end = report_end(releases_, {shared.entry, shared.rank}, nullptr);
  const int device = shared.device;
  ledger_.grant(news.lease, std::nullopt);
  if (ready)
    mapper_->await_event(device, std::exchange(ready, {}), end);
  else
    take(lease_ended{news.lease});
  mapper_->let_go(std::move(ready));
}

void lease_table::take(const lease_ended& news) {
  if (news.problem && news.problem->code == errc::context_lost && in_threads_)
    throw runtime::context_lost{news.rank, news.problem->cause};
  using enum runtime::lease_outcome;
  const auto unharmed = news.touched ? written : untouched;
  ledger_.end_lease(news.lease, news.problem ? lost : unharmed);
}

leased_buffer lease_table::make_handle(runtime::caller_id caller) const {
  const auto& shared = open_.at(caller);
  auto finish =
      [mapper = mapper_, queue = releases_, mapped = shared.mapped, device = shared.device,
       ended = lease_ended{shared.entry, shared.rank}](void* stream, bool now, bool touched) {
        const auto end = report_end(queue, {ended.lease, ended.rank, touched}, mapped);
        if (device == host_memory || !mapped)
          end(std::nullopt);
        else
          mapper->await_stream(device, stream, now, end);
      };
  return leased_buffer{std::make_shared<leased_buffer::state>(shared.buffer, shared.mapped,
                                                              shared.device, std::move(finish))};
}

exported_lease lease_table::make_export(runtime::caller_id caller) const {
  using enum runtime::lease_outcome;
  const auto& shared = open_.at(caller);
  const auto end = [queue = releases_, lease = shared.entry,
                    rank = shared.rank](const runtime::lease_outcome* outcome) {
    const std::unique_ptr<const runtime::lease_outcome> how{outcome};
    queue->push(lease_ended{lease, rank, *how != untouched,
                            *how == lost ? std::optional{failure{errc::data_lost}} : std::nullopt});
  };
  return {shared.buffer, shared.origin, {new runtime::lease_outcome{untouched}, end}};
}

} // namespace regroup::service
