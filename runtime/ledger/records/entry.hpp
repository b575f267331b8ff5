#pragma once

// An entry is the ledger's record of one request. What one part keeps for an entry is a class here
// whose fields are private to that part. The comments on the other fields name their writers.

#include "runtime/base/ensure.hpp"
#include "runtime/base/numbers.hpp"
#include "runtime/ledger/containers/claim_graph.hpp"
#include "runtime/ledger/records/job.hpp"
#include "runtime/ledger/records/share.hpp"
#include "runtime/ledger/records/stage.hpp"

#include <compare>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace regroup::runtime {

/// What an entry waits for, and what waits for it. Only `dependency_tracker` changes it.
class entry_dependencies {
public:
  bool blocked() const { return blockers_ != 0; }
  std::uint32_t blockers() const { return blockers_; }

private:
  friend class dependency_tracker;

  struct claim {
    claim_graph::claim_id id = none;
    std::uint32_t member = 0;
    bool writes = false;
  };

  struct chain_link {
    std::uint64_t chain = 0;
    /// The entry follows this one in the chain, unless it is the first.
    entry_ref after{};
  };

  /// An entry is higher than all that it waits for.
  struct height {
    std::int64_t level = 0;
    /// This tells apart the entries that have been moved to one level.
    std::uint64_t move = 0;

    friend auto operator<=>(const height&, const height&) = default;
  };

  /// This counts blocked claims, predecessors in chains, and calls of `dependency_tracker::block`.
  std::uint32_t blockers_ = 0;
  height height_{};
  std::vector<claim> claims_;
  /// A join may be in a chain for each member.
  std::vector<chain_link> chains_;
  /// These entries run only once this one has succeeded.
  std::vector<entry_ref> followers_;
};

/// Who is owed an entry's reply, and whether it has been given. Only `requester_table` changes it.
class entry_requesters {
public:
  caller_id first_caller() const { return all_.front().caller; }
  /// Returns the first of the requesters' tags, or 0 if none has one.
  std::uint64_t tag() const { return tag_; }
  bool answered() const { return reply_ != reply::owed; }
  bool succeeded() const { return reply_ == reply::success; }

private:
  friend class requester_table;

  enum class reply : std::uint8_t { owed, success, failure };
  using tag_index = std::multimap<std::uint64_t, std::uint32_t>;

  struct requester {
    caller_id caller = 0;
    bool tagged = false;
    tag_index::iterator by_tag{};
  };

  reply reply_ = reply::owed;
  std::uint64_t tag_ = 0;
  /// A join has a requester for each member.
  std::vector<requester> all_;
};

/// How often workers have been given an entry, and how much of it they hold. Only `attempt_tracker`
/// changes it.
class entry_attempts {
public:
  std::uint32_t count() const { return count_; }
  /// Returns how many shares workers hold, or may still write for outside the quarantine.
  std::uint32_t outstanding() const { return outstanding_; }
  /// Returns in how many attempts a worker that held the entry has died or got stuck.
  int fatal() const { return fatal_; }
  time_point started() const { return started_; }
  time_point fenced() const { return fenced_; }

private:
  friend class attempt_tracker;

  std::uint32_t count_ = 0;
  std::uint32_t outstanding_ = 0;
  int fatal_ = 0;
  std::uint32_t last_fatal_ = 0;
  /// This is the entry's index in its list of launched entries, if it is in one.
  std::uint32_t launched_at_ = none;
  time_point started_{};
  time_point fenced_{};
};

/// Whether an entry takes turns with other suspects. Only `suspect_queue` changes it.
class entry_suspicion {
public:
  bool suspected() const { return position_.has_value(); }

private:
  friend class suspect_queue;

  std::optional<wait_queue::position> position_{};
};

/// Whether an entry can still be undone. This says nothing of its reply.
enum class commit_state : std::uint8_t {
  uncommitted,
  /// The entry is past its commit point, and takes effect whatever its reply says.
  committed,
  /// The entry was given up past its commit point, so its in-place outputs are lost too.
  abandoned,
};

