#include "runtime/worker/loaded_copy.hpp"

#include "runtime/base/os.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>

namespace regroup::runtime {
namespace {

/// The loader holds a copy once in a process, with the origin of whoever was first to load it.
struct known_origins {
  std::mutex mutex;
  std::map<void*, std::weak_ptr<const unique_fd>> by_handle;
  std::set<std::shared_ptr<const unique_fd>> lasting;
};

known_origins& origins() {
  static auto& all = *new known_origins; // workers that are threads may outlive main
  return all;
}

int open_folder(const std::filesystem::path& path) {
  return ::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
}

} // namespace

/// The loader takes `$ORIGIN` from the path that it was given. So that path leads through a
/// descriptor, which stands for the folder of descriptors at first, and then for the file's folder.
loaded_copy::loaded_copy(const std::string& path, const unique_fd& copy, isolation_kind isolation)
    : isolation_{isolation} {
  const auto folder =
      unique_fd::try_open([&] { return open_folder(std::filesystem::path{path}.parent_path()); });
  if (!folder && (errno == EMFILE || errno == ENFILE))
    throw_errno("open"); // otherwise an upgrade has removed it, and the copy does without
  const auto origin = std::make_shared<const unique_fd>(
      unique_fd::open("open", [] { return open_folder("/proc/self/fd"); }));
  const auto alias = fresh_path_to(*origin) + '/' + std::to_string(copy.get());
  auto& known = origins();
  const std::scoped_lock lock{known.mutex};
  handle_ = ::dlopen(alias.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) {
    const std::string_view said = ::dlerror(); // NOLINT(concurrency-mt-unsafe): it is per thread
    throw std::runtime_error{
        std::string{said.substr(said.starts_with(alias) ? alias.size() + 2 : 0)}};
  }
  link_map* loaded = nullptr;
  ::dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  address_in_it_ = loaded->l_ld;
  if (loaded->l_name == alias) {
    // Debuggers, and a library that looks for files beside itself, go by the loader's name for it.
    // The loader frees the new name, and the old one stays for any thread that is reading it.
    loaded->l_name = ::strdup(path.c_str());
    if (folder)
      ::dup3(folder.get(), origin->get(), O_CLOEXEC);
    known.by_handle[handle_] = origin;
  }
  origin_ = known.by_handle[handle_].lock();
}

loaded_copy::~loaded_copy() {
  auto& known = origins();
  const std::scoped_lock lock{known.mutex};
  ::dlclose(handle_);
  // The loader never lets go of some libraries, and a later handle may want the same one. A
  // service is spared that descriptor, since it may run any number of worlds.
  if (Dl_info still{};
      isolation_ == isolation_kind::process && ::dladdr(address_in_it_, &still) != 0)
    known.lasting.insert(origin_);
  origin_.reset();
  if (known.by_handle[handle_].expired())
    known.by_handle.erase(handle_);
}

void* loaded_copy::find(const char* symbol) const {
  return ::dlsym(handle_, symbol);
}

} // namespace regroup::runtime
