#pragma once

#include "runtime/base/pool.hpp"
#include "runtime/ledger/containers/range_trees.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <vector>

namespace regroup::runtime {

/// Owns the claims that requests have on the ranges that they use, and the waits between them. A
/// claim is blocked until every earlier one that overlaps it, one of the two writing, has been
/// released.
///
/// Each allocation remembers only the latest writer of each byte and the readers since, so a claim
/// costs the same however many wait before it, and constant time on a whole buffer.
class claim_graph {
public:
  using claim_id = std::uint32_t;
  using owner_id = std::uint32_t;

  /// Claims of one owner never block each other.
  claim_id claim(owner_id owner, std::uint32_t allocation, byte_range range, access mode);

  bool blocked(claim_id id) const { return claims_[id].blockers != 0; }
  owner_id owner_of(claim_id id) const { return claims_[id].owner; }

  /// Gives a claim up. Later claims rely on a write to wait for earlier ones, so one that is still
  /// blocked stays without an owner until it can hand them over to a few earlier writes.
  void release(claim_id id);

  /// Appends the owners that read bytes which this claim is the last to write before them. It may
  /// leave out those that an earlier call has given.
  void find_readers(claim_id id, std::vector<owner_id>& readers);

  /// Appends the owners that this claim waits for.
  void find_blockers(claim_id id, std::vector<owner_id>& blockers) const;

  /// Asks for `allocation` to appear in `vacated` once it has no claims.
  void close(std::uint32_t allocation);

  /// Returns the number of claims, plus the number of pairs in which one waits for the other.
  std::size_t size() const { return claims_.in_use() + edges_.in_use(); }

  /// Returns the number of claims that have an owner. It looks at every claim.
  std::size_t count_owned() const;

  /// This list has an owner for each claim that has become unblocked. The caller empties it.
  std::vector<owner_id>& unblocked() { return unblocked_; }

  /// This list has the closed allocations that nothing uses any more. The caller empties it.
  std::vector<std::uint32_t>& vacated() { return vacated_; }

private:
  struct write_mark {
    std::uint64_t end;
    claim_id claim;
  };
  /// The marks are keyed by their first byte, and are disjoint.
  using write_marks = std::map<std::uint64_t, write_mark>;

  struct allocation_marks {
    write_marks writers;
    /// This is the root of a set in `reads_`.
    claim_id readers = none;
    /// This is one more than the number of claims that have come to read.
    std::uint64_t arrivals = 1;
  };

  /// This record is small, since a group touches thousands. A claim that is alone gets its mark
  /// only when a second one comes.
  struct allocation_state {
    std::uint32_t claims = 0;
    claim_id unmarked = none;
    bool closed = false;
    std::unique_ptr<allocation_marks> marked{};
  };

  struct claim_state {
    owner_id owner = none;
    std::uint32_t allocation = 0;
    byte_range range{};
    access mode = access::read;
    /// The claim is in `removable_`.
    bool leaving = false;
    std::uint32_t blockers = 0;
    std::uint32_t waiters = 0;
    /// The claim has two lists of edges: from the claims that it waits for, and to those that wait
    /// for it.
    std::uint32_t first_in = none;
    std::uint32_t first_out = none;
    std::uint32_t last_out = none;
    std::uint32_t mark_count = 0;
    /// If a write has a mark that begins where the write does, this is that mark.
    write_marks::iterator first_mark{};
    /// This was the allocation's `arrivals` when all readers behind the claim were last found.
    std::uint64_t searched_at = 0;
  };

  /// `waiter` waits for `earlier` because of the bytes `shared`. The edge is in a list of each.
  struct edge {
    claim_id earlier = none;
    claim_id waiter = none;
    std::uint32_t previous_in = none;
    std::uint32_t next_in = none;
    std::uint32_t previous_out = none;
    std::uint32_t next_out = none;
    byte_range shared{};
  };

  allocation_state& state_of(std::uint32_t allocation);
  static write_marks::iterator first_writer(allocation_marks& state, byte_range range);
  void add(allocation_marks& state, claim_id id);
  void add_read(allocation_marks& state, claim_id id);
  void add_write(allocation_marks& state, claim_id id);
  void wait_for_readers(allocation_marks& state, claim_id id);
  void wait_for(claim_id earlier, claim_id waiter, byte_range shared);
  void link(claim_id earlier, claim_id waiter, byte_range shared);
  void stop_waiting(const claim_state& gone);
  void add_mark(write_marks& to, byte_range range, claim_id id);
  void disown_mark(write_marks::iterator position);
  void remove_mark(write_marks& from, write_marks::iterator position);
  void remove_read_mark(allocation_marks& state, claim_id id);
  bool can_remove(const claim_state& given_up) const;
  void reconsider(claim_id id);
  template <class F>
  void for_each_earlier_write(claim_id id, byte_range bytes, F visit);
  void unmark(claim_id id);
  void remove(claim_id id);

  std::vector<allocation_state> allocations_;
  pool<claim_state> claims_;
  pool<edge> edges_;
  node_cache<write_marks> write_nodes_;
  range_trees reads_;
  std::vector<claim_id> overlapping_;
  /// This holds where each write's marks begin, except for the write's `first_mark`.
  std::set<std::pair<claim_id, std::uint64_t>> inner_marks_;
  std::vector<claim_id> removable_;
  std::vector<owner_id> unblocked_;
  std::vector<std::uint32_t> vacated_;
};

} // namespace regroup::runtime
