#pragma once

#include "runtime/ledger/call.hpp"
#include "runtime/ledger/group_checker.hpp"
#include "runtime/ledger/parts/dependency_tracker.hpp"
#include "runtime/ledger/parts/memory_placer.hpp"
#include "runtime/ledger/parts/team_table.hpp"
#include "runtime/ledger/terms.hpp"

namespace regroup::runtime {

inline constexpr std::size_t largest_group = 16384;

/// Checks each request, and makes a draft of one that may be admitted. It owns that draft, and the
/// reason why the ledger has been closed.
///
/// Each `draft_` method returns why the request is refused, or else leaves its job in `draft`. Only
/// then has it made the request's allocation or team.
class validator {
public:
  validator(const config& settings, const hardware_facts& hardware, const worker_table& workers,
            const dependency_tracker& dependencies, const memory_placer& memory, ledger_clock& time,
            entry_table& entries, allocation_table& allocations, team_table& teams)
      : settings_{settings}, hardware_{hardware}, workers_{workers}, dependencies_{dependencies},
        memory_{memory}, clock_{time}, entries_{entries}, allocations_{allocations}, teams_{teams} {
  }

  job& draft() { return draft_; }

  /// Refuses all requests from now on.
  void close(std::optional<failure> why);

  std::optional<failure> draft_allocation(rank_id rank, dtype type, std::uint64_t count,
                                          memory_kind kind, bool own_arena);
  std::optional<failure> draft_borrow(rank_id rank, dtype type, std::uint64_t count,
                                      std::uint64_t address);
  /// `kind` is `upload` or `download`.
  std::optional<failure> draft_transfer(request_kind kind, const buffer_id& buffer, dtype type,
                                        payload data);
  std::optional<failure> draft_copy(const buffer_id& from, const buffer_id& to);
  std::optional<failure> draft_await(const buffer_id& buffer);
  std::optional<failure> draft_seal(const buffer_id& buffer);
  std::optional<failure> draft_lease(const buffer_id& buffer, access mode);
  std::optional<failure> draft_wait(std::span<const rank_id> ranks);
  std::optional<failure> draft_collective(const terms& how, std::string_view team,
                                          std::span<const collective_call> calls);
  std::optional<failure> draft_program(const terms& how, program_call& call);
  std::optional<failure> draft_team(const terms& how, std::string_view name,
                                    std::span<const rank_id> ranks);

  /// Finds a join's team, or says why the arrival belongs to no round.
  std::optional<failure> check_join(const terms& how, std::string_view team_name,
                                    std::string_view name, rank_id rank, team_id& team) const;
  /// Drafts one member's side of a join. `gathered` is the entry of earlier arrivals, or null.
  std::optional<failure> draft_arrival(const terms& how, team_id team, std::uint32_t member,
                                       const collective_call& call, const entry* gathered);

  /// Says why no request can be accepted now, if none can.
  std::optional<failure> check_open() const;

private:
  bool has_room() const;
  std::optional<failure> check_claims() const;
  std::optional<failure> check_allocation(rank_id rank, dtype type, std::uint64_t count) const;
  std::optional<failure> check_buffer(const buffer_id& buffer) const;
  std::optional<failure> check_unsealed() const {
    return allocations_.any_sealed() ? find_sealed_output() : std::nullopt;
  }
  std::optional<failure> find_sealed_output() const;
  std::optional<failure> check_reducible() const;
  std::optional<failure> check_members(const terms& how) const;
  std::optional<failure> write_program(team_id id, const program_call& call);
  team_id survivors_of(team_id id);
  team_id team_for(team_id id, std::span<const collective_call> calls);
  void begin_on_team(request_kind kind, team_id team);
  void draft_on_rank(request_kind kind, work_kind operation, rank_id rank, const member_io& used);
  std::optional<failure> finish_collective(const terms& how, bool has_scratch = false);
  std::optional<failure> finish_program(const terms& how, program_call& call);

  const config& settings_;
  const hardware_facts& hardware_;
  const worker_table& workers_;
  const dependency_tracker& dependencies_;
  const memory_placer& memory_;
  ledger_clock& clock_;
  entry_table& entries_;
  allocation_table& allocations_;
  team_table& teams_;

  job draft_;
  std::optional<failure> closed_;
  group_checker groups_;
};

} // namespace regroup::runtime
