#pragma once

#include "actors/served/channel.hpp"
#include "actors/served/client_process.hpp"
#include "actors/served/replies.hpp"
#include "runtime/ledger/sinks.hpp"
#include "runtime/pool/memory_mapper.hpp"

namespace regroup::served {

/// Owns a client's mappings of its server's arenas, and makes its leases and host buffers.
class mapped_memory : public std::enable_shared_from_this<mapped_memory> {
public:
  /// This runs on any thread, with the reply or an error.
  using delivery = std::function<void(caf::message)>;

  /// Throws `std::system_error`.
  explicit mapped_memory(std::shared_ptr<const client_presence> presence);

  // The connection's thread makes these calls.

  void open(const granted_lease& granted, const any_buffer& leased,
            const std::shared_ptr<channel>& to_server, const delivery& then);
  void open(const granted_host_buffer& granted, const delivery& then);
  void forget_arena(std::uint64_t number) { arenas_.erase(number); }

  /// Hands out no more leases, and waits, for at most `limit`, for those that are arriving or
  /// ending. It then tells the server which are still held.
  void leave(channel& to_server, duration limit);
  /// Call this once the connection's thread has ended.
  void finish();

private:
  /// A lease that nobody waits for ends as it arrives.
  enum class stage : std::uint8_t { arriving, held, ending };

  using reached = std::function<void(const runtime::memory_mapper::outcome&, int device)>;

  void reach(const memory_place& where, const reached& then);
  bool hand_out(std::uint64_t lease);
  void note_arrived(std::uint64_t lease);
  void begin_ending(std::uint64_t lease);
  void end_lease(channel& to_server, std::uint64_t lease, runtime::lease_outcome how);

  std::shared_ptr<const client_presence> presence_;
  std::shared_ptr<runtime::memory_mapper> mapper_;
  std::map<std::uint64_t, std::shared_ptr<runtime::service_arena>> arenas_;

  std::mutex mutex_;
  std::condition_variable settled_;
  /// These are the leases that have been handed out.
  std::map<std::uint64_t, stage> leases_;
  bool leaving_ = false;
};

} // namespace regroup::served
