#pragma once

// Files that the user names. Every error names the file.

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace regroup::cli {

struct close_file {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using file_ptr = std::unique_ptr<std::FILE, close_file>;

class input_file {
public:
  explicit input_file(std::string path);

  const std::string& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  void read(std::uint64_t offset, std::span<std::byte> to) const;

private:
  std::string path_;
  file_ptr file_;
  std::uint64_t size_ = 0;
};

/// A file that appears under its name whole, on `commit`, or not at all. Until then it has no name
/// where the file system allows that, so that even a killed process leaves nothing behind.
class output_file {
public:
  explicit output_file(std::string path);
  output_file(const output_file&) = delete;
  output_file& operator=(const output_file&) = delete;
  ~output_file();

  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  void commit();

private:
  [[noreturn]] void fail(const char* action) const;

  std::string path_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  bool named_ = false;
  file_ptr file_;
};

} // namespace regroup::cli
