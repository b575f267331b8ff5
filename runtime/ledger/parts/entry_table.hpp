#pragma once

#include "runtime/base/pool.hpp"
#include "runtime/ledger/records/entry.hpp"
#include "runtime/ledger/terms.hpp"

#include <deque>

namespace regroup::runtime {

/// Owns the entries, and counts the bytes of data and of instructions that they hold.
class entry_table {
public:
  /// Makes an entry of `draft`, which is left with the entry's old lists to reuse.
  entry& open(job& draft, const terms& how, time_point now) {
    const auto index = entries_.acquire();
    if (index == slots())
      addresses_.push_back(&entries_[index]);
    auto& e = (*this)[index];
    static_cast<entry_state&>(e) = blank_;
    e.index = index;
    e.serial = ++last_serial_;
    e.accepted = now;
    e.all_or_nothing = how.all_or_nothing;
    e.may_shrink = how.may_shrink;
    e.timed = how.timed;
    e.awaits_spares = how.awaits_spares;
    e.within_call = how.within_call;
    e.priority = how.priority;
    e.move_to(stage::waiting);
    e.job.swap(draft);
    e.shares.clear();
    for (const auto id : e.job.ranks)
      e.shares.emplace_back().rank = id;
    staged_bytes_ += e.job.payload.bytes;
    if (e.is_program())
      program_bytes_ += e.job.program->code.size();
    return e;
  }

  /// The entry keeps its ranks and its requesters until the next `open`.
  void close(entry& e) {
    staged_bytes_ -= std::exchange(e.job.payload, {}).bytes;
    if (e.is_program()) {
      program_bytes_ -= e.job.program->code.size();
      cached_program_ = std::move(e.job.program);
      cached_program_->clear();
    }
    e.move_to(stage::unused);
    entries_.recycle(e.index);
  }

  /// Returns an empty program, which may have the memory of an earlier one.
  std::unique_ptr<program> new_program() {
    return cached_program_ ? std::move(cached_program_) : std::make_unique<program>();
  }

  entry& operator[](std::uint32_t index) { return *addresses_[index]; }
  const entry& operator[](std::uint32_t index) const { return *addresses_[index]; }

  /// Returns null if the entry has retired.
  entry* find(entry_ref ref) { return is_open(ref) ? addresses_[ref.index] : nullptr; }

  bool is_open(entry_ref ref) const {
    const auto& e = (*this)[ref.index];
    return e.serial == ref.serial && e.at() != stage::unused;
  }

  /// Returns a copy, so entries may leave the queue while the caller goes through it.
  std::vector<entry*> in_queue(const wait_queue& queue);

  /// Iteration also covers unused entries.
  auto begin() { return entries_.begin(); }
  auto end() { return entries_.end(); }

  std::uint32_t slots() const { return static_cast<std::uint32_t>(addresses_.size()); }
  std::size_t in_use() const { return entries_.in_use(); }
  std::uint64_t last_serial() const { return last_serial_; }
  std::uint64_t staged_bytes() const { return staged_bytes_; }
  std::uint64_t program_bytes() const { return program_bytes_; }

  /// Returns the open entries, for the checks of the other parts.
  std::vector<const entry*> check_invariants() const;

private:
  /// Entries are large, so growth should not move them.
  pool<entry, std::deque<entry>> entries_;
  /// Indexing the deque itself takes a twentieth of the ledger's time.
  std::vector<entry*> addresses_;
  /// Copying this takes a fraction of the time that GCC's code for a temporary or a constant takes.
  entry_state blank_{};
  std::unique_ptr<program> cached_program_;
  std::uint64_t last_serial_ = 0;
  std::uint64_t staged_bytes_ = 0;
  std::uint64_t program_bytes_ = 0;
};

} // namespace regroup::runtime
