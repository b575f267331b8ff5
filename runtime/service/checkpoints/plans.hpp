#pragma once

// Which bytes of which file each buffer of a checkpoint has. Both functions throw `bad_input`.

#include "runtime/storage/checkpoint.hpp"

#include <regroup/checkpoints.hpp>

namespace regroup::service::checkpoints {

/// A buffer's bytes lie in its file in runs of one length, at equal distances.
struct file_runs {
  /// The file's place among the checkpoint's shards.
  std::size_t file = 0;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  std::uint64_t distance = 0;

  /// Calls `visit` with each offset in the file and its share of `bytes`, which the buffer has from
  /// its byte `first` on.
  template <class Visit>
  void for_each(std::uint64_t first, std::span<std::byte> bytes, Visit visit) const {
    while (!bytes.empty()) {
      const auto run = bytes.first(std::min(bytes.size(), length - (first % length)));
      visit(offset + (first / length * distance) + (first % length), run);
      first += run.size();
      bytes = bytes.subspan(run.size());
    }
  }
};

struct stored_buffer : named_buffer {
  file_runs runs{};
};

struct planned_file {
  /// The name within the checkpoint's folder.
  std::string name;
  std::string preamble;
  std::uint64_t size = 0;
};

struct save_plan {
  std::vector<planned_file> files;
  std::vector<stored_buffer> buffers;
};

inline constexpr const char* index_name = "model.safetensors.index.json";

/// `named` are the buffers whose names begin with the request's prefix. If there are shards, the
/// last file is their index.
save_plan plan_save(const save& request, std::span<const named_buffer> named);

/// Each handle of the result has only a rank, a type and a count.
std::vector<stored_buffer> plan_load(const load& request, const storage::checkpoint& source,
                                     int world_size);

} // namespace regroup::service::checkpoints
