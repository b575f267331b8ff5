#pragma once

#include "runtime/ledger/containers/claim_graph.hpp"
#include "runtime/ledger/parts/agenda.hpp"
#include "runtime/ledger/parts/entry_table.hpp"

#include <unordered_map>

namespace regroup::runtime {

/// Returns the failure of a request that cannot run because of `earlier`.
failure dependency_failure(const failure& earlier);

/// Owns what makes entries wait for each other: their claims on ranges, and their chains. An entry
/// whose last blocker goes, or whose input will never be written, is put on the agenda.
class dependency_tracker {
public:
  dependency_tracker(entry_table& entries, agenda& todo) : entries_{entries}, todo_{todo} {}

  /// Begins a new entry, which waits for nothing yet.
  static void open(entry& e) {
    auto& own = e.dependencies;
    own.blockers_ = 0;
    own.height_ = {static_cast<std::int64_t>(e.serial)};
    own.chains_.clear();
    own.followers_.clear();
  }

  /// Claims the ranges of all shares that are not idle. An entry that is alone can wait for
  /// nothing, so its claims are deferred until another entry or a release could meet them. A client
  /// that awaits each reply never pays for them.
  void claim(entry& e) {
    if (entries_.in_use() > 1)
      claim_shares(e);
    else
      deferred_ = e.index;
  }

  void claim_deferred() {
    if (deferred_ != none)
      claim_shares(entries_[std::exchange(deferred_, none)]);
  }

  void claim_share(entry& e, std::uint32_t member);

  void claim_use(entry& e, const use& used) {
    if (used.bytes.empty())
      return;
    const auto id = graph_.claim(e.index, used.bytes.allocation, used.bytes.range, used.mode);
    e.dependencies.claims_.push_back(
        {id, used.member, used.mode == access::write || used.mode == access::update});
    e.dependencies.blockers_ += graph_.blocked(id) ? 1U : 0U;
  }

  /// Puts the entry behind the last unanswered one of the chain, unless `chain` is 0.
  void follow_chain(entry& e, std::uint64_t chain) {
    if (chain != 0)
      append_to_chain(e, chain);
  }

  /// Makes the entry wait for something that another part knows, until that part calls `unblock`.
  static void block(entry& e) { ++e.dependencies.blockers_; }
  void unblock(entry_ref waiter);
  /// Removes a blocker like `unblock`, but returns whether the caller must start the entry.
  static bool unblock_now(entry& e) { return --e.dependencies.blockers_ == 0; }

  /// Returns whether a join's latest arrival has closed a cycle of waits.
  bool waits_for_itself(const entry& origin);

  void note_success(const entry& e) {
    if (!e.dependencies.chains_.empty())
      leave_chains(e);
    for (const auto next : e.dependencies.followers_)
      unblock(next);
  }

  /// Fails those that follow the entry in a chain, and unless it has committed those that read what
  /// it would have written.
  void note_failure(const entry& e, const failure& why);

  /// Releases the claims of each member for which `done(member)` is true.
  template <class F>
  void release_claims(entry& e, F done) {
    std::erase_if(e.dependencies.claims_, [&](const entry_dependencies::claim& held) {
      if (!done(held.member))
        return false;
      graph_.release(held.id);
      return true;
    });
  }

  /// Releases all that an entry still claims when it retires.
  void close(entry& e) {
    for (const auto& held : e.dependencies.claims_)
      graph_.release(held.id);
    e.dependencies.claims_.clear();
    deferred_ = none;
  }

  /// `renumbered` has each member's new number, or `none` for one whose claims are released.
  void renumber_members(entry& e, std::span<const std::uint32_t> renumbered);

  /// `take_vacated` returns the allocation once nothing claims it.
  void close_allocation(std::uint32_t slot) { graph_.close(slot); }
  bool has_vacated() { return !graph_.vacated().empty(); }
  std::uint32_t take_vacated();

  /// Released claims unblock their waiters only in `apply_unblocked`, so that failures come first.
  bool has_unblocked() { return !graph_.unblocked().empty(); }
  void apply_unblocked();

  /// Returns the number of claims, plus the number of pairs in which one waits for the other.
  std::size_t size() const { return graph_.size(); }

  void check_invariants(entry_list open) const;

private:
  void claim_shares(entry& e);
  void append_to_chain(entry& e, std::uint64_t chain);
  void leave_chains(const entry& e);
  void find_blockers(const entry& e, std::vector<std::uint32_t>& blockers);

  entry_table& entries_;
  agenda& todo_;

  claim_graph graph_;
  /// This is the only open entry, if it has not claimed its ranges yet.
  std::uint32_t deferred_ = none;
  /// This maps each chain to its last unanswered entry.
  std::unordered_map<std::uint64_t, std::uint32_t> chain_ends_;
  std::uint64_t last_move_ = 0;
};

} // namespace regroup::runtime
