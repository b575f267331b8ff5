#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>

namespace regroup::code {

/// A new folder that only this user can enter, and that goes with all that is in it.
class scratch_folder {
public:
  scratch_folder() {
    if (::mkdtemp(path_.data()) == nullptr)
      throw std::system_error{errno, std::generic_category(), path_};
  }
  scratch_folder(const scratch_folder&) = delete;
  scratch_folder& operator=(const scratch_folder&) = delete;
  ~scratch_folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

private:
  std::string path_ = std::filesystem::temp_directory_path() / "regroup-XXXXXX";
};

} // namespace regroup::code
