#include "runtime/worker/actors/actor_device.hpp"

#include <sys/mman.h>

#include <cstring>

namespace regroup::runtime {
namespace {

/// A private mapping of the buffer's file is a copy that costs only the pages that are written.
class host_view final : public actor_view {
public:
  host_view(std::shared_ptr<const unique_fd> file, std::uint64_t bytes, bool throwaway)
      : file_{std::move(file)}, memory_{*file_, bytes} {
    if (throwaway)
      map_again(MAP_PRIVATE | MAP_NORESERVE);
  }

  std::byte* base() const override { return memory_.bytes().data(); }

  void settle(bool read_only) override {
    map_again(MAP_SHARED);
    if (read_only)
      memory_.make_read_only();
  }

private:
  void map_again(int sharing) const {
    const fork_barrier barrier;
    const auto bytes = memory_.bytes().size();
    if (::mmap(base(), bytes, PROT_READ | PROT_WRITE, MAP_FIXED | sharing, file_->get(), 0) ==
        MAP_FAILED)
      throw_errno("mmap");
    ::madvise(base(), bytes, MADV_DONTFORK);
  }

  std::shared_ptr<const unique_fd> file_;
  mapping memory_;
};

class host_actor_device final : public actor_device {
public:
  std::unique_ptr<actor_view> map(std::shared_ptr<const unique_fd> memory, std::uint64_t bytes,
                                  bool throwaway, bool /*is_sealed*/) override {
    return std::make_unique<host_view>(std::move(memory), bytes, throwaway);
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void zero(std::byte* memory, std::size_t bytes) override { std::memset(memory, 0, bytes); }
  void synchronize() override {}
  void check_health() override {}
};

} // namespace

std::unique_ptr<actor_device> make_host_actor_device() {
  return std::make_unique<host_actor_device>();
}

} // namespace regroup::runtime
