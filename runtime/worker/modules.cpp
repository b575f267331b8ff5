#include "runtime/worker/modules.hpp"

#include "runtime/cuda/cuda.hpp"
#include "runtime/worker/task_library.hpp"

#include <fmt/core.h>

namespace regroup::runtime {
namespace {

/// Workers that share the file take turns, so that one image is stored.
void compile_once(const unique_fd& memory) {
  const module_file file{memory};
  if (!file.image().empty())
    return;
  const file_lock turn{memory};
  if (!file.image().empty())
    return;
  const auto image = compile_for_gpu(file.text());
  if (image.size() > largest_module)
    throw step_error{errc::load_failed,
                     fmt::format("the source compiles to over {} bytes", largest_module)};
  file.store_image(bytes_of(image));
}

} // namespace

void modules::offer(module_id id, unique_fd file) {
  const std::scoped_lock lock{mutex_};
  offered_[id].file = std::move(file);
}

void modules::compile(module_id id) {
  require_gpu();
  auto& known = find(id);
  const std::scoped_lock lock{known.mutex};
  compile_once(known.file);
}

loaded_module& modules::get(module_id id) {
  auto& known = find(id);
  const std::scoped_lock lock{known.mutex};
  if (known.loaded)
    return *known.loaded;
  if (const module_file file{known.file}; file.kind() == module_kind::library) {
    known.loaded = open_task_library(std::string{file.text()}, file.stamp(), setup_);
  } else if (file.kind() == module_kind::refused) {
    throw step_error{errc::load_failed, std::string{file.text()}};
  } else {
    require_gpu();
    compile_once(known.file); // the worker that was asked to may be on another machine
    known.loaded = load_on_gpu(file.image(), setup_.device);
  }
  return *known.loaded;
}

void modules::unload(module_id id) {
  std::unique_lock lock{mutex_};
  const auto gone = offered_.extract(id);
  lock.unlock(); // a library's tear-down may take long
}

modules::offered& modules::find(module_id id) {
  const std::scoped_lock lock{mutex_};
  auto& known = offered_.at(id);
  if (!known.file)
    throw step_error{errc::load_failed, "the worker may open no more descriptors"};
  return known;
}

void modules::require_gpu() const {
  if (setup_.backend != backend_kind::cuda)
    throw step_error{errc::unsupported, "kernels need the cuda backend: on this one, use tasks"};
}

} // namespace regroup::runtime
