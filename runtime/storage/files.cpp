#include "runtime/storage/files.hpp"

#include "runtime/storage/refuse.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>
#include <system_error>

namespace regroup::storage {
namespace {

std::string with_errno(const char* action, const std::string& path) {
  const auto reason = std::generic_category().message(errno);
  return fmt::format("cannot {} {}: {}", action, in_quotes(path), reason);
}

/// Null, with errno set, if `fd` is a failed call's result.
file_ptr adopt(int fd, const char* mode) {
  return file_ptr{fd < 0 ? nullptr : ::fdopen(fd, mode)};
}

} // namespace

void fail_on_file(const char* action, const std::string& path) {
  throw std::runtime_error{with_errno(action, path)};
}

input_file::input_file(std::string path)
    // Without O_NONBLOCK, opening a pipe would wait for its writer.
    : path_{std::move(path)},
      file_{adopt(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "r")} {
  struct stat info{};
  if (!file_ || ::fstat(::fileno(file_.get()), &info) != 0)
    throw bad_input{with_errno("read", path_)};
  if (!S_ISREG(info.st_mode))
    refuse("{} is not a regular file", in_quotes(path_));
  size_ = static_cast<std::uint64_t>(info.st_size);
}

void input_file::read(std::uint64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const auto got =
        ::pread(::fileno(file_.get()), to.data(), to.size(), static_cast<off_t>(offset));
    if (got < 0)
      fail_on_file("read", path_);
    if (got == 0)
      refuse("{} became shorter while it was read", in_quotes(path_));
    to = to.subspan(static_cast<std::size_t>(got));
    offset += static_cast<std::uint64_t>(got);
  }
}

std::string input_file::read_text(std::uint64_t offset, std::uint64_t bytes) const {
  std::string text(bytes, '\0');
  read(offset, std::as_writable_bytes(std::span{text}));
  return text;
}

void refuse_lfs_pointer(const input_file& file) {
  constexpr std::string_view start = "version https://git-lfs.github.com/spec/";
  if (file.size() >= start.size() && file.read_text(0, start.size()) == start)
    refuse("{} is a Git LFS pointer, not the file itself: run git lfs pull in its repository",
           in_quotes(file.path()));
}

void raise_descriptor_limit() {
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

fs::path resolve_output(const std::string& path) {
  std::error_code problem;
  auto target = fs::absolute(path, problem);
  if (!problem)
    target = fs::weakly_canonical(target, problem);
  if (problem)
    refuse("cannot write {}: {}", in_quotes(path), problem.message());
  return target;
}

void flush_folder(const fs::path& folder) {
  if (const auto open = adopt(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "r"))
    ::fsync(::fileno(open.get()));
}

fs::path temporary_name(const fs::path& folder) {
  std::random_device random;
  return folder / fmt::format(".regroup-{}-{:x}{:x}", ::getpid(), random(), random());
}

output_file::output_file(const std::string& path) : path_{path}, target_{resolve_output(path)} {
  struct stat old{};
  const bool exists = ::stat(target_.c_str(), &old) == 0;
  if (!target_.has_filename() || (exists && !S_ISREG(old.st_mode)))
    refuse("cannot write {}: it is not a regular file", in_quotes(path_));
  open_in(target_.parent_path());
}

output_file::output_file(std::string path, fs::path target, const fs::path& folder)
    : path_{std::move(path)}, target_{std::move(target)} {
  open_in(folder);
}

void output_file::open_in(const fs::path& folder) {
  temporary_ = temporary_name(folder);
  file_ = adopt(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666), "w");
  if (!file_) {
    file_ = adopt(::open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666), "w");
    named_ = file_ != nullptr;
  }
  if (!file_)
    throw bad_input{fmt::format("{} (it is first written in {})", with_errno("write", path_),
                                in_quotes(folder.native()))};
  if (struct stat old{}; ::stat(path_.c_str(), &old) == 0)
    ::fchmod(::fileno(file_.get()), old.st_mode & 0777U);
}

output_file::~output_file() {
  if (named_)
    ::unlink(temporary_.c_str());
}

void output_file::resize(std::uint64_t bytes) {
  if (::ftruncate(::fileno(file_.get()), static_cast<off_t>(bytes)) != 0)
    fail_on_file("write", path_);
}

void output_file::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto put =
        ::pwrite(::fileno(file_.get()), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (put < 0)
      fail_on_file("write", path_);
    bytes = bytes.subspan(static_cast<std::size_t>(put));
    offset += static_cast<std::uint64_t>(put);
  }
}

void output_file::copy_from(const input_file& source) {
  constexpr std::uint64_t step = 1U << 20U;
  for (std::uint64_t offset = 0; offset < source.size(); offset += step) {
    const auto part = source.read_text(offset, std::min(step, source.size() - offset));
    write(offset, std::as_bytes(std::span{part}));
  }
}

void output_file::flush() {
  if (::fsync(::fileno(file_.get())) != 0)
    fail_on_file("write", path_);
}

void output_file::commit() {
  flush();
  const int fd = ::fileno(file_.get());
  if (!named_ && ::linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", fd).c_str(), AT_FDCWD,
                          temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0)
    fail_on_file("create", path_);
  named_ = true;
  if (::rename(temporary_.c_str(), target_.c_str()) != 0)
    fail_on_file("replace", path_);
  named_ = false;
  flush_folder(target_.parent_path());
}

} // namespace regroup::storage
