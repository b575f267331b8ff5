#pragma once

#include "actors/served/client_process.hpp"
#include "actors/served/replies.hpp"
#include "runtime/service/exported_memory.hpp"

#include <regroup/result.hpp>

namespace regroup::served {

/// Owns the leases and host buffers that a client on the server's machine may have mapped. What is
/// left of them at its destruction counts as cut off.
class lent_memory {
public:
  /// Throws `std::system_error`.
  explicit lent_memory(int connection) : process_{connection} {}

  /// These two return a failure if the memory cannot be passed on.
  any_reply lend(const service::exported_lease& held);
  any_reply lend(const host_buffer& whole);

  /// Throws `bad_frame`.
  void end_lease(std::uint64_t number, std::uint64_t outcome);
  /// Ends all other leases as untouched, and grants no more.
  void keep_only(const std::set<std::uint64_t>& leases);
  /// Does nothing for a buffer of any other kind.
  void release_buffer(std::uint64_t serial) { host_buffers_.erase(serial); }

  /// Forgets the arenas that the world no longer has, and returns their numbers.
  std::vector<std::uint64_t> take_gone_arenas();
  bool has_arenas() const { return !arenas_.empty(); }

  /// Returns whether a client that has disconnected could still touch any of the memory.
  bool is_in_use() {
    return (!leases_.empty() || !host_buffers_.empty()) && !process_.has_let_go();
  }

  std::size_t leases() const { return leases_.size(); }
  int pid() const { return process_.pid(); }

private:
  result<memory_place> place_of(const service::memory_origin& origin, const any_buffer& buffer);

  client_process process_;
  std::map<std::weak_ptr<runtime::service_arena>, std::uint64_t, std::owner_less<>> arenas_;
  std::map<std::uint64_t, service::exported_lease> leases_;
  std::map<std::uint64_t, host_buffer> host_buffers_;
  std::uint64_t last_number_ = 0;
  bool leaving_ = false;
};

} // namespace regroup::served
