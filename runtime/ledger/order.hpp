#pragma once

#include "runtime/base/pool.hpp"

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <vector>

namespace regroup::runtime {

inline constexpr std::uint32_t none = std::numeric_limits<std::uint32_t>::max();

/// The bytes [begin, end).
struct byte_range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  bool empty() const { return begin >= end; }
  std::uint64_t size() const { return end - begin; }
  bool contains(byte_range other) const { return begin <= other.begin && other.end <= end; }

  friend byte_range operator&(byte_range a, byte_range b) {
    return {std::max(a.begin, b.begin), std::min(a.end, b.end)};
  }
  friend bool operator==(byte_range, byte_range) = default;
};

/// Bytes of one allocation, named by its slot.
struct region {
  std::uint32_t allocation = none;
  byte_range range{};

  bool empty() const { return range.empty(); }

  friend bool operator==(const region&, const region&) = default;
};

inline bool overlap(const region& a, const region& b) {
  return a.allocation == b.allocation && !(a.range & b.range).empty();
}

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

  /// Claims of one owner never block each other. `serial` is higher for a younger owner.
  claim_id claim(owner_id owner, std::uint64_t serial, std::uint32_t allocation, byte_range range,
                 access mode);

  bool blocked(claim_id id) const { return claims_[id].blockers != 0; }

  /// Gives a claim up. One that is still blocked lingers without an owner until it is not, because
  /// later claims rely on it to wait for earlier ones.
  void release(claim_id id);

  /// Appends the owners that read bytes which this claim is the last to write before them.
  void find_readers(claim_id id, std::vector<owner_id>& readers) const;

  /// Appends the owners that wait for this claim.
  void find_waiters(claim_id id, std::vector<owner_id>& waiters) const;

  /// Asks for `allocation` to appear in `vacated` once it has no claims.
  void close(std::uint32_t allocation);

  /// Whether any claim waits for one of a younger owner. Without that, owners form no cycle.
  bool inverted() const { return inversions_ != 0; }

  /// Claims, plus pairs of them that wait.
  std::size_t size() const { return claims_.in_use() + edges_.in_use(); }

  /// An owner for each claim that has become unblocked. The caller empties it.
  std::vector<owner_id>& unblocked() { return unblocked_; }

  /// Closed allocations that nothing uses any more. The caller empties it.
  std::vector<std::uint32_t>& vacated() { return vacated_; }

private:
  /// Keyed by its first byte.
  struct mark {
    std::uint64_t end;
    claim_id claim;
  };
  using marks = std::multimap<std::uint64_t, mark>;

  struct allocation_marks {
    marks writers; // disjoint
    marks readers;
    std::uint64_t longest_read = 0;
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
    std::uint64_t serial = 0;
    byte_range range{};
    access mode = access::read;
    std::uint32_t blockers = 0;
    std::uint32_t first_edge = none;
    std::uint32_t last_edge = none;
    std::uint32_t mark_count = 0;
    marks::iterator read_mark{};
  };

  /// `waiter` waits because of the bytes `shared`.
  struct edge {
    claim_id waiter = none;
    std::uint32_t next = none;
    byte_range shared{};
  };

  allocation_state& state_of(std::uint32_t allocation);
  static marks::iterator first_writer(allocation_marks& state, byte_range range);
  void add(allocation_marks& state, claim_id id);
  void add_read(allocation_marks& state, claim_id id);
  void add_write(allocation_marks& state, claim_id id);
  void wait_for_readers(allocation_marks& state, claim_id id);
  void link(claim_id earlier, claim_id waiter, byte_range shared);
  marks::iterator add_mark(marks& to, byte_range range, claim_id id);
  void remove_mark(marks& from, marks::iterator position);
  void remove(claim_id id);
  void unmark(claim_id id);

  std::vector<allocation_state> allocations_;
  pool<claim_state> claims_;
  pool<edge> edges_;
  node_cache<marks> nodes_;
  std::size_t inversions_ = 0;
  std::vector<claim_id> removable_;
  std::vector<owner_id> unblocked_;
  std::vector<std::uint32_t> vacated_;
};

} // namespace regroup::runtime
