#include "runtime/pool/process/process_stat.hpp"

#include <fmt/core.h>

#include <sys/wait.h>

#include <fstream>
#include <sstream>

namespace regroup::runtime {

std::optional<process_stat> stat_of(int pid) {
  constexpr int threads_field = 20;
  constexpr int status_field = 52;
  std::string line;
  occupy_standard_descriptors();
  std::getline(std::ifstream{fmt::format("/proc/{}/stat", pid)}, line);
  std::istringstream fields{line.substr(line.rfind(')') + 1)};
  fields.imbue(std::locale::classic());
  process_stat found;
  if (!(fields >> found.state))
    return std::nullopt;
  std::string skipped;
  for (int field = 4; field < status_field; ++field)
    field == threads_field ? fields >> found.threads : fields >> skipped;
  if (int status = 0; fields >> status && status != 0)
    found.exit = from_wait_status(status);
  return found;
}

exit_status from_wait_status(int status) {
  return WIFSIGNALED(status) ? exit_status{true, WTERMSIG(status)}
                             : exit_status{false, WEXITSTATUS(status)};
}

} // namespace regroup::runtime
