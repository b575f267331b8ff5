#include "runtime/storage/safetensors.hpp"

#include "runtime/storage/json_stream.hpp"
#include "runtime/storage/refuse.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <set>
#include <utility>

namespace regroup::storage {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::uint64_t length_bytes = 8;
constexpr std::uint64_t longest_header = 100'000'000;
constexpr std::size_t most_dimensions = 1024;
constexpr std::size_t most_keys = 1'000'000;
constexpr std::string_view metadata_key = "__metadata__";

constexpr auto tensor_types = std::to_array<tensor_type>({
    {"I8", 8, dtype::i8},
    {"U8", 8, dtype::u8},
    {"I32", 32, dtype::i32},
    {"U32", 32, dtype::u32},
    {"I64", 64, dtype::i64},
    {"U64", 64, dtype::u64},
    {"F16", 16, dtype::f16},
    {"BF16", 16, dtype::bf16},
    {"F32", 32, dtype::f32},
    {"F64", 64, dtype::f64},
    {"F8_E4M3", 8, dtype::f8e4m3},
    {"F8_E5M2", 8, dtype::f8e5m2},
    {"BOOL", 8, {}},
    {"I16", 16, {}},
    {"U16", 16, {}},
    {"C64", 64, {}},
    {"F8_E8M0", 8, {}},
    {"F8_E4M3FNUZ", 8, {}},
    {"F8_E5M2FNUZ", 8, {}},
    {"F6_E2M3", 6, {}},
    {"F6_E3M2", 6, {}},
    {"F4", 4, {}},
});

/// What the header says of one tensor. A field that is missing or of the wrong kind has no value.
struct tensor_fields {
  using numbers = std::optional<std::vector<std::uint64_t>>;

  std::optional<std::string> type_name;
  numbers shape;
  numbers data_offsets;

  void take(const json_item& item) {
    const auto& field = item.path[1];
    if (field == "dtype" && item.path.size() == 2 && item.is == json_item::kind::string)
      type_name = item.text;
    else if (field == "shape")
      take_number(item, shape);
    else if (field == "data_offsets")
      take_number(item, data_offsets);
  }

  static void take_number(const json_item& item, numbers& list) {
    if (item.path.size() == 2 && item.is == json_item::kind::array)
      list.emplace();
    else if (!list || item.is != json_item::kind::whole_number)
      list.reset();
    else if (list->size() <= most_dimensions)
      list->push_back(item.number);
  }
};

void apply_fields(const tensor_fields& fields, std::uint64_t data_start, std::uint64_t data_bytes,
                  tensor_info& tensor) {
  if (!fields.type_name)
    refuse("it has no dtype");
  tensor.type = find_type(*fields.type_name);
  if (tensor.type == nullptr)
    refuse("its dtype {} is unknown", in_quotes(*fields.type_name));
  if (!fields.shape)
    refuse("its shape is not a list of whole numbers from 0");
  if (fields.shape->size() > most_dimensions)
    refuse("its shape has more than {} dimensions", most_dimensions);

  const auto span = fields.data_offsets.value_or(std::vector<std::uint64_t>{});
  if (span.size() != 2 || span[0] > span[1])
    refuse("its data_offsets are not a start and an end");
  if (span[1] > data_bytes)
    refuse("the file is truncated: the tensor ends at byte {} of the data, which has {}", span[1],
           data_bytes);
  tensor.offset = data_start + span[0];
  tensor.bytes = span[1] - span[0];

  std::uint64_t bits = std::ranges::count(*fields.shape, 0U) != 0 ? 0 : tensor.type->bits;
  std::string extents;
  for (const auto extent : *fields.shape) {
    if (__builtin_mul_overflow(bits, extent, &bits))
      refuse("its shape is too large for any file");
    (extents += extents.empty() ? "" : ",") += std::to_string(extent);
  }
  tensor.shape = fmt::format("[{}]", extents);
  if (bits % 8 != 0 || bits / 8 != tensor.bytes)
    refuse("{} does not fill its {} bytes exactly", tensor.describe(), tensor.bytes);
}

/// Builds a header from the items of its JSON. An entry is a tensor or the metadata.
class header_builder {
public:
  header_builder(std::uint64_t data_start, std::uint64_t data_bytes)
      : data_start_{data_start}, data_bytes_{data_bytes} {}

  void take(const json_item& item) {
    if (item.path.size() == 1)
      start_entry(item);
    else if (item.path.size() == 2 && entry_is_object_)
      note_key(item.path[1]);
    if (item.path[0] == metadata_key)
      take_metadata(item);
    else if (item.path.size() > 1)
      fields_.take(item);
  }

  safetensors_header finish() {
    finish_entry();
    auto& tensors = header_.tensors;
    std::ranges::sort(tensors, {}, &tensor_info::name);
    if (const auto twin = std::ranges::adjacent_find(tensors, {}, &tensor_info::name);
        twin != tensors.end())
      refuse_repeated(twin->name);
    if (!header_.metadata.empty())
      header_.metadata += '}';
    return std::move(header_);
  }

private:
  [[noreturn]] static void refuse_repeated(std::string_view key) {
    refuse("the header names {} twice", in_quotes(key));
  }

  void start_entry(const json_item& item) {
    const auto& name = item.path[0];
    if (name == metadata_key ? std::exchange(has_metadata_, true) : name == tensor_name_)
      refuse_repeated(name);
    finish_entry();
    entry_is_object_ = item.is == json_item::kind::object;
    if (name != metadata_key)
      tensor_name_ = name;
  }

