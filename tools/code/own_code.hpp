#pragma once

#include <regroup/basic_client.hpp>

namespace regroup::code {

/// Returns the path of the command's task library. A node has it in a folder of its own.
std::string task_library_for(bool nodes);

/// The command's kernels and tasks, loaded into a world.
class own_code {
public:
  own_code() = default;

  /// The task library is the command's companion, unless `library` says where. Throws
  /// `request_failed`.
  explicit own_code(const basic_client& world, std::string library = {});

  bool has_kernels() const { return has_kernels_; }
  const gpu_module& kernels() const { return kernels_; }
  const task_library& tasks() const { return tasks_; }

  /// Both give `to` the `mixed` of each element of `from`, which may be the same buffer. The
  /// kernel's grid and third argument come from `to.count()`, which a variable slice does not know.
  task mix_task(const any_buffer& from, const any_buffer& to, argument key) const;
  launch mix_kernel(const any_buffer& from, const any_buffer& to, argument key) const;

  /// Either of them, by the key.
  sequence::step mix(const any_buffer& from, const any_buffer& to, std::uint32_t key) const;

private:
  bool has_kernels_ = false;
  gpu_module kernels_;
  task_library tasks_;
};

} // namespace regroup::code
