#pragma once

#include "runtime/ledger/flow/responder.hpp"

namespace regroup::runtime {

/// Lets the service itself touch memory, and owns the count of the leases that it holds. A lease is
/// an entry that keeps its claim after its reply, until the service ends it. Borrowed memory is an
/// allocation that begins under a lease.
class lease_manager {
public:
  lease_manager(const worker_table& workers, allocation_table& allocations,
                dependency_tracker& dependencies, barrier_tracker& barriers, gpu_sharing& sharing,
                retirer& retirement, responder& responses, reply_sink& replies)
      : workers_{workers}, allocations_{allocations}, dependencies_{dependencies},
        barriers_{barriers}, sharing_{sharing}, retirement_{retirement}, responses_{responses},
        replies_{replies} {}

  /// Offers the range of a lease whose turn has come to the service.
  void offer(entry& e);
  void grant(entry& e, std::optional<failure> refusal);
  void end(entry& e, lease_outcome how);

  std::size_t held() const { return held_; }

  void check_invariants(entry_list open) const;

private:
  const worker_table& workers_;
  allocation_table& allocations_;
  dependency_tracker& dependencies_;
  barrier_tracker& barriers_;
  gpu_sharing& sharing_;
  retirer& retirement_;
  responder& responses_;
  reply_sink& replies_;

  std::size_t held_ = 0;
};

} // namespace regroup::runtime
