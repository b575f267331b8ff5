#pragma once

#include "runtime/base/pool.hpp"
#include "runtime/ledger/range_trees.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <vector>

namespace regroup::runtime {

/// `await` is ordered like `update`, and changes nothing.
enum class access : std::uint8_t { read, write, update, await };

/// Decides which requests wait for which. A request claims the ranges it uses, and a claim is
/// blocked until every earlier one that overlaps it, one of the two writing, has been released.
///
/// Each allocation remembers only the latest writer of each byte and the readers since, so a claim
/// costs the same however many wait before it, and constant time on a whole buffer.
class order {
public:
  using claim_id = std::uint32_t;
  using owner_id = std::uint32_t;

  /// Claims of one owner never block each other.
  claim_id claim(owner_id owner, std::uint32_t allocation, byte_range range, access mode);

  bool blocked(claim_id id) const { return claims_[id].blockers != 0; }

  /// Gives a claim up. Later claims rely on a write to wait for earlier ones, so one that is still
  /// blocked lingers without an owner until it can hand them over to a few earlier writes.
  void release(claim_id id);

  /// Appends the owners that read bytes which this claim is the last to write before them. It may
  /// leave out those that an earlier call has given.
  void find_readers(claim_id id, std::vector<owner_id>& readers);

  /// Appends the owners that this claim waits for.
  void find_blockers(claim_id id, std::vector<owner_id>& blockers) const;

  /// Asks for `allocation` to appear in `vacated` once it has no claims.
  void close(std::uint32_t allocation);

  /// Claims, plus pairs of them that wait.
  std::size_t size() const { return claims_.in_use() + edges_.in_use(); }

  /// An owner for each claim that has become unblocked. The caller empties it.
  std::vector<owner_id>& unblocked() { return unblocked_; }

  /// Closed allocations that nothing uses any more. The caller empties it.
  std::vector<std::uint32_t>& vacated() { return vacated_; }

private:
  struct write_mark {
    std::uint64_t end;
    claim_id claim;
  };
  /// By first byte. They are disjoint.
  using write_marks = std::map<std::uint64_t, write_mark>;

  struct allocation_marks {
    write_marks writers;
    /// A root in `reads_`.
    claim_id readers = none;
    /// One more than the claims that have come to read.
    std::uint64_t arrivals = 1;
  };

  /// Small, since a group touches thousands. A claim that is alone gets its mark only when a second
  /// one comes.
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
    /// It is in `removable_`.
    bool leaving = false;
    std::uint32_t blockers = 0;
    std::uint32_t waiters = 0;
    /// Its lists of edges: from those that it waits for, and to those that wait for it.
    std::uint32_t first_in = none;
    std::uint32_t first_out = none;
    std::uint32_t last_out = none;
    std::uint32_t mark_count = 0;
    /// Of a write's marks, the one that begins where it does, if it has one.
    write_marks::iterator first_mark{};
    /// Its allocation's `arrivals` when all readers behind it were last found.
    std::uint64_t searched_at = 0;
  };

  /// `waiter` waits for `earlier` because of the bytes `shared`. It is in a list of each.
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
  void for_each_heir(claim_id id, byte_range bytes, F visit);
  void unmark(claim_id id);
  void remove(claim_id id);

  std::vector<allocation_state> allocations_;
  pool<claim_state> claims_;
  pool<edge> edges_;
  node_cache<write_marks> write_nodes_;
  range_trees reads_;
  std::vector<claim_id> overlapping_;
  /// Where the marks of a write begin, but for one that begins where the write does.
  std::set<std::pair<claim_id, std::uint64_t>> inner_marks_;
  std::vector<claim_id> removable_;
  std::vector<owner_id> unblocked_;
  std::vector<std::uint32_t> vacated_;
};

} // namespace regroup::runtime
