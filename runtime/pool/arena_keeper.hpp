#pragma once

#include "runtime/pool/memory_mapper.hpp"

#include <map>
#include <memory>
#include <optional>
#include <set>

namespace regroup::runtime {

/// Holds the arenas' descriptors, which is what makes memory outlive a worker.
class arena_keeper {
public:
  struct kept {
    map_arena what;
    rank_id owner = no_rank;
    /// The descriptor is null while the arena is lost with its GPU.
    shared_fd descriptor;
    /// The service's mapping, which only host memory has.
    std::shared_ptr<const mapping> mapped{};
    std::shared_ptr<service_arena> for_leases{};
    /// The ranks whose workers have mapped the arena, and whose spares therefore do.
    std::set<rank_id> users{};
  };

  /// Keeps an arena, or returns why it cannot.
  std::optional<std::string_view> keep(const create_arena& made, rank_id owner, unique_fd memory);

  /// Returns where the owner's workers are to map a new arena, or one that is made again. That is
  /// 0, for anywhere, if the rank's range of addresses is full.
  std::uint64_t address_for(const create_arena& wanted, rank_id owner) const;

  std::map<arena_id, kept>& all() { return arenas_; }

  /// Where the service finds a place in host memory. The pointer keeps it mapped.
  std::shared_ptr<std::byte> host_address(place where) const;

  std::shared_ptr<service_arena> for_leases(arena_id arena) const {
    return arenas_.at(arena).for_leases;
  }

private:
  std::map<arena_id, kept> arenas_;
};

} // namespace regroup::runtime
