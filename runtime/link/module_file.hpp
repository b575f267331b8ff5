#pragma once

// Users' code in a memory file. The service holds the descriptor, so the code outlives any worker,
// and what one worker has compiled, all can load.

#include "runtime/base/numbers.hpp"
#include "runtime/base/os.hpp"
#include "runtime/link/protocol.hpp"

#include <optional>
#include <string>

namespace regroup::runtime {

/// The most bytes of an image, and of a source with its flags.
inline constexpr std::uint64_t largest_module = 256 * mib;

/// What tells one version of a file from another.
struct file_stamp {
  /// A value made from the file's size and time, which a faithful copy has too.
  std::uint64_t contents = 0;
  /// A value made from the file's size, time and inode.
  std::uint64_t identity = 0;
};

/// Returns nothing if `path` names no regular file.
std::optional<file_stamp> stamp_of(const std::string& path);

/// What a library is loaded from. As one text, a zero stands between the two.
struct library_text {
  explicit library_text(std::string_view both)
      : path{both.substr(0, both.find('\0'))},
        set_up{both.substr(std::min(path.size() + 1, both.size()))} {}

  std::string joined() const { return path + '\0' + set_up; }

  std::string path;
  std::string set_up;
};

/// Owns a mapping of the file of an image or a source, as it is now. Throws `std::system_error`.
class module_file {
public:
  static unique_fd create(module_kind kind, std::string_view contents);

  explicit module_file(const unique_fd& file) : memory_{file, length_of(file)} {}

  std::string_view text() const;
  /// The image, which a zero follows. A source's image is empty until it has been compiled.
  byte_view image() const;

  /// The image counts only once all of it is there, and only in a later mapping.
  static void store_image(const unique_fd& file, byte_view bytes);

private:
  struct header {
    std::uint64_t text_bytes;
    std::uint64_t image_bytes;
  };

  static std::uint64_t image_offset(std::uint64_t text_bytes);
  header& head() const { return *reinterpret_cast<header*>(memory_.bytes().data()); }

  mapping memory_;
};

} // namespace regroup::runtime
