#include "runtime/pool/process/worker_files.hpp"

#include "runtime/base/limits.hpp"
#include "runtime/link/layout.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

namespace regroup::runtime {
namespace {

namespace fs = std::filesystem;

/// Settled as the library is loaded, since its path may be relative to a folder that the service
/// will leave.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization, cert-err58-cpp): only without any memory
const fs::path library_folder = [] {
  Dl_info found{};
  std::error_code ignored;
  const bool known = ::dladdr(&library_folder, &found) != 0;
  return fs::canonical(known ? found.dli_fname : "/proc/self/exe", ignored).parent_path();
}();

unique_fd hold(const std::string& path) {
  auto file = unique_fd::try_open([&] { return ::open(path.c_str(), O_PATH | O_CLOEXEC); });
  if (const std::system_error error{errno, std::generic_category(), path}; !file && is_limit(error))
    throw std::system_error{error};
  return file;
}

/// A file is opened by its name for as long as that leads to it, since a script or a library finds
/// its neighbours by that name.
bool is_displaced(const unique_fd& held, const std::string& path) {
  struct stat then{};
  struct stat now{};
  return held && ::fstat(held.get(), &then) == 0 &&
         (::stat(path.c_str(), &now) != 0 || now.st_dev != then.st_dev ||
          now.st_ino != then.st_ino);
}

std::string from_root(const std::string& path) {
  std::error_code no_folder;
  const auto whole = fs::absolute(path, no_folder);
  return no_folder ? path : whole.string();
}

} // namespace

std::string worker_executable(const config& settings) {
  if (!settings.worker_path.empty())
    return settings.worker_path;
  if (const char* path = ::secure_getenv("REGROUP_WORKER"); path != nullptr && *path != '\0')
    return path;
  const auto installed = library_folder / "regroup/regroup-worker";
  const auto built = library_folder.parent_path() / "tools/regroup-worker";
  const auto runs = [](const fs::path& file) { return ::access(file.c_str(), X_OK) == 0; };
  return !runs(installed) && runs(built) ? built : installed;
}

worker_source::worker_source(const std::string& executable)
    : executable_{from_root(executable)}, program_{hold(executable_)},
      library_{hold(executable_ + ".so")}, folder_{hold(".")} {}

launch_plan worker_source::plan(std::string argument, std::vector<std::string> defaults,
                                const std::vector<std::string>& overrides) const {
  for (const auto* entries : {&environment_, &overrides})
    defaults.insert(defaults.end(), entries->begin(), entries->end());
  // The service may have given up its right to be there.
  const bool enters = folder_ && ::faccessat(folder_.get(), ".", X_OK, AT_EACCESS) == 0;
  return {executable_,
          {std::move(argument)},
          std::move(defaults),
          is_displaced(program_, executable_) ? &program_ : nullptr,
          enters ? &folder_ : nullptr};
}

const in_service& worker_source::load_in_service() const {
  const auto name = executable_ + ".so";
  const auto path = is_displaced(library_, name) ? fresh_path_to(library_) : name;
  occupy_standard_descriptors(); // the driver and the engines open their own
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* entry = library != nullptr ? ::dlsym(library, "regroup_in_service") : nullptr;
  if (entry == nullptr) // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc's is per thread
    throw std::runtime_error{::dlerror()};
  const auto& code = *reinterpret_cast<decltype(&regroup_in_service)>(entry)();
  if (code.link_version != link_version || std::string_view{code.release} != REGROUP_VERSION)
    throw wrong_version{
        version_mismatch(REGROUP_VERSION, link_version, code.release, code.link_version)};
  return code;
}

} // namespace regroup::runtime
