#pragma once

// A program is what a launch, a task, a built-in operation, a sequence or a load becomes: steps
// that each rank runs in order, with one verdict.

#include "runtime/link/protocol.hpp"
#include "runtime/ledger/order.hpp"

#include <regroup/failure.hpp>

#include <string>
#include <vector>

namespace regroup::runtime {

/// What a program as a whole does to some bytes. With `read` and `update` it needs what they held.
struct use {
  std::uint32_t member = 0;
  region bytes{};
  access mode = access::read;
};

/// What has ended an attempt. Of several causes, the last in this list says the most.
enum class injury : std::uint8_t {
  unhurt,
  /// Its communicator was given up.
  cut_off,
  /// A worker that held it has ended.
  death,
  /// One of its instructions has failed.
  error,
  /// A worker has faulted or got stuck while it held this, and perhaps other users' code.
  fault,
};

/// How far a program has got. An attempt is a series of passes, each of which ends on all ranks
/// before the next begins: one that saves or restores, if it has a backup, and one for each phase.
struct program_state {
  enum class pass_kind : std::uint8_t { between, saving, running, restoring };

  pass_kind pass = pass_kind::between;
  std::uint32_t phase = 0;
  /// It counts among its ranks' attempts.
  bool attempting = false;
  /// The backup is whole, and is never taken again.
  bool saved = false;
  /// It may have written: ever, and since it was last restored.
  bool wrote = false;
  bool dirty = false;
  /// It runs only while no other program does on its ranks.
  bool on_trial = false;
  /// It was in flight when its team finished nothing for `run_limit`.
  bool overran = false;

  injury hurt = injury::unhurt;
  failure harm{};
  /// With `fault`: the requests with users' code that the worker held, this one included.
  std::uint32_t company = 0;
  /// With `fault`: the step of its sequence that is known to have caused it. Else negative.
  std::int32_t faulty_step = -1;
  /// By member, or empty.
  std::vector<std::string> returned{};
};

template <class T>
std::vector<T> emptied(std::vector<T>& items) {
  items.clear();
  return std::move(items);
}

struct program : program_state {
  /// An instruction for one member, in `code`. With no member it is the job's operation `at`.
  struct step {
    std::uint32_t member = none;
    std::uint32_t at = 0;
    std::uint32_t bytes = 0;
  };

  /// Steps up to `end`. On NCCL a team's program is one phase, in stream order. The other engines
  /// have no stream that ranks share, so there each collective is a phase.
  struct phase_plan {
    std::uint32_t end = 0;
    bool communicates = false;
  };

  /// Of the request, for the flight recorder.
  std::string_view name;
  std::vector<step> steps;
  std::vector<phase_plan> phases;
  std::vector<std::byte> code;
  /// No two overlap.
  std::vector<use> uses;
  /// Keeps its modules loaded.
  std::shared_ptr<const void> keeper;
  bool user_code = false;
  bool loads = false;
  bool replayable = false;
  /// What it updates is copied to scratch first.
  bool backs_up = false;

  /// Keeps the memory of its lists.
  void clear() { *this = {{}, {}, emptied(steps), emptied(phases), emptied(code), {}, {}}; }

  std::span<const step> steps_of_phase() const {
    const auto first = phase == 0 ? 0 : phases[phase - 1].end;
    return std::span{steps}.subspan(first, phases[phase].end - first);
  }

  bool saves(const use& used) const { return backs_up && used.mode == access::update; }

  /// Whether the bytes are lost if it fails now.
  bool exposes(const use& used) const { return wrote && used.mode != access::read && !saves(used); }
};

} // namespace regroup::runtime
