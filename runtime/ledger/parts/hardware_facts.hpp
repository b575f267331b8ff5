#pragma once

#include "runtime/ledger/records/engine_table.hpp"
#include "runtime/ledger/records/job.hpp"
#include "runtime/link/shape.hpp"

#include <regroup/machine.hpp>

#include <algorithm>
#include <map>
#include <string>

namespace regroup::runtime {

/// Owns what the ledger has been told of the hardware and of the engine that runs on it.
class hardware_facts {
public:
  explicit hardware_facts(const config& settings) : spares_{settings.spares} {}

  void learn(const placement& where, std::map<dtype, std::string> irreducible) {
    known_ = true;
    engine_ = traits_of(where.engine);
    on_host_ = where.backend == backend_kind::host;
    kills_lose_memory_ = std::ranges::any_of(where.gpus, &gpu_info::mps);
    spares_ = where.spares;
    keeps_standby_ = where.standby;
    irreducible_ = std::move(irreducible);
  }

  bool known() const { return known_; }
  const engine_traits& engine() const { return engine_; }
  /// On the host, workers run beside each other and have one queue. On a GPU they take turns.
  bool on_host() const { return on_host_; }
  /// Under MPS, killing a worker that may hold work loses its GPU's memory.
  bool kills_lose_memory() const { return kills_lose_memory_; }
  int spares_of_each_rank() const { return spares_; }
  bool keeps_standby() const { return keeps_standby_; }
  /// Returns the types that cannot be reduced, each with the reason.
  const std::map<dtype, std::string>& irreducible() const { return irreducible_; }

  std::optional<failure> check_reducible(const operation& what) const {
    if (irreducible_.contains(what.type) && shape_of(what.kind).reduces)
      return failure{errc::unsupported, no_rank, irreducible_.at(what.type)};
    return std::nullopt;
  }

  /// Returns whether any member's worker can run the job's collectives, on the memory of all.
  bool any_member_runs(const job& work) const { return engine_.runs_segments && work.has_team(); }

private:
  bool known_ = false;
  engine_traits engine_ = traits_of(engine_kind::automatic);
  bool on_host_ = false;
  bool kills_lose_memory_ = false;
  bool keeps_standby_ = false;
  int spares_;
  std::map<dtype, std::string> irreducible_;
};

} // namespace regroup::runtime
