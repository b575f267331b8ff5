#pragma once

// A worker that does what the protocol allows at its worst, one small move at a time.

#include "runtime/link/instruction.hpp"
#include "tools/chaos/action.hpp"

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <stdexcept>
#include <unordered_map>

namespace regroup::sim {

using chaos::word;
using chaos::words;

/// The contract is broken.
class violation : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// How often each rare branch was taken, so that a test can show that it was.
using marks = std::map<std::string, std::uint64_t, std::less<>>;

/// The tasks that a simulated worker has. Each mixes, and the bad ones only their first word, apart
/// from the one that calls an actor.
enum class task_kind : std::uint8_t { sound, faults, fails, calls };

/// What a call of an actor does next. One that `sticks` fails, and is never over.
enum class call_step : std::uint8_t { waits, moves, returns, fails, sticks, faults };

class worker;

/// What outlives any worker.
struct hardware {
  std::mt19937_64 random;
  /// Words that have never been written hold garbage.
  std::unordered_map<std::uint64_t, word> memory{};
  /// The inputs that the members of a collective have put on the wire, by communicator, tag and
  /// place in its group.
  std::map<std::tuple<runtime::comm_id, std::uint64_t, std::size_t>,
           std::vector<std::optional<words>>>
      wire{};
  /// Whether arenas may be refused.
  bool stormy = true;
  sim::marks marks{};
  /// While this is set, no communicator connects, and this is what it lacks.
  std::optional<runtime::shortage> outage{};
  /// Larger ones than `small_arena` are refused for good, as under `ulimit -f`.
  bool small_arenas = false;
  static constexpr std::uint64_t small_arena = std::uint64_t{2} << 20U;
  /// Is given the number of a call, and how many moves that has made in the worker.
  std::function<call_step(const worker&, word, std::size_t)> actor{};
  /// The actor is on several ranks, which must all begin its calls in the order of their sending.
  bool actor_spans_ranks = false;

  bool one_in(std::size_t odds) { return chaos::below(random, odds) == 0; }
  /// Each incarnation of a node has memory of its own.
  word& at(runtime::place base, std::size_t index, std::uint64_t incarnation = 0);
};

class worker {
public:
  struct order {
    runtime::command what;
    std::vector<std::byte> tail{};
    runtime::payload data{};
  };

  worker(hardware& shared, rank_id its_rank, generation_id its_generation,
         std::uint64_t incarnation)
      : rank{its_rank}, generation{its_generation}, shared_{shared}, incarnation_{incarnation} {}

  /// Takes its next command, unless it is dead or frozen. Returns whether it had one.
  bool take();

  /// Moves a word for some piece of queued work, dead or alive. Returns whether any could move.
  bool work();

  /// Any one of those that it has made: they overtake each other.
  std::optional<runtime::report> next_report();

  /// Whether it has a communicator that the ledger has not been told is closed.
  bool holds_communicator(runtime::team_id team) const;

  /// Reports an error of one of its communicators, if it has any, or of this team's.
  void fail_communicator(std::optional<runtime::team_id> team = {});

  /// Returns whether the ticket's gate has closed before this worker could pass it.
  bool close_gate(const runtime::ticket& which) {
    return !gates_.try_emplace(which.attempt, false).first->second;
  }

  /// Whether it has taken work that no communicator's end can cut off.
  bool has_local_work() const {
    return std::ranges::any_of(jobs_, [](const job& each) { return each.comm.number == 0; });
  }

  bool has_task() const {
    return std::ranges::any_of(jobs_, [](const job& each) {
      return !each.instructions.empty() &&
             each.instructions.back().head.code == runtime::opcode::task;
    });
  }

  /// Whether it has been given work that is not over, or a communicator that it has not closed.
  bool busy() const { return !jobs_.empty() || !collectives_.empty() || !comms_.empty(); }
  runtime::worker_id id() const { return {rank, generation}; }

  rank_id rank;
  generation_id generation;
  /// Its number, if it is or has been on standby.
  generation_id standby = 0;
  /// The ledger has asked that it take over.
  bool promoted = false;
  std::deque<order> inbox;
  bool dead = false;
  /// Its loop has stopped, and its device goes on.
  bool frozen = false;
  /// The ledger has been told that it is dying.
  bool lost = false;
  /// Its node has been given up, and nobody has told it.
  bool orphan = false;
  bool holds_users_code = false;
  /// It has had an error that fails all its later communicators.
  bool tainted = false;
  /// A call has failed in it, and is not over.
  bool stuck = false;
  runtime::exit_cause end{};

private:
  struct piece {
    runtime::segment head;
    std::vector<runtime::place> places;
  };

  struct instruction {
    runtime::instruction head;
    std::array<runtime::operand, 2> operands;
    word key = 0;
  };

  struct job {
    runtime::ticket ticket;
    runtime::comm_id comm;
    /// Segments, or instructions, or else one item. On the stream, each instruction is a work item.
    std::deque<piece> pieces{};
    /// These take the place of `pieces` if the gate is open when those are done.
    std::deque<piece> commit{};
    std::deque<instruction> instructions{};
    bool complete = false;
    std::optional<runtime::work_item> item{};
    runtime::payload data{};
    std::size_t place_in_group = 0;
    bool posted = false;
    /// It lacks an arena, so the rest of its segments do nothing.
    bool refused = false;
    /// What a work item writes, or a download has read.
    std::optional<words> values{};
    std::size_t moved = 0;
  };

  bool pass_gate(const runtime::ticket& which) {
    return gates_.try_emplace(which.attempt, true).first->second;
  }
  word& at(runtime::place base, std::size_t index);
  word factor_at(runtime::place where, std::uint64_t bits);
  void accept(const runtime::segment& head, const std::vector<std::byte>& tail);
  void accept(const runtime::work_item& head, const order& given);
  bool advance_instructions(job& next);
  bool advance_call(job& next, word call);
  void fault(std::uint64_t inside);
  void disconnect(runtime::comm_id comm);
  bool advance_segments(job& next);
  bool advance_transfer(job& next);
  bool advance_collective();
  bool exchange(job& next);
  void confirm_drained();

  hardware& shared_;
  /// Of its node.
  std::uint64_t incarnation_;
  std::set<runtime::arena_id> mapped_;
  std::map<runtime::comm_id, runtime::connect> comms_;
  /// For each attempt whose gate has been decided, this says whether the worker has passed it.
  std::map<std::uint64_t, bool> gates_;
  std::set<runtime::comm_id> failed_;
  std::set<runtime::comm_id> aborted_;
  /// In any order.
  std::vector<job> jobs_;
  /// In order, on one stream for all communicators.
  std::deque<job> collectives_;
  /// The collectives that it has taken of a ticket whose last item is still to come.
  std::size_t taken_of_group_ = 0;
  std::vector<runtime::report> outbox_;
  /// A task has faulted, so nothing more runs.
  bool halted_ = false;
};

} // namespace regroup::sim
