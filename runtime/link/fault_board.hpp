#pragma once

// The faults that are armed, in memory that the service shares with all workers. Whoever reaches a
// point claims a fault there, so it strikes once, and its landing outlives the worker.

#include <regroup/testing/fault.hpp>

#include <array>
#include <atomic>

namespace regroup::runtime {

using testing::fault_kind;
using testing::point;

/// Who is passing which point.
struct passage {
  point at;
  rank_id rank = no_rank;
  std::uint64_t tag = 0;
  /// The ledger's entry.
  std::uint32_t entry = 0;
  bool has_communicator = true;
};

/// The slots of the armed faults. All zeroes is the board's initial state.
struct fault_board {
  /// A slot's state changes as a whole, so that a slot which has been reused is not claimed.
  struct alignas(8) state {
    /// The serial is 0 while the slot is free.
    std::uint32_t serial = 0;
    std::int16_t rank = 0;
    std::uint16_t struck = 0;

    friend bool operator==(state, state) = default;
  };

  struct slot {
    std::atomic<state> now;
    testing::fault fault;
    std::atomic<std::uint32_t> passes;
    std::atomic<std::uint32_t> entry;
    std::atomic<time_point> time;

    bool awaits(state seen, const passage& here) const {
      return seen.serial != 0 && seen.struck == 0 && fault.where() == here.at &&
             (fault.rank == no_rank || here.at == point::door || fault.rank == here.rank) &&
             (fault.tag == 0 || fault.tag == here.tag) &&
             (here.has_communicator || fault.what != fault_kind::comm_error);
    }
  };

  struct claim {
    testing::fault fault;
    const slot* from;
    state struck;

    /// Whether the service has freed the slot.
    bool released() const { return from->now.load() != struck; }
  };

  /// Puts a fault in the place of whatever the slot holds.
  void post(std::size_t index, const testing::fault& what, state armed) {
    auto& each = slots.at(index);
    each.now = state{};
    each.fault = what;
    each.passes = 0;
    each.now = armed;
    high_water = static_cast<std::uint32_t>(std::max(used(), index + 1));
  }

  /// Whether a fault may strike here, which does not count as passing.
  bool armed(const passage& here, std::optional<fault_kind> kind = {}) const {
    for (std::size_t i = 0; i < used(); ++i) {
      const auto& each = slots[i];
      if (each.awaits(each.now.load(), here) && kind.value_or(each.fault.what) == each.fault.what)
        return true;
    }
    return false;
  }

  /// Claims the first fault that is due here.
  std::optional<claim> pass(const passage& here) {
    for (std::size_t i = 0; i < used(); ++i) {
      auto& each = slots[i];
      auto seen = each.now.load();
      if (!each.awaits(seen, here))
        continue;
      const claim mine{each.fault, &each, {seen.serial, static_cast<std::int16_t>(here.rank), 1}};
      if (each.passes++ < mine.fault.skip)
        continue;
      each.entry = here.entry;
      each.time = std::chrono::steady_clock::now();
      if (each.now.compare_exchange_strong(seen, mine.struck))
        return mine;
    }
    return std::nullopt;
  }

  std::size_t used() const { return std::min<std::size_t>(high_water, slots.size()); }

  std::atomic<std::uint32_t> high_water;
  std::array<slot, 256> slots;
};

static_assert(std::atomic<fault_board::state>::is_always_lock_free);

} // namespace regroup::runtime