/// An entry resets these fields when it is reused.
struct entry_state {
  // `entry_table` sets these when it opens the entry.

  std::uint32_t index = 0;
  std::uint64_t serial = 0;
  time_point accepted{};
  bool all_or_nothing = true;
  /// A join may shrink only if all its arrivals may.
  bool may_shrink = false;
  bool timed = false;
  bool awaits_spares = false;
  bool within_call = false;
  regroup::priority priority = priority::normal;

  // `admission` sets these.

  /// The entry waits for the connection of a team that it has created, and which stays if it fails.
  bool creates_team = false;
  /// Some of the outputs are written only after the commit point. `shrinker` decides this anew.
  bool has_staged_outputs = false;
  /// The entry adds this to the load of its window.
  std::uint64_t weight = 0;
  /// The entry covers this many bytes, summed over its ranks.
  std::uint64_t bytes = 0;

  // `executor` writes these as the work goes on, and `fault_handler` when it gives work up.

  commit_state commit = commit_state::uncommitted;
  /// The entry was last launched on the communicator with this number, in this epoch of its team.
  std::uint64_t comm_number = 0;
  epoch_id epoch = 0;
  /// This many shares are not done. `program_runner` sets it for each pass.
  std::uint32_t unfinished = 0;
  /// This sums up the slowest share's time over the passes that have ended.
  duration device_time{};
  duration slowest_in_pass{};

  /// `memory_placer` counts here the shares that lack their memory.
  std::uint32_t unplaced = 0;
  /// `command_encoder` has divided the segments of this phase among this many shares.
  std::uint32_t slices = 0;
  /// `team_table` has put the entry into this batch.
  std::uint32_t batch = 0;
  /// `join_gatherer` keeps the serial of a join's round here until all members have arrived.
  std::uint64_t round = 0;
  /// While the entry is `held` or `queued`, the part whose queue it is in keeps its position here.
  wait_queue::position position{};

  entry_attempts attempts{};
  entry_suspicion suspicion{};
};

/// Owns all that the ledger knows of one open request. Its stage changes only through `move_to`.
class entry : public entry_state {
public:
  stage at() const { return at_; }

  /// This is the only way to change an entry's stage.
  void move_to(stage next) {
    ensure(may_follow(at_, next), "an entry changes its stage only as the table of stages allows");
    at_ = next;
  }

  entry_ref ref() const { return {index, serial}; }
  comm_id comm() const { return {job.team, comm_number}; }
  bool is(request_kind kind) const { return job.is(kind); }
  bool is_program() const { return is(request_kind::program); }
  /// An entry that has failed in flight outlives its reply, and so does a lease.
  bool answered() const { return requesters.answered(); }
  bool committed() const { return commit == commit_state::committed; }
  bool abandoned() const { return commit == commit_state::abandoned; }
  /// Returns whether the entry is a join that still waits for members.
  bool gathers() const { return round != 0; }

  /// Returns the operations that go to an engine together: all, or the one of a program's phase.
  std::pair<std::size_t, std::size_t> operations_due() const {
    if (!is_program())
      return {0, job.operations.size()};
    const auto only = job.program->steps_of_phase().front().at;
    return {only, only + 1};
  }

  /// Returns the entry's turn in a queue. Replays are first, the oldest leading, and the others
  /// follow by priority.
  std::uint64_t turn() const {
    if (attempts.count() != 0)
      return serial;
    return priority == regroup::priority::high ? wait_queue::last_turn - 1 : wait_queue::last_turn;
  }

  runtime::job job;
  /// There is a share for each of the job's ranks.
  std::vector<share> shares;
  entry_dependencies dependencies;
  entry_requesters requesters;
  std::string join_name;

private:
  stage at_ = stage::unused;
};

/// The checks of invariants are given all entries that are open.
using entry_list = std::span<const entry* const>;

} // namespace regroup::runtime
