#pragma once

// The operating system, as tests need it.

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace regroup::test {

/// Polls until `holds`, and returns false only after a time far beyond any honest wait.
bool eventually(const std::function<bool()>& holds,
                std::chrono::seconds limit = std::chrono::seconds{90});

class temp_folder {
public:
  temp_folder();
  temp_folder(const temp_folder&) = delete;
  temp_folder& operator=(const temp_folder&) = delete;
  ~temp_folder();

  const std::filesystem::path& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ / name; }

private:
  std::filesystem::path path_;
};

/// Sets a variable of this process's environment, and restores it on its destruction.
class scoped_variable {
public:
  scoped_variable(const char* name, const std::string& value);
  scoped_variable(const scoped_variable&) = delete;
  scoped_variable& operator=(const scoped_variable&) = delete;
  ~scoped_variable();

private:
  const char* name_;
  std::optional<std::string> before_;
};

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view content);
std::size_t count_entries(const std::filesystem::path& folder);

/// What each of the process's descriptors names. That is empty for one that has just been closed.
std::map<int, std::string> descriptors_of(int pid);

/// Those not yet reaped included.
std::vector<int> children_of(int pid);

/// The letter that `ps` shows, or 0 if there is no such process.
char process_state(int pid);

/// One of the project's executables, in a build folder or in a bundle.
std::string program_path(const std::string& name);

/// A program in a process group of its own, with its output captured.
class subprocess {
public:
  struct outcome {
    /// Minus the signal, if one ended it.
    int status;
    std::string out;
    std::string err;
  };

  /// `environment` holds further `NAME=value` entries.
  explicit subprocess(std::vector<std::string> arguments,
                      std::vector<std::string> environment = {});
  subprocess(const subprocess&) = delete;
  subprocess& operator=(const subprocess&) = delete;
  ~subprocess();

  int pid() const { return pid_; }
  std::string err_so_far() const { return read_file(output_ / "err"); }
  outcome wait();

private:
  temp_folder output_;
  int pid_ = 0;
};

} // namespace regroup::test
