#pragma once

// Files that the user names. Every error names the file.

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace regroup::storage {

namespace fs = std::filesystem;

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
  std::string read_text(std::uint64_t offset, std::uint64_t bytes) const;

private:
  std::string path_;
  file_ptr file_;
  std::uint64_t size_ = 0;
};

/// Throws `bad_input` if the file is only what Git LFS leaves in place of one.
void refuse_lfs_pointer(const input_file& file);

/// Lets this process open as many files as its hard limit allows.
void raise_descriptor_limit();

/// The absolute path that writing to `path` would reach, through any links.
fs::path resolve_output(const std::string& path);

/// Puts the folder's names on the disk, where the file system can.
void flush_folder(const fs::path& folder);

/// A hidden name in `folder` that nothing has.
fs::path temporary_name(const fs::path& folder);

/// Throws `std::runtime_error`, with the text of `errno` as its cause.
[[noreturn]] void fail_on_file(const char* action, const std::string& path);

/// A file that appears under its name whole, on `commit`, or not at all. Until then it has no name
/// where the file system allows that, so that even a killed process leaves nothing behind.
class output_file {
public:
  explicit output_file(const std::string& path);
  /// Goes to `target`, whose folder need not exist yet, and waits in `folder` until then. Errors
  /// call it `path`, and it gets the permissions of a file that is there.
  output_file(std::string path, fs::path target, const fs::path& folder);
  output_file(const output_file&) = delete;
  output_file& operator=(const output_file&) = delete;
  ~output_file();

  /// Shows at once whether a file may be this large.
  void resize(std::uint64_t bytes);
  /// Threads may write at the same time.
  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  void copy_from(const input_file& source);
  /// Waits until all is on the disk, as `commit` does too.
  void flush();
  void commit();

private:
  void open_in(const fs::path& folder);

  std::string path_;
  fs::path target_;
  fs::path temporary_;
  bool named_ = false;
  file_ptr file_;
};

} // namespace regroup::storage
