#pragma once

#include "runtime/ledger/flow/retirer.hpp"
#include "runtime/ledger/parts/flight_recorder.hpp"
#include "runtime/ledger/parts/join_rounds.hpp"
#include "runtime/ledger/parts/requester_table.hpp"

namespace regroup::runtime {

/// Gives each entry its one reply, and passes on what that means for later entries. It owns no
/// state.
class responder {
public:
  responder(const worker_table& workers, const allocation_table& allocations, ledger_clock& time,
            entry_table& entries, requester_table& requesters, dependency_tracker& dependencies,
            suspect_queue& suspects, join_rounds& rounds, gate_keeper& gates,
            program_runner& programs, flight_recorder& recorder, retirer& retirement)
      : workers_{workers}, allocations_{allocations}, clock_{time}, entries_{entries},
        requesters_{requesters}, dependencies_{dependencies}, suspects_{suspects}, rounds_{rounds},
        gates_{gates}, programs_{programs}, recorder_{recorder}, retirement_{retirement} {}

  /// The entry retires, unless it is a lease.
  void succeed(entry& e);
  /// Does nothing if the entry is answered. It retires once no worker has anything to do for it.
  void fail(entry& e, failure why);

  /// Fails the entry for its deadline, and names what it was waiting for.
  void expire(entry& e);
  /// Fails all entries whose deadline has come.
  void expire_overdue();

  struct cancelled {
    std::size_t in_time = 0;
    std::size_t too_late = 0;
  };

  cancelled cancel(std::uint64_t tag);

  /// Answers all that is open, and retires nothing.
  void halt(const failure& why);

  /// Acts on any news of a program that is in a pass, and answers it if it is over.
  void advance_program(entry& e);

private:
  void mark_answered(entry& e, std::optional<errc> error);
  std::vector<buffer_id> lost_ranges(const entry& e) const;

  const worker_table& workers_;
  const allocation_table& allocations_;
  ledger_clock& clock_;
  entry_table& entries_;
  requester_table& requesters_;
  dependency_tracker& dependencies_;
  suspect_queue& suspects_;
  join_rounds& rounds_;
  gate_keeper& gates_;
  program_runner& programs_;
  flight_recorder& recorder_;
  retirer& retirement_;
};

} // namespace regroup::runtime
