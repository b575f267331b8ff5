#pragma once

#include "runtime/pool/remote/records.hpp"

namespace regroup::remote {

/// Keeps a node's copy of the board of injected faults in step with the harness's. Each side has
/// one. The world says what is armed, and the node what has struck.
class fault_mirror {
public:
  /// A fault is armed on one node, so that it strikes once: on its rank's, or else on the first.
  void send_posts(const runtime::fault_board& board, rank_id first, rank_id last,
                  batch_writer& out) {
    for (std::size_t i = 0; i < board.used(); ++i) {
      const auto& slot = board.slots.at(i);
      const auto now = slot.now.load();
      if (now.serial == told_.at(i))
        continue;
      const auto fault = slot.fault;
      const auto rank = std::max(fault.rank, 0);
      told_.at(i) = now.serial;
      out.add(
          world_record{fault_posted{static_cast<std::uint8_t>(i),
                                    rank >= first && rank <= last ? now : decltype(now){}, fault}});
    }
  }

  void send_strikes(const runtime::fault_board& board, batch_writer& out) {
    for (std::size_t i = 0; i < board.used(); ++i) {
      const auto& slot = board.slots.at(i);
      if (const auto now = slot.now.load();
          now.struck != 0 && std::exchange(told_.at(i), now.serial) != now.serial)
        out.add(node_record{fault_struck{static_cast<std::uint8_t>(i), now, slot.entry}});
    }
  }

  static void take(runtime::fault_board& board, const fault_struck& news) {
    auto& slot = board.slots.at(news.slot);
    runtime::fault_board::state armed{news.state.serial};
    if (slot.now.load() != armed)
      return;
    slot.entry = news.entry;
    slot.time = std::chrono::steady_clock::now();
    slot.now.compare_exchange_strong(armed, news.state);
  }

private:
  /// The serial that each slot had when the other side was last told of it.
  std::array<std::uint32_t, std::tuple_size_v<decltype(runtime::fault_board::slots)>> told_{};
};

} // namespace regroup::remote
