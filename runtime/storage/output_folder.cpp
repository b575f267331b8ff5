#include "runtime/storage/output_folder.hpp"

#include "runtime/storage/refuse.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <utility>

namespace regroup::storage {

output_folder::output_folder(std::string path, const std::set<fs::path>& names,
                             std::set<fs::path> outdated)
    : path_{std::move(path)}, target_{resolve_output(path_)}, replaceable_{std::move(outdated)} {
  if (!target_.has_filename())
    target_ = target_.parent_path();
  temporary_ = temporary_name(target_.parent_path());
  replaceable_.insert(names.begin(), names.end());
  check_replaceable();
  for (const auto& name : names)
    files_.try_emplace(name, path_ / name, temporary_ / name, target_.parent_path());
}

output_folder::~output_folder() {
  std::error_code ignored;
  fs::remove_all(temporary_, ignored);
}

bool output_folder::check_replaceable() const try {
  struct statx old{};
  if (::statx(AT_FDCWD, target_.c_str(), 0, STATX_TYPE, &old) != 0)
    return false;
  if (!S_ISDIR(old.stx_mode))
    refuse("cannot write {}: it is not a folder", in_quotes(path_));
  if ((old.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0)
    refuse("cannot replace {}, which is a mount point: name a new folder in it", in_quotes(path_));
  if (std::error_code gone; fs::equivalent(target_, ".", gone))
    refuse("cannot replace {}, which is the working directory: run this from outside it",
           in_quotes(path_));
  for (const auto& entry : fs::recursive_directory_iterator{target_}) {
    const auto name = entry.path().lexically_relative(target_);
    if (!fs::is_directory(entry.symlink_status()) && !replaceable_.contains(name))
      refuse("cannot replace {}, since its {} would be lost: name a new folder", in_quotes(path_),
             in_quotes(name.native()));
  }
  return !fs::is_empty(target_);
} catch (const fs::filesystem_error& error) {
  refuse("cannot replace {}: {}", in_quotes(path_), error.code().message());
}

void output_folder::commit() try {
  // The slow part comes while nothing has a name that a kill would leave behind.
  for (auto& [name, file] : files_)
    file.flush();
  for (auto& [name, file] : files_) {
    fs::create_directories((temporary_ / name).parent_path());
    file.commit();
  }
  if (fs::exists(target_))
    fs::permissions(temporary_, fs::status(target_).permissions());
  const unsigned how = check_replaceable() ? RENAME_EXCHANGE : 0;
  if (::renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, target_.c_str(), how) != 0) {
    const auto reason = std::generic_category().message(errno); // NFS cannot swap folders
    throw std::runtime_error{fmt::format("cannot replace {}: {}. The result is in {}",
                                         in_quotes(path_), reason,
                                         in_quotes(std::exchange(temporary_, {}).native()))};
  }
  flush_folder(target_.parent_path());
  files_.clear();
} catch (const fs::filesystem_error& error) {
  throw std::runtime_error{
      fmt::format("cannot write {}: {}", in_quotes(path_), error.code().message())};
}

} // namespace regroup::storage
