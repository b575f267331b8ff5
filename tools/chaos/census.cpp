#include "tools/chaos/census.hpp"

#include <malloc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <limits>
#include <string>

namespace regroup::chaos {
namespace {

namespace fs = std::filesystem;

/// 0 for a process that has gone meanwhile.
int field_of(const fs::path& process, std::string_view name) {
  std::ifstream status{process / "status"};
  int value = 0;
  for (std::string key; status >> key && key != name;)
    status.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  status >> value;
  return value;
}

void add(const fs::path& process, holdings& to) {
  ++to.processes;
  to.threads += field_of(process, "Threads:");
  to.resident_mib += field_of(process, "RssAnon:") / 1024.0;
  std::error_code gone;
  for (fs::directory_iterator next{process / "fd", gone}; next != end(next); next.increment(gone))
    ++to.descriptors;
}

} // namespace

holdings count_own() {
  holdings own;
  add("/proc/self", own);
  return own;
}

double heap_mib() {
  const auto heap = ::mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd) / (1U << 20U);
}

holdings count_children() {
  holdings all;
  for (const auto& entry : fs::directory_iterator{"/proc"}) {
    if (field_of(entry.path(), "PPid:") == ::getpid())
      add(entry.path(), all);
  }
  return all;
}

} // namespace regroup::chaos