  void finish_entry() {
    keys_.clear();
    if (!tensor_name_)
      return;
    auto& tensor = header_.tensors.emplace_back(tensor_info{std::move(*tensor_name_)});
    tensor_name_.reset();
    try {
      apply_fields(std::exchange(fields_, {}), data_start_, data_bytes_, tensor);
    } catch (const bad_input& error) {
      refuse("tensor {}: {}", in_quotes(tensor.name), error.what());
    }
  }

  void note_key(const std::string& key) {
    if (!keys_.insert(key).second)
      refuse_repeated(key);
    if (keys_.size() > most_keys)
      refuse("an entry of the header has more than {} keys", most_keys);
  }

  void take_metadata(const json_item& item) {
    auto& text = header_.metadata;
    if (item.path.size() == 1 && entry_is_object_) {
      text += '{';
    } else if (item.path.size() == 2 && item.is == json_item::kind::string) {
      text += keys_.size() == 1 ? "" : ",";
      text += json_string(item.path[1]) + ':';
      text += json_string(item.text);
    } else if (item.path.size() != 1 || item.is != json_item::kind::null) {
      refuse("{} does not map names to strings", metadata_key);
    }
  }

  std::uint64_t data_start_;
  std::uint64_t data_bytes_;
  safetensors_header header_;
  bool has_metadata_ = false;

  // These describe the entry that is being read.
  bool entry_is_object_ = false;
  std::set<std::string> keys_;
  std::optional<std::string> tensor_name_;
  tensor_fields fields_;
};

void check_coverage(const safetensors_header& header, std::uint64_t start, std::uint64_t end) {
  std::vector<const tensor_info*> in_order;
  for (const auto& tensor : header.tensors) {
    if (tensor.bytes != 0)
      in_order.push_back(&tensor);
  }
  std::ranges::sort(in_order, {}, &tensor_info::offset);
  for (const auto* tensor : in_order) {
    if (tensor->offset != start)
      refuse("tensor {} {} the data before it", in_quotes(tensor->name),
             tensor->offset < start ? "overlaps" : "leaves a gap after");
    start += tensor->bytes;
  }
  if (start != end)
    refuse("{} bytes follow the last tensor", end - start);
}

safetensors_header parse_header(const input_file& file) {
  std::uint64_t length = 0;
  if (file.size() < length_bytes)
    refuse("the file is truncated: it has {} bytes, too few for a header", file.size());
  file.read(0, std::as_writable_bytes(std::span{&length, 1}));
  if (length > longest_header)
    refuse("its header would have {} bytes, and the limit is 100 MB. Is it a safetensors file?",
           length);
  if (length > file.size() - length_bytes)
    refuse("the file is truncated: its header has {} bytes, of which {} are there", length,
           file.size() - length_bytes);

  const auto start = length_bytes + length;
  header_builder builder{start, file.size() - start};
  read_json_object(file.read_text(sizeof length, length), "the header",
                   [&](const json_item& item) { builder.take(item); });
  auto header = builder.finish();
  check_coverage(header, start, file.size());
  return header;
}

} // namespace

const tensor_type* find_type(std::string_view name) {
  const auto* found = std::ranges::find(tensor_types, name, &tensor_type::name);
  return found == tensor_types.end() ? nullptr : found;
}

const tensor_type& type_for(dtype element) {
  return *std::ranges::find(tensor_types, std::optional{element}, &tensor_type::element);
}

std::string tensor_info::describe() const {
  return fmt::format("{} {}", type->name, shape);
}

safetensors_header read_header(const input_file& file) {
  refuse_lfs_pointer(file);
  try {
    return parse_header(file);
  } catch (const bad_input& error) {
    refuse("{}: {}", in_quotes(file.path()), error.what());
  }
}

file_layout lay_out(const safetensors_header& header) {
  file_layout layout;
  layout.entries.reserve(header.tensors.size());
  for (std::size_t tensor = 0; tensor < header.tensors.size(); ++tensor)
    layout.entries.push_back({tensor, 0});
  // Widest elements first keeps every tensor aligned without gaps.
  std::ranges::sort(layout.entries, {}, [&](const file_layout::entry& entry) {
    const auto* type = header.tensors[entry.tensor].type;
    return std::tuple{-static_cast<int>(type->bits), type, entry.tensor};
  });

  auto& text = layout.preamble;
  text.append(length_bytes, '\0') += '{';
  if (!header.metadata.empty())
    text.append(json_string(metadata_key)).append(":").append(header.metadata);
  std::uint64_t end = 0;
  for (auto& entry : layout.entries) {
    const auto& tensor = header.tensors[entry.tensor];
    entry.offset = std::exchange(end, end + tensor.bytes);
    text.append(text.ends_with('{') ? "" : ",").append(json_string(tensor.name));
    text += fmt::format(R"(:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", tensor.type->name,
                        tensor.shape, entry.offset, end);
  }
  text += '}';
  text.append((length_bytes - (text.size() % length_bytes)) % length_bytes, ' ');

  const std::uint64_t length = text.size() - length_bytes;
  if (length > longest_header)
    refuse("the output's header would have {} bytes, and the limit is 100 MB", length);
  std::ranges::copy(std::bit_cast<std::array<char, length_bytes>>(length), text.begin());
  for (auto& entry : layout.entries)
    entry.offset += text.size();
  layout.file_size = text.size() + end;
  return layout;
}

} // namespace regroup::storage
