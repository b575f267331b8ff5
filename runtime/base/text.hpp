#pragma once

// Text that comes from outside.

#include <filesystem>
#include <string>
#include <string_view>

namespace regroup::runtime {

/// Turns control characters, and bytes that are not UTF-8, into escapes such as `\x0a`.
std::string one_line(std::string_view text);

/// Removes the byte order mark that an editor may put in front, and converts the text if that mark
/// is UTF-16's.
std::string as_utf8(std::string_view saved);

/// Replaces each `\r\n` and each lone `\r` with `\n`.
std::string with_line_feeds(std::string_view text);

/// Stops soon after `most` bytes. Throws `std::system_error`.
std::string read_file(const std::filesystem::path& file, std::size_t most);

} // namespace regroup::runtime
