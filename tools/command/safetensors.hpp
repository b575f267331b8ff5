#pragma once

// The safetensors format: the length of a JSON header in 8 little-endian bytes, the header, and
// then the tensors' bytes with no gaps.

#include "tools/command/files.hpp"

#include <regroup/dtype.hpp>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace regroup::cli {

struct tensor_type {
  std::string_view name;
  std::uint64_t bits;
  /// Nothing for a type that cannot be reduced.
  std::optional<dtype> element;
};

struct tensor_info {
  const tensor_type* type = nullptr;
  std::vector<std::uint64_t> shape;
  /// From the start of the file.
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  /// Such as "F32 [2,3]".
  std::string describe() const;
};

struct safetensors_header {
  std::map<std::string, tensor_info> tensors;
  std::optional<std::map<std::string, std::string>> metadata;
};

/// Throws `bad_input`, naming file and tensor, unless the header describes the file exactly.
safetensors_header read_header(const input_file& file);

/// Gives each tensor an aligned offset, and returns all that the file holds before the first.
std::string lay_out(safetensors_header& header);

} // namespace regroup::cli
