// Just enough of a world for check.py to call through ctypes. An exception ends the process.

#include <regroup/dlpack.hpp>
#include <regroup/regroup.hpp>
#include <regroup/testing/harness.hpp>

#include <caf/actor_system.hpp>

using namespace regroup;

namespace {

struct service {
  service(bool gpu, bool threads)
      : world{spawn_world(system,
                          faults.admit({.ranks = 2,
                                        .backend = gpu ? backend_kind::cuda : backend_kind::host,
                                        .devices = gpu ? std::vector{0} : std::vector<int>{},
                                        .share_gpus = true,
                                        .isolation = threads ? isolation_kind::thread
                                                             : isolation_kind::process}))} {}

  testing::harness faults;
  caf::actor_system_config settings;
  caf::actor_system system{settings};
  client world;
  std::array<any_buffer, 2> pair;
};

} // namespace

#pragma GCC visibility push(default)
extern "C" {

void* bridge_start(int gpu, int threads) {
  return new service{gpu != 0, threads != 0};
}

void bridge_stop(void* handle) {
  delete static_cast<service*>(handle);
}

void bridge_allocate(void* handle, const char* type, std::size_t count) {
  auto& own = *static_cast<service*>(handle);
  const auto wanted =
      *std::ranges::find(all_dtypes, type, [](dtype each) { return name_of(each); });
  own.pair = {own.world.call(allocate{0, wanted, count}),
              own.world.call(allocate{1, wanted, count})};
}

DLManagedTensor* bridge_lease(void* handle, rank_id rank, std::int64_t rows, std::int64_t columns) {
  auto& own = *static_cast<service*>(handle);
  return to_dlpack(own.world.call(lease{own.pair.at(static_cast<std::size_t>(rank))}),
                   {rows, columns});
}

/// Returns whether it has taken the tensor.
int bridge_borrow(void* handle, rank_id rank, DLManagedTensor* tensor, void* ready) {
  auto& own = *static_cast<service*>(handle);
  const auto request = from_dlpack(rank, tensor, ready);
  if (request)
    own.pair.at(static_cast<std::size_t>(rank)) = own.world.call(*request);
  return request ? 1 : 0;
}

/// Returns the number of attempts.
unsigned bridge_sum(void* handle, int with_kill) {
  auto& own = *static_cast<service*>(handle);
  if (with_kill != 0)
    own.faults.inject({.rank = 0, .at = testing::point::in_flight});
  return own.world.call(all_reduce{own.pair}).attempts;
}

void bridge_drop(void* handle) {
  static_cast<service*>(handle)->pair = {};
}
}
#pragma GCC visibility pop
