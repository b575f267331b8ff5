#pragma once

#include "runtime/base/limits.hpp"
#include "runtime/base/os.hpp"
#include "runtime/link/instruction.hpp"

#include <regroup/task.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

namespace regroup::runtime {

/// Takes a worker's reports. Only the comm thread may call it.
class reporter {
public:
  virtual ~reporter() = default;
  virtual void send(const report& what, byte_view tail) = 0;

  void send(const report& what) { send(what, {}); }
};

/// Gives `filter` each report on its way, and passes on those for which it returns true.
class filtering_reporter final : public reporter {
public:
  filtering_reporter(reporter& next, std::function<bool(const report&)> filter)
      : next_{next}, filter_{std::move(filter)} {}

  void send(const report& what, byte_view tail) override {
    if (filter_(what))
      next_.send(what, tail);
  }

private:
  reporter& next_;
  std::function<bool(const report&)> filter_;
};

/// What a part of a worker needs from the comm thread, from least to most.
enum class activity : std::uint8_t {
  /// The part needs nothing, or will ring the doorbell.
  idle,
  /// The part waits for something that only polling shows.
  polling,
  /// The part has just made progress.
  busy,
};

class stored_sequence;

/// A work item whose places have become this process's addresses.
struct bound_item {
  runtime::work_item item;
  std::byte* input = nullptr;
  std::byte* output = nullptr;
  /// The factor's address, or null if the item holds the factor's value.
  std::byte* factor = nullptr;
  /// The tail of an all_to_all_v.
  std::vector<std::uint64_t> counts{};
  /// The tail of an instruction. A scalar that is given as bits has no address, and those as its
  /// count. A kernel's argument bytes hold its addresses.
  instruction code{};
  std::vector<regroup_buffer> operands{};
  std::vector<std::byte> arguments{};
  /// The sequence that the instruction names, unless the worker has failed to read that.
  std::shared_ptr<stored_sequence> stored{};
};

/// A segment that outlives the call that it was given in.
struct kept_segment {
  kept_segment(const segment& from, const kernels::segment& given)
      : head{from}, addresses{given.addresses.begin(), given.addresses.end()},
        factors{given.factors.begin(), given.factors.end()} {}

  kernels::segment work() const { return {head.what, addresses, factors}; }

  segment head;
  std::vector<std::byte*> addresses;
  std::vector<kernels::factor> factors;
};

/// Owns the mapping of an arena into this worker.
class arena {
public:
  virtual ~arena() = default;
  virtual std::byte* base() const = 0;
  virtual void make_read_only() = 0;
};

struct device_memory {
  std::uint64_t total = 0;
  std::uint64_t free = 0;
};

/// Owns memory, and runs the work that waits for no other worker. An exception ends the worker.
class backend {
public:
  virtual ~backend() = default;

  /// Creates new memory, which lasts for as long as any process holds its descriptor.
  virtual unique_fd create(const create_arena& wanted) = 0;
  virtual std::unique_ptr<arena> map(const unique_fd& memory, const map_arena& what) = 0;

  /// Maps only these bytes of device memory, and the result's base is the first of them.
  virtual std::unique_ptr<arena> map_part(const unique_fd& /*memory*/, std::uint64_t /*offset*/,
                                          std::uint64_t /*bytes*/) {
    throw out_of_memory{"the device has no room for the mapping"};
  }

  virtual device_memory measure() = 0;

  /// These two calls move bytes between the link's memory and the device's. They return when the
  /// bytes have arrived. The count in `head` is what is left of the transfer.
  virtual void write(const work_item& head, std::byte* device, byte_view from) = 0;
  virtual void read(const work_item& head, std::span<std::byte> to, const std::byte* device) = 0;

  /// Takes a segment, whose places `work` has as addresses. All that are open are independent, so
  /// those taken between two polls can run as one.
  virtual void run(const segment& head, const kernels::segment& work) = 0;

  /// Leads to `drained`, once no segment that was sent on `comm` can write any more.
  virtual void abandon(comm_id comm) = 0;

  /// Starts what it has taken, and reports the tickets that have finished.
  virtual activity poll(reporter& out) = 0;

  /// The CUDA stream that its kernels run on, if there is one.
  virtual void* stream() { return nullptr; }
};

} // namespace regroup::runtime
