#pragma once

#include "runtime/link/stored_step.hpp"
#include "runtime/worker/arena_table.hpp"

#include <map>

namespace regroup::runtime {

/// Owns one rank's steps between two of a sequence's returns to the host, as they were last run.
class stored_part {
public:
  struct step {
    bound_item work;
    std::vector<patch> patches{};
    /// This grows whenever a patch changes the step.
    std::uint64_t revision = 0;
    std::uint64_t fingerprint = 0;
  };

  void add(step next);
  /// Gives the steps the buffers and values of a run.
  void update(const bound_item& run);

  std::span<step> steps() { return steps_; }
  /// Whether the part runs on a communicator's stream.
  bool communicates() const { return steps_.front().work.item.comm.number != 0; }

private:
  std::vector<step> steps_;
  /// These steps have patches.
  std::vector<std::size_t> variable_;
};

/// Owns one rank's parts of a sequence. Once it has been read, one thread at a time runs them.
class stored_sequence {
public:
  stored_sequence(byte_view file, rank_id rank, arena_table& arenas);

  const std::map<std::uint32_t, std::shared_ptr<stored_part>>& parts() const { return parts_; }

private:
  std::map<std::uint32_t, std::shared_ptr<stored_part>> parts_;
};

} // namespace regroup::runtime
