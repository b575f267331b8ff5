#pragma once

#include "runtime/ledger/ledger.hpp"
#include "runtime/pool/arena_keeper.hpp"
#include "runtime/service/exported_memory.hpp"
#include "runtime/service/release_queue.hpp"

#include <regroup/lease.hpp>

#include <unordered_map>

namespace regroup::service {

/// Owns what each `lease` and `borrow` needs until its reply. The ledger offers each in its turn,
/// the mapper reaches or inspects the memory, and then the table grants it. A loan is held like a
/// lease until its ready event has happened.
class lease_table {
public:
  lease_table(const config& settings, runtime::ledger& ledger, const runtime::arena_keeper& arenas,
              std::shared_ptr<runtime::memory_mapper> mapper,
              std::shared_ptr<release_queue> releases);

  void know_placement(const placement& where) { placement_ = where; }
  /// Takes up the loans that were offered before the placement was known.
  void take_early_offers();

  // These two calls return why the request must be refused, if it must.
  std::optional<failure> add(runtime::caller_id caller, const lease& request, bool exported);
  std::optional<failure> add(runtime::caller_id caller, const borrow& request);

  /// The address of the memory that a borrow has brought.
  std::uint64_t address_of(runtime::caller_id caller) const;

  /// Makes the reply to a lease that has succeeded.
  leased_buffer make_handle(runtime::caller_id caller) const;
  exported_lease make_export(runtime::caller_id caller) const;

  /// Forgets a request that is answered, if it is here, and releases a loan that it still holds.
  void remove(runtime::caller_id caller);

  // The ledger makes these two calls.
  void offer(runtime::caller_id caller, const runtime::lease_offer& what);
  void give_back(std::uint32_t slot) { mapper_->give_back(slot); }

  // These two calls take what the release queue has brought, and throw `runtime::context_lost`.
  void take(memory_reached& news);
  void take(const lease_ended& news);

private:
  struct handover {
    rank_id rank = no_rank;
    /// A lease is for this buffer.
    any_buffer buffer{};
    /// The lease is for another process, which maps the memory itself from its origin.
    bool exported = false;
    memory_origin origin{};
    /// This holds the memory of a borrow until it is granted.
    std::shared_ptr<void> loan{};
    std::optional<borrow> borrowing{};
    runtime::entry_ref entry{};
    int device = host_memory;
    std::shared_ptr<runtime::service_arena> arena{};
    std::shared_ptr<void> mapped{};
  };

  void inspect_loan(handover& shared, const runtime::lease_offer& what);

  bool on_nodes_;
  bool in_threads_;
  runtime::ledger& ledger_;
  const runtime::arena_keeper& arenas_;
  std::shared_ptr<runtime::memory_mapper> mapper_;
  std::shared_ptr<release_queue> releases_;
  placement placement_;
  std::unordered_map<runtime::caller_id, handover> open_;
  std::vector<runtime::lease_offer> early_offers_;
};

} // namespace regroup::service
