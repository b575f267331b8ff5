// A file's metadata "regroup" is JSON with a `version`, the `ranks` of the save if it has named
// any, and under `tensors` a record for each
// tensor: its `ranks`, and where they apply its buffers' `name`, `dimension`, `parts` and `sealed`.

#include "runtime/service/checkpoints/plans.hpp"

#include "runtime/base/names.hpp"
#include "runtime/service/name_table.hpp"
#include "runtime/storage/json_stream.hpp"
#include "runtime/storage/refuse.hpp"

#include <nlohmann/json.hpp>

#include <fnmatch.h>

#include <numeric>

namespace regroup::service::checkpoints {
namespace {

using json = nlohmann::json;
using shape_list = std::vector<std::size_t>;
using storage::in_quotes;
using storage::refuse;

constexpr std::uint64_t format_version = 1;

/// Where a tensor's buffers are.
struct spread {
  /// The buffers' name, without any prefix.
  std::string name{};
  std::vector<rank_id> ranks{};
  tensor_layout layout{};
  bool sealed = false;
};

bool matches(const std::string& pattern, const std::string& name) {
  return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

/// Says which names a request's patterns choose, and refuses a pattern that has chosen none.
class name_filter {
public:
  name_filter(std::span<const std::string> names, std::span<const tensor_layout> layouts)
      : names_{names}, layouts_{layouts}, unused_{names.begin(), names.end()} {
    constexpr std::size_t most_patterns = 1024;
    if (names.size() + layouts.size() > most_patterns)
      refuse("names and layouts may hold {} patterns in all", most_patterns);
    for (const auto& each : layouts)
      unused_.insert(each.pattern);
  }

  bool takes(const std::string& name) {
    std::erase_if(unused_, [&](const std::string& pattern) { return matches(pattern, name); });
    return names_.empty() ||
           std::ranges::any_of(names_, [&](const auto& pattern) { return matches(pattern, name); });
  }

  const tensor_layout* layout_of(const std::string& name) const {
    const auto found = std::ranges::find_if(
        layouts_, [&](const tensor_layout& each) { return matches(each.pattern, name); });
    return found == layouts_.end() ? nullptr : &*found;
  }

  void check_all_used() const {
    if (!unused_.empty())
      refuse("the pattern {} matches no name", in_quotes(*unused_.begin()));
  }

private:
  std::span<const std::string> names_;
  std::span<const tensor_layout> layouts_;
  std::set<std::string> unused_;
};

std::uint64_t product_of(std::span<const std::size_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::uint64_t{1}, std::multiplies{});
}

/// Returns the buffer of each of the spread's ranks.
std::vector<stored_buffer> slices_of(const storage::tensor_info& tensor, std::size_t file,
                                     const spread& how) {
  const auto whole = json::parse(tensor.shape).get<shape_list>();
  const auto& [pattern, dimension, parts] = how.layout;
  const auto type = tensor.type->element.value_or(dtype::u8);
  const auto unfit = [&](std::string_view problem) {
    refuse("tensor {}, which is {}, {}", in_quotes(tensor.name), tensor.describe(), problem);
  };
  if (whole.size() > most_dimensions)
    unfit(fmt::format("has more than {} dimensions", most_dimensions));
  if (dimension && (*dimension >= whole.size() || parts == 0 || whole[*dimension] % parts != 0))
    unfit(fmt::format("has no dimension {} that holds {} equal parts", *dimension, parts));

  std::vector<stored_buffer> slices;
  for (std::size_t taken = 0; const auto rank : how.ranks) {
    auto shape = whole;
    file_runs runs{file, tensor.offset, tensor.bytes, tensor.bytes};
    if (dimension) {
      const auto rows = whole[*dimension] / parts;
      const auto own = std::min((rows + how.ranks.size() - 1) / how.ranks.size(), rows - taken);
      const auto row_bits =
          product_of(std::span{whole}.subspan(*dimension + 1)) * tensor.type->bits;
      if (row_bits % 8 != 0)
        unfit("would be cut within a byte");
      const auto row = row_bits / 8;
      runs = {file, tensor.offset + (taken * row), own * row, rows * row};
      shape[*dimension] = own * parts;
      taken += own;
    }
    const auto count = product_of(shape) * tensor.type->bits / 8 / size_of(type);
    slices.push_back({{how.name,
                       {{.count = count, .rank = rank, .type = type}, nullptr},
                       how.sealed,
                       std::move(shape),
                       std::string{tensor.type->element ? "" : tensor.type->name}},
                      runs});
  }
  return slices;
}

/// One tensor of a save, with a buffer for each rank of its spread.
struct saved_tensor {
  storage::tensor_info info;
  spread how;
  std::vector<const named_buffer*> buffers;
};

saved_tensor join_buffers(std::string key, spread how, std::vector<const named_buffer*> buffers) {
  const auto& first = *buffers.front();
  auto shape = first.shape;
  const auto dimension = how.layout.dimension.value_or(shape.size());
  how.sealed = true;
  for (const auto* each : buffers) {
    how.ranks.push_back(each->buffer.rank());
    how.sealed &= each->sealed;
    if (each != &first && dimension < std::min(shape.size(), each->shape.size()))
      shape[dimension] += each->shape[dimension];
  }
  const auto* type = first.file_type.empty() ? &storage::type_for(first.buffer.type())
                                             : storage::find_type(first.file_type);
  return {{std::move(key), type, json(shape).dump(), 0, product_of(shape) * type->bits / 8},
          std::move(how),
          std::move(buffers)};
}

std::vector<saved_tensor> choose_tensors(const save& request, std::span<const named_buffer> named) {
  name_filter filter{request.names, request.layouts};
  std::map<std::string, std::vector<const named_buffer*>> by_name;
  const auto place_of = [&](const named_buffer* each) {
    return std::ranges::find(request.ranks, each->buffer.rank());
  };
  for (const auto& each : named) {
    const bool on_ranks = request.ranks.empty() || place_of(&each) != request.ranks.end();
    if (auto name = each.name.substr(request.prefix.size()); on_ranks && filter.takes(name))
      by_name[std::move(name)].push_back(&each);
  }
  filter.check_all_used();
  std::vector<saved_tensor> tensors;
  for (auto& [name, buffers] : by_name) {
    if (!request.ranks.empty())
      std::ranges::sort(buffers, {}, place_of);
    if (const auto* layout = filter.layout_of(name); layout != nullptr || buffers.size() == 1) {
      tensors.push_back(
          join_buffers(name, {name, {}, layout != nullptr ? *layout : tensor_layout{}}, buffers));
      continue;
    }
    for (const auto* own : buffers)
      tensors.push_back(
          join_buffers(fmt::format("rank{}/{}", own->buffer.rank(), name), {name}, {own}));
  }
  if (tensors.empty())
    refuse("there is no named buffer to save");
  for (std::set<std::string_view> keys{"__metadata__"}; const auto& each : tensors) {
    if (!keys.insert(each.info.name).second ||
        json::parse(in_quotes(each.info.name)) != each.info.name)
      refuse("no tensor can be named {}: that is taken, or not UTF-8", in_quotes(each.info.name));
  }
  return tensors;
}

json record_of(const saved_tensor& tensor) {
  const auto& how = tensor.how;
  json record{{"ranks", how.ranks}};
  if (how.name != tensor.info.name)
    record["name"] = how.name;
  if (how.layout.dimension)
    record.update({{"dimension", *how.layout.dimension}, {"parts", how.layout.parts}});
  if (how.sealed)
    record["sealed"] = 1U;
  return record;
}

void add_file(save_plan& plan, std::string name, std::span<saved_tensor> tensors,
              const std::vector<rank_id>& ranks) {
  storage::safetensors_header header;
  json own{{"version", format_version}};
  if (!ranks.empty())
    own["ranks"] = ranks;
  for (const auto& each : tensors) {
    header.tensors.push_back(each.info);
    own["tensors"][each.info.name] = record_of(each);
  }
  // Hugging Face's libraries look for the format.
  header.metadata = json{{"format", "pt"}, {"regroup", own.dump()}}.dump();
  auto layout = storage::lay_out(header);
  for (const auto& entry : layout.entries) {
    auto& [info, how, buffers] = tensors[entry.tensor];
    info.offset = entry.offset;
    for (std::size_t i = 0; const auto& slice : slices_of(info, plan.files.size(), how)) {
      const auto& own_part = *buffers[i];
      if (own_part.shape != slice.shape || own_part.buffer.type() != slice.buffer.type() ||
          own_part.file_type != slice.file_type)
        refuse("the layout of {} calls for {} {} on rank {}, which has another type or shape",
               in_quotes(info.name), info.type->name, json(slice.shape).dump(), how.ranks[i]);
      if (i++ == 0 || how.layout.dimension)
        plan.buffers.push_back({own_part, slice.runs});
    }
  }
  plan.files.push_back({std::move(name), std::move(layout.preamble), layout.file_size});
}

/// What the metadata of a checkpoint's files says.
struct saved_records {
  std::map<std::string, spread> tensors;
  /// These are the save's ranks, in its order, if it has named any.
  std::vector<rank_id> ranks;
};

/// A list that is too long, or a rank that is too high, stays so.
void take_rank(std::vector<rank_id>& to, const storage::json_item& item) {
  if (item.is == storage::json_item::kind::array)
    to.clear();
  else if (to.size() <= max_ranks)
    to.push_back(static_cast<rank_id>(std::min<std::uint64_t>(item.number, max_ranks)));
}

void take_field(spread& to, const storage::json_item& item) {
  const auto& field = item.path[2];
  if (field == "ranks")
    take_rank(to.ranks, item);
  else if (field == "name")
    to.name = item.text;
  else if (field == "dimension")
    to.layout.dimension = item.number;
  else if (field == "parts")
    to.layout.parts = item.number;
  else if (field == "sealed")
    to.sealed = item.number != 0;
}

void read_records(const storage::shard& from, saved_records& to) {
  std::string own;
  if (!from.header.metadata.empty())
    storage::read_json_object(from.header.metadata, "the metadata", [&](const auto& item) {
      if (item.path[0] == "regroup")
        own = item.text;
    });
  if (own.empty())
    return;
  const auto subject = "the metadata \"regroup\" of " + in_quotes(from.file.path());
  storage::read_json_object(own, subject, [&](const storage::json_item& item) {
    if (item.path[0] == "version" && item.number != format_version)
      refuse("{} has version {}, and this release reads {}", subject, item.number, format_version);
    if (item.path[0] == "ranks")
      take_rank(to.ranks, item);
    if (item.path[0] == "tensors" && item.path.size() > 2 &&
        to.tensors.size() <= most_named_buffers)
      take_field(to.tensors[item.path[1]], item);
  });
}

/// Returns the ranks in the order in which others take their place. It is empty if all tensors are
/// from one rank, which the save has not named, so that any number of ranks can have them.
std::vector<rank_id> ranks_in_order(const saved_records& saved) {
  std::set<rank_id> all;
  for (const auto& [key, each] : saved.tensors)
    all.insert(each.ranks.begin(), each.ranks.end());
  return !saved.ranks.empty() || all.size() == 1 ? saved.ranks
                                                 : std::vector(all.begin(), all.end());
}

spread spread_of(const std::string& key, spread recorded, const load& request,
                 std::span<const rank_id> saved_from) {
  recorded.name = recorded.name.empty() ? key : recorded.name;
  if (request.ranks.empty())
    return recorded;
  if (recorded.ranks.size() != 1 || saved_from.empty()) {
    recorded.ranks = request.ranks;
    return recorded;
  }
  const auto place = std::ranges::find(saved_from, recorded.ranks.front());
  if (saved_from.size() != request.ranks.size() || place == saved_from.end())
    refuse("tensor {} is one rank's own, of {}, and ranks holds {}", in_quotes(key),
           saved_from.size(), request.ranks.size());
  recorded.ranks = {request.ranks[static_cast<std::size_t>(place - saved_from.begin())]};
  return recorded;
}

} // namespace

save_plan plan_save(const save& request, std::span<const named_buffer> named) {
  auto tensors = choose_tensors(request, named);
  std::vector<std::span<saved_tensor>> shards;
  std::uint64_t total = 0;
  for (std::uint64_t filled = 0; auto& each : tensors) {
    if (shards.empty() ||
        (request.shard_bytes != 0 && filled + each.info.bytes > request.shard_bytes)) {
      shards.emplace_back(&each, 0);
      filled = 0;
    }
    shards.back() = {shards.back().data(), shards.back().size() + 1};
    filled += each.info.bytes;
    total += each.info.bytes;
  }
  if (shards.size() > storage::most_files)
    refuse("shard_bytes would make {} shards, and the limit is {}", shards.size(),
           storage::most_files);
  save_plan plan;
  json index{{"metadata", {{"total_size", total}}}};
  for (const auto shard : shards) {
    const auto name =
        fmt::format("model-{:05}-of-{:05}.safetensors", plan.files.size() + 1, shards.size());
    for (const auto& each : shard)
      index["weight_map"][each.info.name] = name;
    add_file(plan, name, shard, request.ranks);
  }
  if (request.shard_bytes != 0) {
    const auto text = index.dump(2) + '\n';
    plan.files.push_back({index_name, text, text.size()});
  }
  return plan;
}

std::vector<stored_buffer> plan_load(const load& request, const storage::checkpoint& source,
                                     int world_size) {
  saved_records saved;
  for (const auto& shard : source.shards)
    read_records(shard, saved);
  const auto saved_from = ranks_in_order(saved);
  std::vector<rank_id> everyone(static_cast<std::size_t>(world_size));
  std::iota(everyone.begin(), everyone.end(), 0);

  name_filter filter{request.names, request.layouts};
  std::vector<stored_buffer> buffers;
  std::set<std::pair<rank_id, std::string>> names;
  const auto add = [&](const storage::tensor_info& tensor, std::size_t file) {
    const auto* layout = filter.layout_of(tensor.name);
    const auto record = saved.tensors.find(tensor.name);
    auto how = record == saved.tensors.end() ? spread{} : record->second;
    if (layout != nullptr)
      how = {{}, {}, *layout, how.sealed};
    how = spread_of(tensor.name, std::move(how), request, saved_from);
    how.name.insert(0, request.prefix);
    how.ranks = how.ranks.empty() ? everyone : how.ranks;
    how.sealed |= request.sealed;
    if (const auto wrong = runtime::check_rank_list(how.ranks, world_size))
      refuse("tensor {}: {}", in_quotes(tensor.name), wrong->cause);
    for (auto& slice : slices_of(tensor, file, how)) {
      if (!names.emplace(slice.buffer.rank(), slice.name).second)
        refuse("two tensors would be named {}", in_quotes(slice.name));
      buffers.push_back(std::move(slice));
    }
    if (buffers.size() > most_named_buffers)
      refuse("at most {} buffers can have names, and it would take more", most_named_buffers);
  };
  for (std::size_t file = 0; file < source.shards.size(); ++file) {
    for (const auto& tensor : source.shards[file].header.tensors) {
      if (filter.takes(tensor.name))
        add(tensor, file);
    }
  }
  filter.check_all_used();
  return buffers;
}

} // namespace regroup::service::checkpoints
