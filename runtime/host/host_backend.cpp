#include "runtime/host/host_backend.hpp"

#include "runtime/base/numbers.hpp"
#include "runtime/host/available_memory.hpp"

#include <fmt/core.h>

#include <fcntl.h>

#include <cstring>
#include <deque>
#include <system_error>

namespace regroup::runtime {
namespace {

/// Bytes zeroed or copied between two looks at the link.
constexpr std::uint64_t slice_bytes = 4 * mib;

class host_arena final : public arena {
public:
  host_arena(const unique_fd& file, std::uint64_t bytes) : memory_{file, bytes} {}

  std::byte* base() const override { return memory_.bytes().data(); }

private:
  mapping memory_;
};

class host_backend final : public backend {
public:
  /// A memory file gets pages when they are touched, and the kernel kills a process when there are
  /// none. So the pages are taken now, in steps, looking each time at what other ranks have left.
  unique_fd create(std::uint64_t bytes) override {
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
      throw out_of_memory{error.what()};
    }
  }

  std::unique_ptr<arena> map(const unique_fd& memory, std::uint64_t bytes) override {
    try {
      return std::make_unique<host_arena>(memory, bytes);
    } catch (const std::system_error& error) {
      throw out_of_memory{error.what()};
    }
  }

  void write(std::byte* device, byte_view from) override {
    std::memcpy(device, from.data(), from.size());
  }

  void read(std::span<std::byte> to, const std::byte* device) override {
    std::memcpy(to.data(), device, to.size());
  }

  void run(std::span<const task> tasks) override {
    queue_.insert(queue_.end(), tasks.begin(), tasks.end());
  }

  activity poll(reporter& out) override {
    if (queue_.empty())
      return activity::idle;
    for (auto budget = slice_bytes; budget != 0 && !queue_.empty();) {
      auto& next = queue_.front();
      const auto bytes = std::min(budget, next.step.what.count);
      if (next.step.what.kind == step_kind::zero) {
        std::memset(next.output, 0, bytes);
      } else {
        std::memcpy(next.output, next.input, bytes);
        next.input += bytes;
      }
      next.output += bytes;
      budget -= bytes;
      next.step.what.count -= bytes;
      if (next.step.what.count != 0)
        break;
      if (next.step.last)
        out.send(finished{next.step.ticket});
      queue_.pop_front();
    }
    return activity::busy;
  }

private:
  std::deque<task> queue_;
};

} // namespace

std::unique_ptr<backend> make_host_backend() {
  return std::make_unique<host_backend>();
}

} // namespace regroup::runtime
