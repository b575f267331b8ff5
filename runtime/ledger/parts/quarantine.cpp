#include "runtime/ledger/parts/quarantine.hpp"

#include <algorithm>

namespace regroup::runtime {

late_writes late_writes_of(const entry& e, bool runs_segments) {
  // The call that waits for this memory has begun, and so cannot be held back from writing it.
  if (e.within_call)
    return late_writes::harmful;
  const auto& work = e.job;
  if (e.is(request_kind::download))
    return late_writes::private_to_attempt;
  if (e.at() == stage::local) {
    // Clients write to a host buffer with no request, as soon as they have their reply.
    const bool on_host = work.reads == memory_kind::host || work.writes == memory_kind::host;
    return on_host && !e.is(request_kind::upload) ? late_writes::harmful
                                                  : late_writes::repeat_the_result;
  }
  if (std::ranges::all_of(work.io, [](auto& used) { return used.staged || used.output.empty(); }))
    return late_writes::private_to_attempt;
  // A segment writes each byte once, with its final value, and an aborted engine may write
  // anything. The commit of an output in place would change an input under the late attempt.
  return runs_segments && std::ranges::none_of(work.io, &member_io::in_place)
             ? late_writes::repeat_the_result
             : late_writes::harmful;
}

void quarantine::add(const entry& e, late_writes writes, comm_id comm,
                     std::span<const worker_id> workers) {
  const auto known = std::ranges::find_if(fences_, [&](const fence& each) {
    return each.comm == comm && (comm.number != 0 || each.workers.contains(workers.front()));
  });
  auto& own = known != fences_.end() ? *known : fences_.emplace_back(fence{comm});
  own.workers.insert(workers.begin(), workers.end());
  own.waiting.entries.push_back(e.ref());
  for (const auto& each : e.shares) {
    if (each.memory.scratch().arena != 0)
      own.scratch.insert(each.memory.scratch());
  }
  // Even memory that is only read must stay mapped, and must not go back to its lender.
  const auto hold = [&](const region& bytes) {
    if (bytes.empty())
      return;
    auto& unwritable = own.allocations[bytes.allocation];
    if (writes == late_writes::repeat_the_result)
      unwritable.insert(bytes.range);
  };
  e.job.for_each_input(hold);
  e.job.for_each_output(hold);
}

bool quarantine::keep(const scratch_block& block) {
  const auto holder = std::ranges::find_if(
      fences_, [&](const fence& each) { return each.scratch.contains(block.at); });
  if (holder != fences_.end())
    holder->waiting.scratch.push_back(block);
  return holder != fences_.end();
}

bool quarantine::keeps_allocation(std::uint32_t slot) {
  const auto holder = std::ranges::find_if(
      fences_, [&](const fence& each) { return each.allocations.contains(slot); });
  if (holder != fences_.end())
    holder->waiting.slots.push_back(slot);
  return holder != fences_.end();
}

bool quarantine::block_writer(entry& e) {
  for (auto& each : fences_) {
    bool conflicts = false;
    e.job.for_each_output([&](const region& bytes) {
      const auto held = each.allocations.find(bytes.allocation);
      conflicts |= held != each.allocations.end() && !held->second.first_in(bytes.range).empty();
    });
    if (conflicts) {
      each.waiting.writers.push_back(e.ref());
      dependency_tracker::block(e);
      return true;
    }
  }
  return false;
}

std::vector<quarantine::held_back> quarantine::confirm(worker_id worker,
                                                       std::optional<comm_id> comm) {
  std::vector<held_back> released;
  for (auto& each : fences_) {
    if (comm.value_or(each.comm) == each.comm && each.workers.erase(worker) != 0 &&
        each.workers.empty())
      released.push_back(std::move(each.waiting));
  }
  std::erase_if(fences_, [](const fence& each) { return each.workers.empty(); });
  return released;
}

std::vector<scratch_block> quarantine::kept_scratch() const {
  std::vector<scratch_block> all;
  for (const auto& each : fences_)
    all.insert(all.end(), each.waiting.scratch.begin(), each.waiting.scratch.end());
  return all;
}

void quarantine::check_invariants(const fence_tracker& confirmations) const {
  for (const auto& each : fences_) {
    for (const auto worker : each.workers)
      ensure(confirmations.expects_exit(worker) || confirmations.expects_drain(worker, each.comm),
             "memory is in quarantine only until its workers have exited or drained");
  }
}

} // namespace regroup::runtime
