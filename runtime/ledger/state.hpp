#pragma once

// What the ledger keeps for each request, rank and team.

#include "runtime/base/numbers.hpp"
#include "runtime/ledger/backlog.hpp"
#include "runtime/ledger/heap.hpp"
#include "runtime/ledger/job.hpp"
#include "runtime/ledger/line.hpp"
#include "runtime/ledger/load_meter.hpp"

#include <algorithm>
#include <array>
#include <compare>
#include <map>
#include <string>
#include <vector>

namespace regroup::runtime {

/// The sender's name for a request. The ledger only hands it back.
using caller_id = std::uint32_t;

/// Names an entry for as long as it is not reused.
struct entry_ref {
  std::uint32_t index = none;
  std::uint64_t serial = 0;
};

using tags = std::multimap<std::uint64_t, std::uint32_t>;

/// One rank's share of an entry. On the direct engine the first shares also stand for the slices
/// of the work, each of which touches the memory of all.
struct share {
  enum class phase : std::uint8_t { idle, unsent, sent, done };

  rank_id rank = no_rank;
  phase state = phase::idle;
  /// What this rank has a part in: operations, or the steps of a program's pass.
  std::uint32_t steps = 0;
  /// While `sent`: it has users' code, and how many such the worker held if that has been lost.
  bool user_code = false;
  std::uint32_t company = 0;
  /// In a join: the rank has not arrived, or has gone down since.
  bool absent = false;
  /// In a flush: it waits for the rank's backlog.
  bool flushing = false;
  /// While `sent`: the attempt, and the worker that has it.
  rank_id runner = no_rank;
  std::uint64_t attempt = 0;
  generation_id generation = 0;
  /// Memory needed before the entry can start: scratch, or the new allocation's.
  std::uint64_t needs = 0;
  place scratch{};
  /// Its place while it waits for that memory, or is flushing.
  line::position in_line{};
  /// When it came, for as long as it counts in its rank's backlog, and else 0.
  period_id period = 0;
};

struct held_claim {
  order::claim_id id = none;
  std::uint32_t member = 0;
  bool writes = false;
};

inline std::uint64_t scratch_bytes(const region& bytes) {
  return round_up(bytes.range.size(), heap::alignment);
}

inline std::uint64_t scratch_bytes(const part& piece) {
  return piece.takes_scratch ? scratch_bytes(piece.output) : 0;
}

/// The stages of an entry, in the order in which it passes them.
enum class stage : std::uint8_t {
  unused,
  /// Behind earlier entries that conflict with it, or that precede it in its chain.
  waiting,
  /// Waits for memory.
  placing,
  /// A program waits for its workers, for room, or for the trials of others.
  held,
  /// A program's pass that needs no communicator. One that does goes through the next three.
  computing,
  /// Waits for its communicator or its worker, and for room in their window.
  queued,
  /// A collective in flight. In-place results go to scratch.
  running,
  /// A collective cut off by a fault, until no worker can write for it any more.
  fencing,
  /// Each share is work for one worker, sent again if that dies. An in-place collective comes here
  /// at its commit point, to write its results.
  local,
  /// The service is to have the range, or has it.
  leased,
};

/// An entry is higher than all that it waits for.
struct wait_height {
  std::int64_t level = 0;
  /// Tells apart those that have been moved to one level.
  std::uint64_t move = 0;

  friend auto operator<=>(const wait_height&, const wait_height&) = default;
};

/// What an entry resets when it is reused.
struct entry_state {
  std::uint32_t index = 0;
  std::uint64_t serial = 0;
  stage at = stage::unused;

