#include "tools/code/image.hpp"

#ifdef REGROUP_WITH_CUDA
extern "C" unsigned long long regroup_command_image[]; // NOLINT(modernize-avoid-c-arrays)
#endif

std::string_view regroup::code::image() {
#ifdef REGROUP_WITH_CUDA
  // The second word of its header has the size of what follows that.
  return {reinterpret_cast<const char*>(regroup_command_image), 16 + regroup_command_image[1]};
#else
  return {};
#endif
}
