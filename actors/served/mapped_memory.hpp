#pragma once

#include "actors/served/channel.hpp"
#include "actors/served/client_process.hpp"
#include "actors/served/replies.hpp"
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

  /// Waits, for at most `limit`, until the server has been told of the leases that have been ended.
  void await_ends(duration limit);
  /// Call this once the connection's thread has ended.
  void finish();

private:
  using reached = std::function<void(const runtime::memory_mapper::outcome&, int device)>;

  void reach(const memory_place& where, const reached& then);
  void count_ending(int change);

  std::shared_ptr<const client_presence> presence_;
  std::shared_ptr<runtime::memory_mapper> mapper_;
  std::map<std::uint64_t, std::shared_ptr<runtime::service_arena>> arenas_;

  std::mutex mutex_;
  std::condition_variable ended_;
  int ending_ = 0;
};

} // namespace regroup::served
