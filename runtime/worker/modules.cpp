#include "runtime/worker/modules.hpp"

#include "runtime/worker/actors/actor_loader.hpp"
#include "runtime/worker/actors/python_actor.hpp"
#include "runtime/worker/cuda/cuda.hpp"
#include "runtime/worker/stored_sequence.hpp"
#include "runtime/worker/task_library.hpp"

#include <fmt/core.h>

namespace regroup::runtime {
namespace {

/// Workers that share the file take turns, so that one image is stored.
void compile_once(const unique_fd& memory) {
  if (!module_file{memory}.image().empty())
    return;
  const file_lock turn{memory};
  const module_file file{memory};
  if (!file.image().empty())
    return;
  const auto image = compile_for_gpu(file.text());
  if (image.size() > largest_module)
    throw instruction_error{errc::load_failed,
                            fmt::format("the source compiles to over {} bytes", largest_module)};
  module_file::store_image(memory, bytes_of(image));
}

instruction_error refusal_for(const std::system_error& error) {
  return {is_limit(error) ? errc::out_of_memory : errc::load_failed, explain(error)};
}

} // namespace

void modules::offer(const offer_module& what, std::string_view text, unique_fd file) {
  const std::scoped_lock lock{mutex_};
  auto& known = offered_[what.module];
  known.what = what;
  known.text = text;
  known.file = std::move(file);
}

void modules::compile(module_id id) try {
  require_gpu();
  auto& known = find(id);
  const std::scoped_lock lock{known.mutex};
  compile_once(known.file);
} catch (const std::system_error& error) {
  throw refusal_for(error);
}

loaded_module& modules::get(module_id id, std::uint64_t first_load) {
  auto& known = find(id);
  const std::scoped_lock lock{known.mutex};
  if (!known.loaded)
    known.loaded = load(known, first_load);
  return *known.loaded;
}

std::unique_ptr<loaded_module> modules::load(const offered& known, std::uint64_t first_load) const
    try {
  if (known.what.kind == module_kind::actor && actors_ != nullptr)
    return open_python_actor(*actors_, known.what, module_file{known.file}.text(), first_load);
  if (known.what.kind == module_kind::library)
    return open_task_library(library_text{known.text}, known.what, known.file, setup_);
  require_gpu();
  compile_once(known.file); // the worker that was asked to may be on another machine
  return load_on_gpu(module_file{known.file}.image(), setup_.device);
} catch (const std::system_error& error) {
  throw refusal_for(error);
}

void modules::run(loaded_module& code, const bound_item& call, surroundings& around) {
  if (call.code.code != opcode::task || call.code.number < 0) {
    code.run(call, around);
    return;
  }
  running_.number = call.code.number;
  running_.attempt = call.item.ticket.attempt;
  const std::unique_ptr<step_in_hand, void (*)(step_in_hand*)> until_it_returns{
      &running_, [](step_in_hand* over) { over->attempt = 0; }};
  code.run(call, around);
}

std::shared_ptr<stored_sequence> modules::sequence(module_id id, arena_table& arenas) try {
  auto& known = find(id);
  if (!known.sequence)
    known.sequence = std::make_shared<stored_sequence>(bytes_of(module_file{known.file}.text()),
                                                       setup_.rank, arenas);
  return known.sequence;
} catch (const std::exception&) {
  return nullptr; // A spare may be offered one whose buffers have just been freed.
}

void modules::unload(module_id id) {
  std::unique_lock lock{mutex_};
  auto gone = offered_.extract(id);
  lock.unlock(); // a library's tear-down may take long
  if (actors_ != nullptr)
    actors_->forget(id);
  gone = {};
  ++unloaded_;
}

modules::offered& modules::find(module_id id) {
  const std::scoped_lock lock{mutex_};
  if (!offered_.contains(id)) // A spare may be offered a sequence whose code has just gone.
    throw instruction_error{errc::load_failed, "its module has been unloaded"};
  auto& known = offered_.at(id);
  if (known.what.kind == module_kind::refused)
    throw instruction_error{errc::load_failed, known.text};
  if (!known.file)
    throw instruction_error{errc::out_of_memory, "the worker may open no more descriptors"};
  return known;
}

void modules::require_gpu() const {
  if (setup_.backend != backend_kind::cuda)
    throw instruction_error{errc::unsupported,
                            "kernels need the cuda backend: on this one, use tasks"};
}

} // namespace regroup::runtime
