#pragma once

#include "runtime/storage/checkpoint.hpp"
#include "tools/command/command.hpp"

namespace regroup::cli {

using storage::checkpoint;
using storage::input_file;
using storage::shard;
using storage::tensor_info;

/// Checkpoints that have the same tensors, however each is cut into shards. Only the first one's
/// headers are kept.
class matched_inputs {
public:
  /// Throws `bad_input` unless the tensors agree in name, type and shape.
  explicit matched_inputs(const std::vector<std::string>& paths);

  const checkpoint& first() const { return first_; }
  std::size_t size() const { return places_.size(); }

  /// Where an input has its bytes of a tensor.
  struct place {
    const input_file* file = nullptr;
    std::uint64_t offset = 0;
  };

  /// `tensor` is one of the first checkpoint's.
  place find(std::size_t input, const tensor_info& tensor) const;

private:
  struct first_tensor {
    const tensor_info* info;
    const input_file* file;

    const std::string& name() const { return info->name; }
  };

  /// Its position in `by_name_`, or that list's size.
  std::size_t position_of(const std::string& name) const;
  void match(const shard& part, const input_file& file);
  void add(checkpoint input);

  checkpoint first_;
  std::vector<first_tensor> by_name_;
  std::deque<input_file> other_files_;
  /// Each input has a list, in the order of `by_name_`.
  std::vector<std::vector<place>> places_;
};

} // namespace regroup::cli
