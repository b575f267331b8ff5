#pragma once

#include "runtime/storage/files.hpp"

#include <map>
#include <set>

namespace regroup::storage {

/// A folder that appears under its name whole, on `commit`, or not at all.
class output_folder {
public:
  /// `names` are its files. It takes the place of a folder that has only files of those names or of
  /// the `outdated` ones, and throws `bad_input` if anything else would be lost.
  output_folder(std::string path, const std::set<fs::path>& names, std::set<fs::path> outdated);
  output_folder(const output_folder&) = delete;
  output_folder& operator=(const output_folder&) = delete;
  ~output_folder();

  output_file& file(const fs::path& name) { return files_.at(name); }
  void commit();

private:
  /// Returns whether there is a folder with something in it to replace.
  bool check_replaceable() const;

  std::string path_;
  fs::path target_;
  /// The new folder is put together here, and the old one ends here.
  fs::path temporary_;
  std::set<fs::path> replaceable_;
  std::map<fs::path, output_file> files_;
};

} // namespace regroup::storage
