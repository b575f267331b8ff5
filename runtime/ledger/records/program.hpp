#pragma once

// A program is what a launch, a task, a built-in operation, a sequence or a load becomes: steps
// that each rank runs in order, and that succeed or fail together.

#include "runtime/ledger/containers/region.hpp"
#include "runtime/link/instruction.hpp"

#include <regroup/failure.hpp>

#include <cstring>
#include <string>
#include <vector>

namespace regroup::runtime {

/// What a program as a whole does to some bytes. With `read` and `update` it needs what they held.
struct use {
  std::uint32_t member = 0;
  region bytes{};
  access mode = access::read;
  /// The bytes were allocated after the program had its scratch. Zeroes stand for their backup.
  bool fresh = false;
};

/// What has ended an attempt early. Of several causes, the last in this list says the most.
enum class interruption : std::uint8_t {
  uninterrupted,
  /// The program's communicator was given up.
  cut_off,
  /// A worker that held the program has ended.
  death,
  /// One of the program's instructions has failed.
  error,
  /// A worker has faulted or got stuck while it held the program, and perhaps other users' code.
  fault,
};

/// How far a program has got. Only `program_runner` writes these fields. An attempt is a series of
/// passes, each of which ends on all ranks before the next begins: one that saves or restores, if
/// the program has a backup, and one for each phase.
struct program_state {
  enum class pass_kind : std::uint8_t { between, saving, running, restoring };

  pass_kind pass = pass_kind::between;
  std::uint32_t phase = 0;
  /// The program counts among its ranks' attempts.
  bool attempting = false;
  /// The backup is whole, and is never taken again.
  bool saved = false;
  /// The program may have written at some time.
  bool wrote = false;
  /// The program may have written since it was last restored.
  bool dirty = false;
  /// The program is suspected of a fault, so it runs only while no other does on its ranks.
  bool runs_alone = false;
  /// A member has gone down, so the program begins again without it once no worker holds it.
  bool shrinks = false;
  /// The program was in flight when its team finished nothing for `run_limit`.
  bool overran = false;

  interruption interrupted = interruption::uninterrupted;
  /// This describes the interruption.
  failure cause{};
  /// After a `fault`, this counts the shares with users' code that the worker held, this one
  /// included.
  std::uint32_t user_shares_held = 0;
  /// After a `fault`, this is the step that is known to have caused it, or else negative.
  std::int32_t faulty_step = -1;
  /// After a `fault`, this says that the worker ended inside this call of an actor.
  bool ended_inside = false;
  /// This holds what each member's tasks have returned, or is empty if none has returned anything.
  std::vector<std::string> returned{};
  /// This sums up what the members have run in CUDA graphs in this attempt.
  std::uint64_t graph_steps = 0;
};

template <class T>
std::vector<T> emptied(std::vector<T>& items) {
  items.clear();
  return std::move(items);
}

/// A program owns its steps and their instructions, which only shrinking changes once it has been
/// accepted.
struct program : program_state {
  /// A step is an instruction for one member, in `code`. With no member it is the job's operation
  /// `at`.
  struct step {
    std::uint32_t member = none;
    std::uint32_t at = 0;
    std::uint32_t bytes = 0;
  };

  /// A phase has the steps up to `end`. On an engine that `shares_stream`, a team's program is one
  /// phase. On the others each collective is a phase.
  struct phase_plan {
    std::uint32_t end = 0;
    bool communicates = false;
    /// The phase communicates in this one of `teams`. With `none`, no step has asked for any.
    std::uint32_t team = none;
  };

  /// The program's team, or a team within that.
  struct step_team {
    team_id id = none;
    /// For each of the program's members, this has its number in the team, or `none`.
    std::vector<std::uint32_t> positions;
    std::size_t size = 0;
  };

  /// The flight recorder shows this name of the request.
  std::string_view name;
  std::vector<step> steps;
  std::vector<phase_plan> phases;
  std::vector<std::byte> code;
  /// No two uses overlap.
  std::vector<use> uses;
  /// These keep the program's modules loaded, and its sequence stored.
  std::shared_ptr<const void> keeper;
  std::shared_ptr<const void> stored{};
  /// These are empty unless a step names another team. Then the first team is the program's own,
  /// and each of the job's operations has the index of its team.
  std::vector<step_team> teams{};
  std::vector<std::uint32_t> team_of{};
  bool user_code = false;
  bool loads = false;
  bool replayable = false;
  /// What the program updates is copied to scratch first.
  bool backs_up = false;
  /// The program calls this actor, unless that is 0, and may write its buffers of the roles below
  /// `first_read_role`.
  module_id actor = 0;
  actor_role first_read_role = actor_role::record;

  /// Empties the program, and keeps the memory of its lists.
  void clear() {
    *this = {{}, {}, emptied(steps), emptied(phases), emptied(code), emptied(uses), {}};
  }

  std::span<const step> steps_of_phase() const {
    const auto first = phase == 0 ? 0 : phases[phase - 1].end;
    return std::span{steps}.subspan(first, phases[phase].end - first);
  }

  /// Returns the number of the member's only kernel or task among some steps, or else a negative
  /// one.
  std::int32_t only_routine(std::span<const step> among, std::uint32_t member) const {
    std::int32_t number = -1;
    int routines = 0;
    for (const auto& each : among) {
      instruction head;
      if (each.member == member)
        std::memcpy(&head, &code[each.at], sizeof head);
      if (!is_built_in(head.code) && ++routines == 1)
        number = head.number;
    }
    return routines == 1 ? number : -1;
  }

  bool saves(const use& used) const { return backs_up && used.mode == access::update; }

  /// Returns whether the pass that saves or restores has a step for this use.
  bool copies(const use& used) const {
    return saves(used) && (!used.fresh || pass == pass_kind::restoring);
  }

  /// Returns whether the bytes are lost if the program fails now.
  bool exposes(const use& used) const { return wrote && used.mode != access::read && !saves(used); }
};

} // namespace regroup::runtime
