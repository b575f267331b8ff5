#pragma once

// The requests that move named buffers to and from safetensors files on the world's machine.
// Patterns are those of `fnmatch`, such as "*.q_proj.weight".

#include <regroup/named_buffers.hpp>

#pragma GCC visibility push(default)
namespace regroup {

/// How the tensors whose names match lie on their ranks. Of a list, the first that matches counts.
struct tensor_layout {
  std::string pattern;
  /// Each rank has a slice along this dimension: its size divided by the ranks and rounded up, or
  /// what is left. Without one, each rank has all of the tensor.
  std::optional<std::size_t> dimension{};
  /// The dimension holds this many equal parts, such as query, key and value, and each is sliced.
  std::size_t parts = 1;
};

/// Writes the buffers that have names when it arrives, as all earlier requests leave them, and no
/// later one. The checkpoint appears whole or not at all. A name that several ranks have, and that
/// no layout matches, is stored once for each, as "rank0/NAME" and so on.
struct save {
  using reply = done;

  /// A file, or with `shard_bytes` a folder.
  std::string path;
  /// Only names that begin with this are saved, and the checkpoint has them without it.
  std::string prefix{};
  /// If there are any, only the names that match one of these patterns are saved.
  std::vector<std::string> names{};
  std::vector<tensor_layout> layouts{};
  /// If there are any, only these ranks' buffers are saved, and their order is this one.
  std::vector<rank_id> ranks{};
  /// Unless 0, the tensors go into shards of at most this size or of one tensor, with an index.
  std::uint64_t shard_bytes = 0;
  std::optional<duration> timeout{};
};

/// Makes a named buffer of each tensor on its ranks. The names appear together, with the reply, or
/// not at all. What `save` has written goes back to where it was, unless this says otherwise.
struct load {
  using reply = buffer_listing;

  /// A file, an index, or a folder with either.
  std::string path;
  /// This is put before each name.
  std::string prefix{};
  /// If there are any, only the tensors that match one of these patterns are loaded.
  std::vector<std::string> names{};
  std::vector<tensor_layout> layouts{};
  /// The ranks that get the tensors, in place of those that they were saved from or else of all.
  std::vector<rank_id> ranks{};
  /// Seals all buffers, and not only those that were saved sealed.
  bool sealed = false;
  /// Takes over names that are in use. Handles to the buffers that had them stay valid.
  bool replace = false;
  /// Takes no names, so that each buffer lives as long as its handles.
  bool unnamed = false;
  std::optional<duration> timeout{};
};

} // namespace regroup
#pragma GCC visibility pop
