#include "runtime/worker/host/host_backend.hpp"

#include "kernels/cpu_segments.hpp"
#include "runtime/base/available_memory.hpp"
#include "runtime/base/numbers.hpp"

#include <fmt/core.h>

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <optional>
#include <system_error>

namespace regroup::runtime {
namespace {

using clock = std::chrono::steady_clock;

/// About how many bytes are read and written between two looks at the link.
constexpr std::uint64_t turn_traffic = 8 * mib;

/// Owns an arena's mapping in host memory.
class host_arena final : public arena {
public:
  host_arena(const unique_fd& file, std::uint64_t offset, std::uint64_t bytes,
             std::uint64_t address)
      : lead_{offset % static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE))},
        memory_{file, lead_ + std::max<std::uint64_t>(bytes, 1), offset - lead_, address} {}

  std::byte* base() const override { return memory_.bytes().data() + lead_; }
  void make_read_only() override { memory_.make_read_only(); }

private:
  std::uint64_t lead_;
  mapping memory_;
};

std::unique_ptr<arena> map_on_host(const unique_fd& memory, std::uint64_t offset,
                                   std::uint64_t bytes, std::uint64_t address) try {
  return std::make_unique<host_arena>(memory, offset, bytes, address);
} catch (const std::system_error& error) {
  throw out_of_memory{explain(error)};
}

/// Keeps a rank's memory in shared memory, and runs its segments on the CPU.
class host_backend final : public backend {
public:
  /// A memory file gets pages when they are touched, and the kernel kills a process when there are
  /// none. So the pages are taken now, in steps, looking each time at what other ranks have left.
  unique_fd create(const create_arena& wanted) override {
    const auto bytes = wanted.bytes;
    constexpr std::uint64_t step_bytes = 64 * mib;
    constexpr std::uint64_t headroom = 128 * mib;
    try {
      auto file = create_memory_file("regroup-arena", bytes);
      for (std::uint64_t taken = 0; taken < bytes; taken += step_bytes) {
        if (const auto left = available_memory(); bytes - taken + headroom > left)
          throw out_of_memory{fmt::format("this machine has {} bytes available", left + taken)};
        const auto size = static_cast<off_t>(std::min(step_bytes, bytes - taken));
        while (::fallocate(file.get(), 0, static_cast<off_t>(taken), size) != 0) {
          if (errno != EINTR)
            throw_errno("fallocate");
        }
      }
      return file;
    } catch (const std::system_error& error) {
      if (error.code() == std::errc::file_too_large)
        throw never_fits{explain(error)};
      throw out_of_memory{explain(error)};
    }
  }

  std::unique_ptr<arena> map(const unique_fd& memory, const map_arena& what) override {
    return map_on_host(memory, 0, what.bytes, what.address);
  }

  std::unique_ptr<arena> map_part(const unique_fd& memory, std::uint64_t offset,
                                  std::uint64_t bytes) override {
    return map_on_host(memory, offset, bytes, 0);
  }

  device_memory measure() override {
    const auto bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
    return {static_cast<std::uint64_t>(bytes), available_memory()};
  }

  void write(const work_item& /*head*/, std::byte* device, byte_view from) override {
    std::memcpy(device, from.data(), from.size());
  }

  void read(const work_item& /*head*/, std::span<std::byte> to, const std::byte* device) override {
    std::memcpy(to.data(), device, to.size());
  }

  void run(const segment& head, const kernels::segment& work) override {
    const auto done = queue_.empty() ? std::optional{advance(head, work, 0)} : std::nullopt;
    if (done != work.what.bytes)
      queue_.push_back({{head, work}, done.value_or(0)});
  }

  void abandon(comm_id comm) override {
    if (!queue_.empty() && queue_.front().head.comm == comm)
      spent_ = {};
    std::erase_if(queue_, [&](const waiting& next) { return next.head.comm == comm; });
    reports_.emplace_back(drained{comm});
  }

  activity poll(reporter& out) override {
    if (queue_.empty() && reports_.empty() && traffic_ == 0)
      return activity::idle;
    for (; !queue_.empty(); queue_.pop_front()) {
      auto& next = queue_.front();
      next.done = advance(next.head, next.work(), next.done);
      if (next.done != next.head.what.bytes)
        break;
    }
    for (const auto& what : reports_)
      out.send(what);
    reports_.clear();
    traffic_ = 0;
    return activity::busy;
  }

private:
  struct waiting : kept_segment {
    std::uint64_t done = 0;
  };

  /// Runs what this turn has room for, from byte `done` on, and returns how far that is.
  std::uint64_t advance(const segment& head, const kernels::segment& work, std::uint64_t done) {
    if (done != work.what.bytes && traffic_ < turn_traffic) {
      const auto most = round_up(turn_traffic / work.addresses.size(), 4 * kib);
      const auto bytes = std::min(most, work.what.bytes - done);
      const auto start = head.timed ? clock::now() : time_point{};
      kernels::run_on_cpu(work, done, bytes);
      spent_ += head.timed ? clock::now() - start : duration{};
      done += bytes;
      traffic_ += bytes * work.addresses.size();
    }
    if (done == work.what.bytes && head.last)
      reports_.emplace_back(finished{head.ticket, std::exchange(spent_, {})});
    return done;
  }

  std::deque<waiting> queue_;
  std::vector<report> reports_;
  std::uint64_t traffic_ = 0;
  /// This time has gone into the current ticket, if that is timed.
  duration spent_{};
};

} // namespace

std::unique_ptr<backend> make_host_backend() {
  return std::make_unique<host_backend>();
}

} // namespace regroup::runtime
