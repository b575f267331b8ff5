#pragma once

#include "runtime/service/module_registry.hpp"
#include "runtime/service/stored_program.hpp"

#include <map>
#include <set>

namespace regroup::service {

/// Owns what a world remembers of the sequences that it has run, and decides which the workers
/// store. It keeps no sequence alive.
class sequence_store {
public:
  struct entry {
    std::weak_ptr<const void> steps;
    /// Whether the sequence needs a communicator.
    bool on_team = false;
    std::uint64_t runs = 0;
    /// The number of its last run among those of all sequences.
    std::uint64_t last_run = 0;
    /// Whether it has turned out too large to store.
    bool refused = false;
    std::unique_ptr<stored_program> stored{};
  };

  explicit sequence_store(module_registry& modules) : modules_{modules} {}

  /// Counts a run. The entry lasts until the next call of any function here.
  entry& note_run(const std::shared_ptr<const void>& steps, const std::string& team);

  /// Returns whether a sequence that is not stored should be now. If there is no room, one that has
  /// not run for long makes room for a later run.
  bool wants(const entry& which);
  void store(entry& which, std::unique_ptr<stored_program> made, std::string_view file);

  /// A worker has lacked room, perhaps for a sequence. None is stored for a while.
  void back_off();

  /// A sequence's end is not announced. Call this when a buffer or module has gone, as it may have
  /// with one.
  void drop_destroyed();

private:
  module_registry& modules_;
  std::uint64_t runs_ = 0;
  std::uint64_t stores_from_ = 0;
  std::map<std::pair<const void*, std::string>, entry> entries_;
  std::set<std::weak_ptr<const void>, std::owner_less<>> ever_stored_;
};

} // namespace regroup::service
