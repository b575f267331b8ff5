#pragma once

// Users' code in a memory file. The service holds the descriptor, so the code outlives any worker,
// and what one worker has compiled, all can load.

#include "runtime/base/numbers.hpp"
#include "runtime/base/os.hpp"
#include "runtime/base/protocol.hpp"

#include <optional>
#include <string>

namespace regroup::runtime {

/// Of an image, and of a source with its flags.
inline constexpr std::uint64_t largest_module = 256 * mib;

enum class module_kind : std::uint8_t {
  /// PTX, a cubin or a fatbin.
  image,
  /// The text is the compiler's flags and then the source, with a zero between any two.
  source,
  /// The text is the path of a task library.
  library,
  /// The text says why this machine does not load it.
  refused,
};

/// Changes when the file at `path` does. Nothing if that is no regular file.
std::optional<std::uint64_t> stamp_of(const std::string& path);

/// A mapping of the file.
class module_file {
public:
  /// `contents` is the image or the text. Throws `std::system_error`.
  static unique_fd create(module_kind kind, std::string_view contents);

  explicit module_file(const unique_fd& file);

  module_kind kind() const { return head().kind; }
  std::string_view text() const;
  /// A zero follows it. Of a source, it is empty until it has been compiled.
  byte_view image() const;
  /// Of a library, when the file was made.
  std::uint64_t stamp() const { return head().stamp; }

  /// The image counts only once all of it is there.
  void store_image(byte_view bytes) const;

private:
  struct header {
    module_kind kind;
    std::uint64_t stamp;
    std::uint64_t text_bytes;
    std::uint64_t image_bytes;
  };

  static std::uint64_t image_offset(std::uint64_t text_bytes);
  header& head() const { return *reinterpret_cast<header*>(memory_.bytes().data()); }

  mapping memory_;
};

} // namespace regroup::runtime
