#pragma once

// A checkpoint is a safetensors file, or a folder as Hugging Face's libraries write it: one such
// file, or shards with an index that says which has each tensor.

#include "runtime/storage/safetensors.hpp"

#include <set>

namespace regroup::storage {

inline constexpr std::size_t most_files = 10'000;

struct shard {
  /// Its path within the checkpoint's folder.
  fs::path name;
  input_file file;
  safetensors_header header;
};

struct checkpoint {
  /// This is the path as the user gave it.
  std::string path;
  /// This is empty if the user named a safetensors file.
  fs::path folder;
  /// The index's name within the folder, or empty.
  fs::path index;
  std::deque<shard> shards;
};

/// Opens a file, a folder or an index. Throws `bad_input` unless all its parts agree.
checkpoint open_checkpoint(const std::string& path);

/// The paths within `folder` of its checkpoint's index and shards. A file without an index counts
/// only as model.safetensors, since one of another name may just have been put there.
std::set<fs::path> checkpoint_files(const fs::path& folder);

/// What a checkpoint's folder has beside the shards, as paths within it.
struct other_files {
  /// The index, config.json and the like.
  std::set<fs::path> to_copy;
  /// Hidden and unreadable folders, and other weights, which a reader could take for the merged
  /// ones.
  std::set<fs::path> left_out;
};

/// It ignores the folder `output`.
other_files list_other_files(const checkpoint& source, const fs::path& output);

} // namespace regroup::storage
