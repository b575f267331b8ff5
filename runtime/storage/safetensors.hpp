#pragma once

// The safetensors format: the length of a JSON header in 8 little-endian bytes, the header, and
// then the tensors' bytes with no gaps.

#include "runtime/storage/files.hpp"

#include <regroup/dtype.hpp>

#include <deque>
#include <optional>
#include <string>
#include <vector>

namespace regroup::storage {

struct tensor_type {
  std::string_view name;
  std::uint64_t bits;
  /// Nothing for a type that no buffer can have.
  std::optional<dtype> element;
};

/// Returns null for a name that no type has.
const tensor_type* find_type(std::string_view name);
const tensor_type& type_for(dtype element);

struct tensor_info {
  std::string name;
  const tensor_type* type = nullptr;
  /// The shape is JSON, such as "[2,3]".
  std::string shape{};
  /// The offset counts from the start of the file.
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  /// Such as "F32 [2,3]".
  std::string describe() const;
};

struct safetensors_header {
  /// Sorted by name. There may be millions, which a vector would have to move as it grows.
  std::deque<tensor_info> tensors;
  /// The metadata is JSON, or empty.
  std::string metadata;
};

/// Throws `bad_input`, naming file and tensor, unless the header describes the file exactly.
safetensors_header read_header(const input_file& file);

/// Where the tensors go in a new file: aligned, with those of one type together.
struct file_layout {
  struct entry {
    /// Its position in the header that was laid out.
    std::size_t tensor;
    std::uint64_t offset;
  };

  /// All that the file holds before the first tensor.
  std::string preamble;
  std::vector<entry> entries;
  std::uint64_t file_size = 0;
};

file_layout lay_out(const safetensors_header& header);

} // namespace regroup::storage
