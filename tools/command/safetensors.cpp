#include "tools/command/safetensors.hpp"

#include "tools/command/command.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <set>

namespace regroup::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

/// Its objects are maps. Those that keep their order take linear time for each key.
using document = nlohmann::json;

constexpr std::uint64_t length_bytes = 8;
constexpr std::uint64_t longest_header = 100'000'000;
constexpr std::size_t deepest_nesting = 32;
constexpr const char* metadata_key = "__metadata__";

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

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw bad_input{fmt::format(format, std::forward<Args>(args)...)};
}

/// Finds what parsing into a document would hide or choke on: repeated keys and deep nesting.
class structure_check final : public nlohmann::json_sax<document> {
public:
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second)
      refuse("the header names {} twice", in_quotes(name));
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const document::exception& /*error*/) override {
    refuse("the header is not valid JSON at its byte {}", position);
  }

private:
  bool enter() {
    if (keys_.size() == deepest_nesting)
      refuse("the header nests deeper than {} levels", deepest_nesting);
    keys_.emplace_back();
    return true;
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
};

std::vector<std::uint64_t> read_numbers(const document& entry, const char* field) {
  const auto found = entry.find(field);
  if (found == entry.end() || !found->is_array() ||
      !std::all_of(found->begin(), found->end(), [](auto& n) { return n.is_number_unsigned(); }))
    refuse("its {} is not a list of whole numbers from 0", field);
  return found->get<std::vector<std::uint64_t>>();
}

tensor_info read_tensor(const document& entry, std::uint64_t data_start, std::uint64_t data_bytes) {
  const auto type_name = entry.find("dtype");
  if (type_name == entry.end() || !type_name->is_string())
    refuse("it has no dtype");
  const auto& wanted = type_name->get_ref<const std::string&>();
  const auto* type = std::ranges::find(tensor_types, wanted, &tensor_type::name);
  if (type == tensor_types.end())
    refuse("its dtype {} is unknown", in_quotes(wanted));
  tensor_info tensor{type, read_numbers(entry, "shape")};

  const auto span = read_numbers(entry, "data_offsets");
  if (span.size() != 2 || span[0] > span[1])
    refuse("its data_offsets are not a start and an end");
  if (span[1] > data_bytes)
    refuse("the file is truncated: the tensor ends at byte {} of the data, which has {}", span[1],
           data_bytes);
  tensor.offset = data_start + span[0];
  tensor.bytes = span[1] - span[0];

  std::uint64_t bits = std::ranges::count(tensor.shape, 0) != 0 ? 0 : type->bits;
  for (const auto extent : tensor.shape) {
    if (__builtin_mul_overflow(bits, extent, &bits))
      refuse("its shape is too large for any file");
  }
  if (bits % 8 != 0 || bits / 8 != tensor.bytes)
    refuse("{} does not fill its {} bytes exactly", tensor.describe(), tensor.bytes);
  return tensor;
}

void check_coverage(const safetensors_header& header, std::uint64_t start, std::uint64_t end) {
  std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string_view>> spans;
  for (const auto& [name, tensor] : header.tensors) {
    if (tensor.bytes != 0)
      spans.emplace_back(tensor.offset, tensor.bytes, name);
  }
  std::ranges::sort(spans);
  for (const auto& [offset, bytes, name] : spans) {
    if (offset != start)
      refuse("tensor {} {} the data before it", in_quotes(name),
             offset < start ? "overlaps" : "leaves a gap after");
    start += bytes;
  }
  if (start != end)
    refuse("{} bytes follow the last tensor", end - start);
}

safetensors_header parse(const input_file& file) {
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
  std::string text(length, '\0');
  file.read(length_bytes, std::as_writable_bytes(std::span{text}));
  structure_check check;
  document::sax_parse(text, &check);
  const auto root = document::parse(text);
  if (!root.is_object())
    refuse("the header is not a JSON object");

  safetensors_header header;
  const auto start = length_bytes + length;
  for (const auto& [name, entry] : root.items()) {
    if (name != metadata_key) {
      try {
        header.tensors[name] = read_tensor(entry, start, file.size() - start);
      } catch (const bad_input& error) {
        refuse("tensor {}: {}", in_quotes(name), error.what());
      }
    } else if (!entry.is_null()) {
      if (!entry.is_object() ||
          !std::ranges::all_of(entry, [](auto& value) { return value.is_string(); }))
        refuse("{} does not map names to strings", metadata_key);
      header.metadata = entry.get<std::map<std::string, std::string>>();
    }
  }
  check_coverage(header, start, file.size());
  return header;
}

} // namespace

std::string tensor_info::describe() const {
  return fmt::format("{} {}", type->name, document(shape).dump());
}

safetensors_header read_header(const input_file& file) {
  try {
    return parse(file);
  } catch (const bad_input& error) {
    refuse("{}: {}", in_quotes(file.path()), error.what());
  }
}

std::string lay_out(safetensors_header& header) {
  // Widest elements first keeps every tensor aligned without gaps.
  std::vector<std::pair<const std::string, tensor_info>*> ordered;
  ordered.reserve(header.tensors.size());
  for (auto& named : header.tensors)
    ordered.push_back(&named);
  std::ranges::sort(ordered, [](const auto* a, const auto* b) {
    return std::tie(b->second.type->bits, a->first) < std::tie(a->second.type->bits, b->first);
  });

  auto root = document::object();
  if (header.metadata)
    root[metadata_key] = *header.metadata;
  std::uint64_t end = 0;
  for (auto* named : ordered) {
    auto& tensor = named->second;
    tensor.offset = std::exchange(end, end + tensor.bytes);
    root[named->first] = {{"dtype", tensor.type->name},
                          {"shape", tensor.shape},
                          {"data_offsets", {tensor.offset, end}}};
  }
  auto text = root.dump();
  text.append((length_bytes - (text.size() % length_bytes)) % length_bytes, ' ');
  const auto length = std::bit_cast<std::array<char, length_bytes>>(std::uint64_t{text.size()});
  text.insert(text.begin(), length.begin(), length.end());
  for (auto* named : ordered)
    named->second.offset += text.size();
  return text;
}

} // namespace regroup::cli
