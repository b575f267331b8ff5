#pragma once

// Faults that a test aims at a point in a worker's life. The test's worker finds them as files in
// the folder that $REGROUP_TEST_FAULTS names, and counts each one down before it strikes.

#include <regroup/ids.hpp>

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

namespace regroup::test {

enum class point : std::uint8_t {
  start,
  connect,
  before_collective,
  /// Once the output has begun to change, or else when the collective is done on this rank.
  in_collective,
  /// Done on this rank, and not yet reported.
  after_collective,
  /// Past the commit point, with the buffer untouched.
  before_apply,
  /// With half of the buffer overwritten.
  in_apply,
  in_upload,
  in_download,
};

enum class fault : std::uint8_t {
  kill,
  stop,
  /// The comm thread never returns, though the process looks healthy.
  hang,
  /// A real one: in a kernel on the cuda backend, and a segmentation fault on the host.
  illegal_address,
  /// The engine reports an error instead of connecting or running.
  comm_error,
  ring_garbage,
};

class fault_file {
public:
  fault_file(const std::filesystem::path& folder, rank_id rank, point where)
      : path_{folder / (std::to_string(rank) + '.' + std::to_string(static_cast<int>(where)))} {}

  void arm(fault what, int times) const {
    const auto draft = path_.string() + ".new";
    std::ofstream{draft} << static_cast<int>(what) << ' ' << times;
    std::filesystem::rename(draft, path_);
  }

  /// How often the fault has yet to strike.
  int remaining() const { return read().second; }

  std::optional<fault> take() const {
    const auto [what, times] = read();
    if (times == 0)
      return std::nullopt;
    arm(what, times - 1);
    return what;
  }

private:
  std::pair<fault, int> read() const {
    int what = 0;
    int times = 0;
    std::ifstream{path_} >> what >> times;
    return {static_cast<fault>(what), times};
  }

  std::filesystem::path path_;
};

} // namespace regroup::test
