#include "runtime/base/limits.hpp"

#include "runtime/base/os.hpp"

#include <sys/resource.h>

#include <array>
#include <filesystem>
#include <mutex>
#include <system_error>
#include <thread>

namespace regroup::runtime {
namespace {

const char* limit_behind(const std::exception& error) {
  const auto* refusal = dynamic_cast<const std::system_error*>(&error);
  switch (refusal != nullptr ? refusal->code().value() : 0) {
  case EAGAIN: return "the limit on processes and threads: ulimit -u, or the cgroup's pids.max";
  case EFBIG: return "the limit on a file's size, which covers shared memory: ulimit -f";
  case EMFILE:
  case ETOOMANYREFS: return "the limit on descriptors: ulimit -n";
  case ENFILE: return "the limit on the machine's open files: fs.file-max";
  case ENOMEM: return "the limit on memory or address space: ulimit -v, or vm.max_map_count";
  default: return nullptr;
  }
}

} // namespace

bool is_limit(const std::exception& error) {
  return limit_behind(error) != nullptr || dynamic_cast<const out_of_memory*>(&error) != nullptr ||
         dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
}

std::string explain(const std::exception& error) {
  const char* limit = limit_behind(error);
  return error.what() + (limit != nullptr ? std::string{" (raise "} + limit + ")" : "");
}

void require_file_size(std::uint64_t bytes) {
  if (rlimit size{}; ::getrlimit(RLIMIT_FSIZE, &size) == 0 && bytes > size.rlim_cur)
    throw std::system_error{EFBIG, std::generic_category(), std::to_string(bytes) + " bytes"};
}

void require_headroom() {
  [[maybe_unused]] const std::array<doorbell, 16> descriptors;
  std::mutex until_all_run;
  std::array<std::jthread, 4> threads;
  const std::scoped_lock lock{until_all_run};
  for (auto& each : threads)
    each = std::jthread{[&] { const std::scoped_lock wait{until_all_run}; }};
}

descriptor_use descriptors_in_use() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  std::error_code none_left;
  const std::filesystem::directory_iterator all{"/proc/self/fd", none_left};
  return {none_left == std::errc::too_many_files_open
              ? files.rlim_cur
              : static_cast<std::uint64_t>(std::distance(all, {})),
          files.rlim_cur, files.rlim_max};
}

} // namespace regroup::runtime
