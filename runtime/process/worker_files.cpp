#include "runtime/process/worker_files.hpp"

#include "runtime/link/layout.hpp"

#include <dlfcn.h>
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

const in_service& load_in_service(const std::string& executable) {
  const auto path = fs::absolute(executable + ".so");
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
