#include "runtime/link/module_file.hpp"

#include <fmt/core.h>

#include <sys/stat.h>

#include <algorithm>
#include <atomic>

namespace regroup::runtime {
std::optional<file_stamp> stamp_of(const std::string& path) {
  struct stat info{};
  if (::stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode))
    return std::nullopt;
  const std::hash<std::string> hash;
  const auto contents =
      fmt::format("{} {} {}", info.st_size, info.st_mtim.tv_sec, info.st_mtim.tv_nsec);
  return file_stamp{hash(contents), hash(fmt::format("{} {} {} {} {}", contents, path, info.st_ino,
                                                     info.st_ctim.tv_sec, info.st_ctim.tv_nsec))};
}

unique_fd module_file::create(module_kind kind, std::string_view contents) {
  const auto text = kind == module_kind::image ? std::string_view{} : contents;
  auto file = create_open_memory_file("regroup-module");
  resize_file(file, image_offset(text.size()));
  const module_file made{file};
  made.head() = {text.size(), 0};
  std::ranges::copy(bytes_of(text), &made.memory_.bytes()[sizeof(header)]);
  if (kind == module_kind::image)
    store_image(file, bytes_of(contents));
  return file;
}

std::uint64_t module_file::image_offset(std::uint64_t text_bytes) {
  return round_up(sizeof(header) + text_bytes + 1, 64);
}

std::string_view module_file::text() const {
  return text_of(memory_.bytes().subspan(sizeof(header), head().text_bytes));
}

byte_view module_file::image() const {
  const auto room = memory_.bytes().subspan(image_offset(head().text_bytes));
  const auto bytes = std::atomic_ref{head().image_bytes}.load();
  return room.first(bytes < room.size() ? bytes : 0);
}

void module_file::store_image(const unique_fd& file, byte_view bytes) {
  const auto offset = image_offset(module_file{file}.head().text_bytes);
  resize_file(file, offset + bytes.size() + 1);
  const module_file longer{file};
  *std::ranges::copy(bytes, &longer.memory_.bytes()[offset]).out = std::byte{};
  std::atomic_ref{longer.head().image_bytes}.store(bytes.size());
}

} // namespace regroup::runtime
