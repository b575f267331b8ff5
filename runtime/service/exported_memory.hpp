#pragma once

// What a server needs so that another process can map the memory of a lease or a host buffer.

#include "runtime/ledger/sinks.hpp"
#include "runtime/pool/arena_keeper.hpp"

#include <regroup/lease.hpp>

namespace regroup::service {

struct memory_origin {
  /// This is null for a buffer with no bytes.
  std::weak_ptr<runtime::service_arena> arena{};
  std::uint64_t offset = 0;
  /// The GPU's UUID, or empty for host memory.
  std::string gpu{};
};

struct exported_lease {
  any_buffer buffer;
  memory_origin origin;
  /// The lease ends with this outcome when the last copy of the pointer is gone.
  std::shared_ptr<runtime::lease_outcome> outcome;
};

/// A lease that maps nothing into the world's own process.
struct export_lease : lease {
  using reply = exported_lease;
};

/// What keeps a host buffer of a world in this process alive.
struct host_keeper {
  std::shared_ptr<const void> allocation;
  memory_origin origin;
};

inline host_buffer make_host_buffer(const any_buffer& handle, const runtime::arena_keeper& arenas,
                                    runtime::place where) {
  const memory_origin origin{where.arena != 0 ? arenas.for_leases(where.arena) : nullptr,
                             where.offset};
  return {{handle.id(), std::make_shared<const host_keeper>(host_keeper{handle.keeper(), origin})},
          arenas.host_address(where)};
}

/// The buffer must have come from `make_host_buffer`.
inline const memory_origin& origin_of(const host_buffer& whole) {
  return static_cast<const host_keeper*>(whole.keeper().get())->origin;
}

} // namespace regroup::service
