#include "tools/command/matched_inputs.hpp"

#include "runtime/storage/refuse.hpp"

#include <algorithm>

namespace regroup::cli {
namespace {

using namespace storage;

[[noreturn]] void refuse_missing(const std::string& tensor, const std::string& lacks,
                                 const std::string& has) {
  refuse("{}: tensor {} is missing, but {} has it", in_quotes(lacks), in_quotes(tensor),
         in_quotes(has));
}

} // namespace

matched_inputs::matched_inputs(const std::vector<std::string>& paths)
    : first_{open_checkpoint(paths.front())} {
  for (const auto& part : first_.shards) {
    for (const auto& tensor : part.header.tensors)
      by_name_.push_back({&tensor, &part.file});
  }
  std::ranges::sort(by_name_, {}, &first_tensor::name);
  places_.emplace_back(by_name_.size());
  for (const auto& part : first_.shards)
    match(part, part.file);
  for (const auto& path : std::span{paths}.subspan(1))
    add(open_checkpoint(path));
}

matched_inputs::place matched_inputs::find(std::size_t input, const tensor_info& tensor) const {
  return places_[input][position_of(tensor.name)];
}

std::size_t matched_inputs::position_of(const std::string& name) const {
  const auto found = std::ranges::lower_bound(by_name_, name, {}, &first_tensor::name);
  const bool exists = found != by_name_.end() && found->name() == name;
  return exists ? static_cast<std::size_t>(found - by_name_.begin()) : by_name_.size();
}

/// Notes where the latest input has the tensors of one shard.
void matched_inputs::match(const shard& part, const input_file& file) {
  for (const auto& tensor : part.header.tensors) {
    const auto position = position_of(tensor.name);
    if (position == by_name_.size())
      refuse_missing(tensor.name, first_.path, file.path());
    auto& found = places_.back()[position];
    if (found.file != nullptr)
      refuse("tensor {} is in both {} and {}", in_quotes(tensor.name),
             in_quotes(found.file->path()), in_quotes(file.path()));
    found = {&file, tensor.offset};
    if (const auto& [twin, twin_file] = by_name_[position];
        twin->type != tensor.type || twin->shape != tensor.shape)
      refuse("{}: tensor {} is {}, but {} in {}", in_quotes(file.path()), in_quotes(tensor.name),
             tensor.describe(), twin->describe(), in_quotes(twin_file->path()));
  }
}

void matched_inputs::add(checkpoint input) {
  places_.emplace_back(by_name_.size());
  for (auto& part : input.shards)
    match(part, other_files_.emplace_back(std::move(part.file)));
  for (std::size_t i = 0; i < by_name_.size(); ++i) {
    if (places_.back()[i].file == nullptr)
      refuse_missing(by_name_[i].name(), input.path, by_name_[i].file->path());
  }
}

} // namespace regroup::cli
