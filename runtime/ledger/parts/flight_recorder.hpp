#pragma once

#include "runtime/ledger/parts/requester_table.hpp"
#include "runtime/ledger/parts/team_table.hpp"

#include <regroup/events.hpp>

namespace regroup::runtime {

/// Owns the records of the last requests that were answered, and describes those that are open.
/// Once it is full, recording allocates nothing.
class flight_recorder {
public:
  flight_recorder(const config& settings, const ledger_clock& time, const entry_table& entries,
                  const worker_table& workers, const requester_table& requesters,
                  const team_table& teams, const command_sink& commands)
      : settings_{settings}, clock_{time}, entries_{entries}, workers_{workers},
        requesters_{requesters}, teams_{teams}, commands_{commands} {}

  /// Records an entry that has just been answered.
  void record(const entry& e, std::optional<errc> error);
  /// A fence has closed after these entries were answered.
  void note_fenced(const std::set<std::uint64_t>& serials);

  /// Returns the records and the open requests that matter most, in the order of their arrival.
  std::vector<request_record> recent_requests() const;

private:
  void describe(const entry& e, request_record& to) const;
  progress progress_of(const entry& e, std::size_t member) const;

  const config& settings_;
  const ledger_clock& clock_;
  const entry_table& entries_;
  const worker_table& workers_;
  const requester_table& requesters_;
  const team_table& teams_;
  const command_sink& commands_;

  std::vector<request_record> records_;
  /// Once `records_` is full, this record is overwritten next.
  std::size_t oldest_ = 0;
};

} // namespace regroup::runtime
