#include "tools/code/own_code.hpp"

#include "tools/code/companion.hpp"
#include "tools/code/image.hpp"

namespace regroup::code {

std::string task_library_for(bool nodes) {
  constexpr auto name = "regroup-tasks.so";
  return nodes ? name : companion(name);
}

own_code::own_code(const basic_client& world, std::string library) {
  if (library.empty())
    library = task_library_for(!world.call(status{}).nodes.empty());
  tasks_ = world.call(load_library{library});
  has_kernels_ = world.call(status{}).placement.backend == backend_kind::cuda;
  if (has_kernels_)
    kernels_ = world.call(load_module{std::string{image()}});
}

task own_code::mix_task(const any_buffer& from, const any_buffer& to, argument key) const {
  return {tasks_["mix"], to.rank(), {reads(from), writes(to), std::move(key)}};
}

launch own_code::mix_kernel(const any_buffer& from, const any_buffer& to, argument key) const {
  return {kernels_["mix"],
          to.rank(),
          blocks_for(to.count()),
          block_threads,
          {reads(from), writes(to), std::uint64_t{to.count()}, std::move(key)}};
}

sequence::step own_code::mix(const any_buffer& from, const any_buffer& to,
                             std::uint32_t key) const {
  if (has_kernels_ && key % 2 == 0)
    return mix_kernel(from, to, key);
  return mix_task(from, to, key);
}

} // namespace regroup::code