  /// An entry that failed in flight outlives its reply.
  bool answered = false;
  bool committed = false;
  bool all_or_nothing = true;
  bool may_shrink = false;
  bool timed = false;
  bool awaits_spares = false;
  regroup::priority priority = priority::normal;
  /// It has been cut off so often that it takes turns with others that have.
  bool suspect = false;
  /// It was given up past its commit point, so its in-place outputs are lost too.
  bool abandoned = false;
  /// Some of its outputs are staged.
  bool stages = false;
  /// It waits for the connection of a team that it has created, and which stays if it fails.
  bool creates_team = false;
  /// Blocked claims, predecessors in chains, shares that are flushing, and one while it gathers.
  std::uint32_t blockers = 0;
  /// Shares that lack their memory, that are with a worker, and that are not done.
  std::uint32_t unplaced = 0;
  std::uint32_t outstanding = 0;
  std::uint32_t unfinished = 0;
  std::uint32_t attempts = 0;
  /// Attempts in which a worker that held it has died or got stuck, and the last of them.
  int casualties = 0;
  std::uint32_t fatal_attempt = 0;
  /// On the direct engine: the shares that the work of this phase is divided among.
  std::uint32_t slices = 0;
  /// Its place in `team_record::batches`.
  std::uint32_t batch = 0;
  epoch_id epoch = 0;
  /// What it adds to its window's load.
  std::uint64_t weight = 0;
  /// What it covers, summed over its ranks.
  std::uint64_t bytes = 0;
  /// The slot that an `allocate` or a `borrow` creates.
  std::uint32_t creates = none;
  /// While a join gathers its members: the serial of its round.
  std::uint64_t round = 0;
  wait_height height{};
  /// Its place while it is held or queued, and while it is a suspect.
  line::position in_line{};
  line::position among_suspects{};
  /// Where it is in `team_record::launched`, if it is.
  std::uint32_t among_launched = none;
  /// The first of its requesters' tags.
  std::uint64_t tag = 0;
  time_point accepted{};
  time_point started{};
  time_point fenced{};
  /// The sum, over the passes that have ended, of the slowest share's time, and that time so far.
  duration device_time{};
  duration slowest{};
};

/// One who is owed the entry's verdict. A join has one for each member.
struct requester {
  caller_id caller = 0;
  std::uint64_t chain = 0;
  std::uint64_t tag = 0;
  tags::iterator by_tag{};
  /// The entry that it follows in its chain.
  entry_ref after{};
};

struct entry : entry_state {
  runtime::job job;
  std::vector<share> shares;
  std::vector<held_claim> claims;
  std::vector<requester> requesters;
  /// Entries that run only once this one has succeeded.
  std::vector<entry_ref> chained;
  std::string join_name;

  entry_ref ref() const { return {index, serial}; }

  /// The operations that go to an engine together: all, or the one of a program's phase.
  std::pair<std::size_t, std::size_t> operations_due() const {
    if (!job.program)
      return {0, job.operations.size()};
    const auto only = job.program->steps_of_phase().front().at;
    return {only, only + 1};
  }

  /// Where it waits to be sent: replays first, the oldest leading, and then by priority.
  std::uint64_t turn() const {
    if (attempts != 0)
      return serial;
    return priority == regroup::priority::high ? line::last_turn - 1 : line::last_turn;
  }
};

/// Work that finishes in order, watched for `run_limit`.
struct lane {
  std::uint32_t open = 0;
  time_point last_progress{};
};

/// A worker owes `drained`, or `closed`, for this communicator.
struct fence_debt {
  comm_id comm{};
  time_point due{};
  /// The last attempt that had been sent to any worker by then.
  std::uint64_t attempt = 0;
};

/// Entries that wait for a worker, and how much it has already. What waits here is still
/// `not_started` when its deadline comes, so a worker gets only enough to keep it busy.
struct window {
  line queue;
  std::uint64_t load = 0;
};

/// The loads, in bytes, at which windows are full.
inline constexpr std::uint64_t collective_window = 256 * mib;
inline constexpr std::uint64_t transfer_window = 8 * mib;

inline constexpr std::uint32_t most_in_window = 256;

/// An entry that has seen this many workers die takes turns with others.
inline constexpr int suspect_after = 2;

/// Arenas, with the ranks that own them.
using loans = std::map<arena_id, rank_id>;

struct arena_refusal {
  std::string cause;
  /// Scratch that is given back would not help.
  bool for_good = false;
};

struct rank_record {
  enum class phase : std::uint8_t { starting, up, down };

