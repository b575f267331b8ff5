// A task library that is built twice, as two versions. It needs a library that lies beside it.

#include "tests/support/versioned_helper.hpp"

#include <regroup/task.h>

#include <dlfcn.h>

#include <array>
#include <string>

#pragma GCC visibility push(default)

/// GCC makes one variable of all with this name in a process.
inline int version = TASKS_VERSION; // NOLINT(misc-use-internal-linkage)

#pragma GCC visibility pop

namespace {

int say(const regroup_call* call, const std::string& text) {
  call->reply(call, text.data(), text.size());
  return 0;
}

int own_file(const regroup_call* call) {
  Dl_info found{};
  ::dladdr(reinterpret_cast<void*>(&own_file), &found);
  return say(call, found.dli_fname);
}

int open_plugin(const regroup_call* call) {
  void* plugin = ::dlopen("$ORIGIN/plugin.so", RTLD_NOW);
  if (plugin == nullptr)
    return say(call, "missing");
  ::dlclose(plugin);
  return say(call, "found");
}

constexpr auto versioned = std::to_array<regroup_task>({
    {"version",
     [](const regroup_call* call) { return say(call, std::to_string(helper_offset() + version)); }},
    {"count",
     [](const regroup_call* call) {
       ++shared_count;
       return say(call, std::to_string(helper_count()));
     }},
    {"own_file", own_file},
    {"open_plugin", open_plugin},
});

} // namespace

const regroup_library* regroup_tasks() {
  static constexpr regroup_library library{REGROUP_TASK_VERSION, versioned.data(), versioned.size(),
                                           nullptr, nullptr};
  return &library;
}
