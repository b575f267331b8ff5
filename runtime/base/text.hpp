#pragma once

// Text that comes from outside.

#include <filesystem>
#include <string>
#include <string_view>

namespace regroup::runtime {

/// Control characters, and bytes that are not UTF-8, become escapes such as `\x0a`.
std::string one_line(std::string_view text);

/// Without the mark that an editor may put in front, and converted if that is UTF-16's.
std::string as_utf8(std::string_view saved);

/// With `\n` for each `\r\n` and each lone `\r`.
std::string with_line_feeds(std::string_view text);

/// Stops soon after `most` bytes. Throws `std::system_error`.
std::string read_file(const std::filesystem::path& file, std::size_t most);

} // namespace regroup::runtime