  phase state = phase::starting;
  generation_id generation = 0;
  std::string down_cause;
  lane local;
  window uploads;
  window downloads;
  /// Programs whose first rank this is.
  line programs;
  std::array<lane, lane_count> lanes{};
  /// Programs with this rank that are in an attempt, and that are on trial.
  std::uint32_t attempts = 0;
  std::uint32_t trials = 0;
  /// The shares that its worker holds, and those of them with users' code.
  load_meter load;
  std::uint32_t user_shares = 0;
  backlog unfinished;
  /// Each has for its turn the first period that it does not wait for.
  line flushes;
  std::vector<fence_debt> debts;
  std::vector<fence_debt> closings;

  /// Entries that wait until it has all its spares. Some may have ended.
  std::vector<entry_ref> awaiting_spares;

  /// The last worker was killed for not draining, so its death explains no failure before it.
  bool missed_fence = false;
  /// It has been sent steps, and no `start_batch` since.
  bool awaits_launch = false;

  /// The last entry that there was when its machine was lost.
  std::uint64_t wiped_after = 0;
  /// It has had no worker since, so its arenas are not there to be lent.
  bool bare = false;

  heap memory;
  heap host_memory;
  /// The arenas of other ranks that its worker maps, and that lost ones do until they have exited.
  loans borrowed;
  std::map<generation_id, loans> borrowed_by_lost;
  /// How many arenas the world had made when it last caught up.
  std::uint64_t borrowed_until = 0;
  std::uint64_t scratch_used = 0;
  /// First come, first served. Every rank sees entries in one order, so none can deadlock.
  line memory_queue;
  /// The arena that the worker is creating, if any.
  create_arena growing{};
  /// The size of an arena that was just refused, and why.
  std::uint64_t refused_bytes = 0;
  arena_refusal refusal;
  /// When to look for arenas that have lain unused.
  time_point sweep_at = never;

  bool up() const { return state == phase::up; }
  bool down() const { return state == phase::down; }
  heap& heap_of(memory_kind kind) { return kind == memory_kind::host ? host_memory : memory; }
};

struct team_record {
  enum class phase : std::uint8_t { disconnected, connecting, connected };

  /// Empty while the slot is free. Its epochs go on counting, so no communicator's id is reused.
  std::vector<rank_id> ranks;
  std::string name;
  /// It is what is left of the team of that name while ranks are down.
  bool remnant = false;
  /// A team that has been destroyed stays until its last entry has retired.
  bool destroyed = false;
  std::size_t entries = 0;
  phase state = phase::disconnected;
  epoch_id epoch = 0;
  /// While `connecting`: the ranks yet to report, and until when they may.
  std::vector<rank_id> awaited;
  time_point connect_by = never;
  std::uint64_t builds = 0;
  /// Failures in a row that no dead worker explains.
  int strikes = 0;
  /// After too many, the team connects again only for a new request.
  bool dormant = false;
  /// Its workers have been replaced for that, and no collective has finished since.
  bool replaced = false;
  /// It has failed for a lack of something, which older communicators and workers may still hold.
  bool awaits_release = false;
  window work;
  /// Its entries that workers have been given, which are all that a fault can concern.
  std::vector<std::uint32_t> launched;
  lane collectives;
  /// On NCCL: the unfinished entries of each group that is in flight. One group runs while the next
  /// is launched, and what arrives meanwhile waits to go out together.
  std::array<std::uint32_t, 2> batches{};
  /// Entries that may be in flight. After a fault it is 1, and doubles with each that finishes, so
  /// that the first reply does not wait for the backlog.
  std::uint32_t most_open = most_in_window;
  /// When last checked for `run_limit`, it was waiting behind another team.
  bool held_up = false;
  /// Too many rounds of joins have failed to remember which arrival belongs to which.
  bool out_of_step = false;
};

} // namespace regroup::runtime
