// Leases and loans. The ledger offers each in its turn, the porter reaches or inspects the memory,
// and then it is granted. A loan is held like a lease until its ready event has happened.

#include "actors/front_desk.hpp"
#include "actors/lease_state.hpp"

#include <fmt/core.h>

namespace regroup::actors {
namespace {

static_assert(host_memory == runtime::no_gpu);

std::string name_of_device(int device) {
  return device == host_memory ? "the host" : fmt::format("GPU {}", device);
}

auto report_to(std::shared_ptr<release_queue> queue, runtime::entry_ref lease) {
  return [to = std::move(queue), lease](runtime::porter::outcome memory) {
    to->push(memory_reached{lease, std::move(memory)});
  };
}

/// It keeps `memory` mapped.
runtime::porter::waiter report_end(std::shared_ptr<release_queue> queue, lease_ended which,
                                   std::shared_ptr<void> memory) {
  return [to = std::move(queue), news = std::move(which),
          kept = std::move(memory)](std::optional<failure> problem) {
    to->push(lease_ended{news.lease, news.rank, news.touched, std::move(problem)});
  };
}

} // namespace

void front_desk::submit(const lease& request, caf::response_promise promise) {
  const auto terms = open(request.options, std::move(promise));
  if (terms && !settings_.nodes.empty() && ledger().on_device(request.buffer.id())) {
    fail(terms->caller,
         {errc::unsupported, request.buffer.rank(),
          "buffer is on a node, out of the service's reach: copy it to a host buffer"});
  } else if (auto refusal = terms ? porter_->start() : std::nullopt) {
    fail(terms->caller, std::move(*refusal));
  } else if (terms) {
    open_[terms->caller].shared =
        std::make_unique<handover>(handover{request.buffer.rank(), request.buffer});
    ledger().lease(*terms, request.buffer.id(), access_of(request.usage));
  }
}

void front_desk::submit(const borrow& request, caf::response_promise promise) {
  const auto terms = open_regardless(request.options, std::move(promise));
  const auto& shared = open_[terms.caller].shared = std::make_unique<handover>(
      handover{.rank = request.rank, .loan = request.memory.take(), .borrowing = request});
  auto refusal = porter_->start();
  if (!refusal)
    refusal = refusal_of(request.options, terms.caller);
  if (!refusal && settings_.isolation != isolation_kind::thread)
    refusal = {errc::unsupported, request.rank,
               "a worker process cannot reach the service's memory: set isolation to thread, or "
               "allocate a buffer and lease it"};
  if (!refusal && shared->loan.use_count() == 0)
    refusal = {errc::invalid_argument, request.rank,
               "memory is no loan, or one that has been used"};
  if (refusal)
    fail(terms.caller, std::move(*refusal));
  else
    ledger().borrow(terms, request.rank, request.type, request.count,
                    reinterpret_cast<std::uintptr_t>(shared->loan.get()));
}

void front_desk::offer(runtime::caller_id caller, const runtime::lease_offer& what) {
  if (placement_.backend == backend_kind::automatic) {
    early_offers_.push_back(what);
    return;
  }
  auto& shared = *open_[caller].shared;
  shared.entry = what.lease;
  if (placement_.backend == backend_kind::cuda && what.kind == runtime::memory_kind::device)
    shared.device = placement_.devices[static_cast<std::size_t>(shared.rank)];
  const auto report = report_to(releases_, what.lease);
  if (shared.borrowing) {
    inspect_loan(shared, what);
  } else if (what.memory.arena == 0 || shared.buffer.count() == 0) {
    report(nullptr);
  } else if (what.memory.arena == runtime::borrowed_arena) {
    report(porter_->borrowed(what.slot, what.memory.offset));
  } else if (!workers_->arenas().for_leases(what.memory.arena)) {
    report(failure{errc::data_lost, shared.rank,
                   "the memory of its GPU was lost, and the rank has no new worker yet"});
  } else {
    shared.arena = workers_->arenas().for_leases(what.memory.arena);
    porter_->reach(shared.arena,
                   shared.device == host_memory
                       ? std::string{}
                       : placement_.gpus[static_cast<std::size_t>(shared.rank)].uuid,
                   what.memory.offset, report);
  }
}

void front_desk::inspect_loan(handover& shared, const runtime::lease_offer& what) {
  const auto& request = shared.borrowing.value();
  const auto report = report_to(releases_, what.lease);
  const runtime::byte_view memory{static_cast<const std::byte*>(shared.loan.get()),
                                  request.count * size_of(request.type)};
  porter_->keep(what.slot, shared.loan);
  if (request.device.value_or(shared.device) != shared.device)
    report(failure{errc::invalid_argument, no_rank,
                   fmt::format("memory is on {}, and the rank's is on {}",
                               name_of_device(request.device.value()),
                               name_of_device(shared.device))});
  else if (request.ready != nullptr && shared.device == host_memory)
    report(failure{errc::invalid_argument, no_rank,
                   "ready is set, but the host backend has no events"});
  else
    porter_->inspect(shared.device, memory, report);
}

void front_desk::take(memory_reached& news) {
  const auto caller = ledger().caller_of(news.lease);
  if (!caller)
    return; // it has failed meanwhile
  auto& shared = *open_[*caller].shared;
  if (auto* problem = std::get_if<failure>(&news.memory)) {
    if (problem->code == errc::context_lost && settings_.isolation == isolation_kind::thread)
      throw runtime::context_lost{shared.rank, problem->cause};
    ledger().grant(news.lease, std::move(*problem));
    return;
  }
  if (shared.arena) // the service may number its GPUs in another way than the workers do
    shared.device = shared.arena->device;
  shared.mapped = std::get<0>(std::move(news.memory));
  if (!shared.borrowing) {
    ledger().grant(news.lease, std::nullopt);
    return;
  }
  // The event is the service's, and lives as long as the loan.
  std::shared_ptr<void> ready{std::exchange(shared.loan, {}), shared.borrowing->ready};
  const auto end = report_end(releases_, {shared.entry, shared.rank}, nullptr);
  const int device = shared.device;
  ledger().grant(news.lease, std::nullopt);
  if (ready)
    porter_->await_event(device, std::exchange(ready, {}), end);
  else
    take(lease_ended{news.lease});
  porter_->let_go(std::move(ready));
}

void front_desk::take(const lease_ended& news) {
  if (news.problem && news.problem->code == errc::context_lost &&
      settings_.isolation == isolation_kind::thread)
    throw runtime::context_lost{news.rank, news.problem->cause};
  using enum runtime::lease_outcome;
  const auto unharmed = news.touched ? written : untouched;
  ledger().end_lease(news.lease, news.problem ? lost : unharmed);
}

leased_buffer front_desk::make_lease(const handover& shared) {
  auto finish =
      [porter = porter_, queue = releases_, mapped = shared.mapped, device = shared.device,
       ended = lease_ended{shared.entry, shared.rank}](void* stream, bool now, bool touched) {
        const auto end = report_end(queue, {ended.lease, ended.rank, touched}, mapped);
        if (device == host_memory || !mapped)
          end(std::nullopt);
        else
          porter->await_stream(device, stream, now, end);
      };
  return leased_buffer{std::make_shared<leased_buffer::state>(shared.buffer, shared.mapped,
                                                              shared.device, std::move(finish))};
}

} // namespace regroup::actors
