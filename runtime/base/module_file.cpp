#include "runtime/base/module_file.hpp"

#include "runtime/base/ensure.hpp"

#include <fmt/core.h>

#include <sys/stat.h>

#include <algorithm>
#include <atomic>

namespace regroup::runtime {
namespace {

std::size_t length_of(const unique_fd& file) {
  struct stat info{};
  if (::fstat(file.get(), &info) != 0)
    throw_errno("fstat");
  return static_cast<std::size_t>(info.st_size);
}

} // namespace

std::optional<std::uint64_t> stamp_of(const std::string& path) {
  struct stat info{};
  if (::stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode))
    return std::nullopt;
  return std::hash<std::string>{}(
      fmt::format("{} {} {}", info.st_size, info.st_mtim.tv_sec, info.st_mtim.tv_nsec));
}

/// The room for a compiled image takes no memory until it is written.
unique_fd module_file::create(module_kind kind, std::string_view contents) {
  const auto text = kind == module_kind::image ? std::string_view{} : contents;
  const auto room = kind == module_kind::source ? largest_module : contents.size() - text.size();
  auto file = create_memory_file("regroup-module", image_offset(text.size()) + room + 1);
  const module_file made{file};
  const auto stamp = kind == module_kind::library ? stamp_of(std::string{text}) : std::nullopt;
  made.head() = {kind, stamp.value_or(0), text.size(), 0};
  std::ranges::copy(bytes_of(text), &made.memory_.bytes()[sizeof(header)]);
  if (kind == module_kind::image)
    made.store_image(bytes_of(contents));
  return file;
}

module_file::module_file(const unique_fd& file) : memory_{file, length_of(file)} {}

std::uint64_t module_file::image_offset(std::uint64_t text_bytes) {
  return round_up(sizeof(header) + text_bytes + 1, 64);
}

std::string_view module_file::text() const {
  return text_of(memory_.bytes().subspan(sizeof(header), head().text_bytes));
}

byte_view module_file::image() const {
  return memory_.bytes().subspan(image_offset(head().text_bytes),
                                 std::atomic_ref{head().image_bytes}.load());
}

void module_file::store_image(byte_view bytes) const {
  const auto room = memory_.bytes().subspan(image_offset(head().text_bytes));
  ensure(bytes.size() < room.size(), "an image fits its file");
  *std::ranges::copy(bytes, room.begin()).out = std::byte{};
  std::atomic_ref{head().image_bytes}.store(bytes.size());
}

} // namespace regroup::runtime
