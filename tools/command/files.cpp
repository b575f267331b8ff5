#include "tools/command/files.hpp"

#include "tools/command/command.hpp"

#include <fmt/core.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>
#include <system_error>

namespace regroup::cli {
namespace {

namespace fs = std::filesystem;

std::string with_errno(const char* action, const std::string& path) {
  const auto reason = std::generic_category().message(errno);
  return fmt::format("cannot {} {}: {}", action, in_quotes(path), reason);
}

/// Null, with errno set, if `fd` is a failed call's result.
file_ptr adopt(int fd, const char* mode) {
  return file_ptr{fd < 0 ? nullptr : ::fdopen(fd, mode)};
}

} // namespace

input_file::input_file(std::string path)
    // Without O_NONBLOCK, opening a pipe would wait for its writer.
    : path_{std::move(path)},
      file_{adopt(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "r")} {
  struct stat info{};
  if (!file_ || ::fstat(::fileno(file_.get()), &info) != 0)
    throw bad_input{with_errno("read", path_)};
  if (!S_ISREG(info.st_mode))
    throw bad_input{fmt::format("{} is not a regular file", in_quotes(path_))};
  size_ = static_cast<std::uint64_t>(info.st_size);
}

void input_file::read(std::uint64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const auto got =
        ::pread(::fileno(file_.get()), to.data(), to.size(), static_cast<off_t>(offset));
    if (got < 0)
      throw std::runtime_error{with_errno("read", path_)};
    if (got == 0)
      throw bad_input{fmt::format("{} became shorter while it was read", in_quotes(path_))};
    to = to.subspan(static_cast<std::size_t>(got));
    offset += static_cast<std::uint64_t>(got);
  }
}

output_file::output_file(std::string path) : path_{std::move(path)} {
  std::error_code problem;
  target_ = fs::weakly_canonical(fs::absolute(path_, problem), problem); // writes through a link
  struct stat old{};
  const bool exists = ::stat(target_.c_str(), &old) == 0;
  if (!target_.has_filename() || (exists && !S_ISREG(old.st_mode)))
    throw bad_input{fmt::format("cannot write {}: it is not a regular file", in_quotes(path_))};

  const auto folder = target_.parent_path();
  temporary_ = folder / fmt::format(".regroup-{}-{:x}", ::getpid(), std::random_device{}());
  file_ = adopt(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666), "w");
  if (!file_) {
    file_ = adopt(::open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666), "w");
    named_ = file_ != nullptr;
  }
  if (!file_)
    throw bad_input{with_errno("write", path_)};
  if (exists)
    ::fchmod(::fileno(file_.get()), old.st_mode & 0777U);
}

output_file::~output_file() {
  if (named_)
    ::unlink(temporary_.c_str());
}

void output_file::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto put =
        ::pwrite(::fileno(file_.get()), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (put < 0)
      fail("write");
    bytes = bytes.subspan(static_cast<std::size_t>(put));
    offset += static_cast<std::uint64_t>(put);
  }
}

void output_file::commit() {
  const int fd = ::fileno(file_.get());
  if (::fsync(fd) != 0)
    fail("write");
  if (!named_ && ::linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", fd).c_str(), AT_FDCWD,
                          temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0)
    fail("create");
  named_ = true;
  if (::rename(temporary_.c_str(), target_.c_str()) != 0)
    fail("replace");
  named_ = false;
}

void output_file::fail(const char* action) const {
  throw std::runtime_error{with_errno(action, path_)};
}

} // namespace regroup::cli
