#pragma once

#include "kernels/gpu_table.hpp"
#include "runtime/worker/cuda/stream.hpp"
#include "runtime/worker/interpreter.hpp"

#include <vector>

namespace regroup::runtime {

/// Gathers segments that do not depend on each other, and runs them on a stream in one launch, or
/// in one for each table that they fill.
class launcher final : public workbench {
public:
  /// Loads the kernels. That can wait for all others in the context, so it is done before any can
  /// be stuck.
  explicit launcher(stream& queue);

  void run(const kernels::segment& work) override;
  /// It is launched at once.
  void run(const kernels::conversion& work) override;
  void transfer(std::byte* to, const std::byte* from, std::size_t bytes) override;
  std::shared_ptr<std::byte> borrow_staging() override;
  void keep_order() override { launch(); }

  /// Launches what has been gathered.
  void launch();

  /// Launches too, and puts a mark behind the launch.
  stream::mark_id launch_and_mark();

private:
  struct own_kernels;
  struct free_memory {
    void operator()(std::uint32_t* memory) const { driver().cuMemFree(device_pointer(memory)); }
  };

  using staging = pinned_ptr<std::array<std::byte, most_returned_bytes>>;

  void add_row(const kernels::segment& work, std::uint64_t offset, std::uint64_t bytes);
  bool launch_lone_copy();
  void launch_table(kernels::table_head head);

  stream& queue_;
  std::shared_ptr<const own_kernels> kernels_;
  std::unique_ptr<std::uint32_t, free_memory> arrivals_;
  /// Its rows are written as they come, and its operands once it is known where the rows end.
  std::unique_ptr<kernels::table> table_ = std::make_unique<kernels::table>();
  std::vector<std::uint64_t> operands_;
  /// Freeing pinned memory waits for the device, so these are kept. Each is free while it is
  /// unique.
  std::vector<std::shared_ptr<staging::element_type>> stagings_;
  std::uint32_t rows_ = 0;
  std::uint32_t blocks_ = 0;
};

} // namespace regroup::runtime
