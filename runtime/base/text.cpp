#include "runtime/base/text.hpp"

#include "runtime/base/os.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <fstream>

namespace regroup::runtime {
namespace {

constexpr char32_t first_surrogate = 0xd800;
constexpr char32_t first_low_surrogate = 0xdc00;
constexpr char32_t past_surrogates = 0xe000;

/// The length of the character that `text` begins with, or 0 if it is broken or a control.
std::size_t printable_length(std::string_view text) {
  constexpr std::array<char32_t, 5> least{0, 0, 0xa0, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0)
    return lead >= ' ' && lead != 0x7f ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size())
    return 0;
  char32_t point = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if (std::countl_one(static_cast<unsigned char>(next)) != 1)
      return 0;
    point = (point << 6U) | (static_cast<unsigned char>(next) & 0x3fU);
  }
  const bool surrogate = point >= first_surrogate && point < past_surrogates;
  return point < least.at(length) || point > 0x10ffff || surrogate ? 0 : length;
}

void append_utf8(std::string& to, char32_t point) {
  if (point < 0x80) {
    to += static_cast<char>(point);
    return;
  }
  unsigned more = point < 0x800 ? 1 : 2;
  more += point < 0x10000 ? 0 : 1;
  to += static_cast<char>((0xff80U >> more) | (point >> (6 * more)));
  while (more-- != 0)
    to += static_cast<char>(0x80U | ((point >> (6 * more)) & 0x3fU));
}

} // namespace

std::string one_line(std::string_view text) {
  std::string line;
  while (!text.empty()) {
    const auto length = printable_length(text);
    if (length == 0)
      line += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    line += text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return line;
}

std::string as_utf8(std::string_view saved) {
  const bool little = saved.starts_with("\xff\xfe");
  if (!little && !saved.starts_with("\xfe\xff"))
    return std::string{saved.substr(saved.starts_with("\xef\xbb\xbf") ? 3 : 0)};
  const auto unit = [&](std::size_t at) {
    const char32_t high = static_cast<unsigned char>(saved[little ? at + 1 : at]);
    return (high << 8U) | static_cast<unsigned char>(saved[little ? at : at + 1]);
  };
  std::string text;
  for (std::size_t at = 2; at + 1 < saved.size(); at += 2) {
    char32_t point = unit(at);
    if (point >= first_surrogate && point < first_low_surrogate && at + 3 < saved.size()) {
      at += 2;
      point = 0x10000 + ((point - first_surrogate) << 10U) + (unit(at) & 0x3ffU);
    }
    append_utf8(text, point);
  }
  return text;
}

std::string with_line_feeds(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!text.substr(i).starts_with("\r\n"))
      plain += text[i] == '\r' ? '\n' : text[i];
  }
  return plain;
}

std::string read_file(const std::filesystem::path& file, std::size_t most) {
  occupy_standard_descriptors();
  std::ifstream in{file, std::ios::binary};
  std::string text;
  for (std::array<char, 65536> block{}; in && text.size() <= most;)
    text.append(block.data(),
                static_cast<std::size_t>(in.read(block.data(), block.size()).gcount()));
  if (!in.is_open() || in.bad())
    throw_errno("read");
  return text;
}

} // namespace regroup::runtime
