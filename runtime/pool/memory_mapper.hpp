#pragma once

#include "runtime/base/side_thread.hpp"
#include "runtime/link/endpoint.hpp"
#include "runtime/pool/process/worker_files.hpp"
#include "runtime/worker/in_service.hpp"

#include <regroup/failure.hpp>

#include <map>
#include <optional>
#include <variant>

namespace regroup::runtime {

/// As a device number, this means the service's ordinary memory.
inline constexpr int no_gpu = -1;

/// An arena as the service reaches it. It is mapped when it is first leased.
struct service_arena {
  service_arena(shared_fd memory, std::uint64_t size)
      : descriptor{std::move(memory)}, bytes{size} {}

  shared_fd descriptor;
  std::uint64_t bytes = 0;
  /// The arena's address in the service, which only the mapper touches.
  std::shared_ptr<std::byte> base{};
  /// The service's own number for the arena's GPU, once the arena has been reached.
  std::atomic<int> device{no_gpu};
};

/// Owns the thread that maps arenas into the service and holds borrowed memory, since the driver
/// and users' callbacks may block. Calls return at once, from any thread, and `then` runs on the
/// mapper's.
class memory_mapper : public std::enable_shared_from_this<memory_mapper> {
public:
  using outcome = std::variant<std::shared_ptr<std::byte>, failure>;
  /// Hears why the work that it has waited for has failed, if it has.
  using waiter = std::function<void(std::optional<failure>)>;

  /// What the mapper needs of CUDA is loaded from `source` on first use.
  explicit memory_mapper(std::shared_ptr<const worker_source> source)
      : source_{std::move(source)} {}

  /// Starts the thread, or says why it cannot. This call comes before all that may block.
  std::optional<failure> start();

  /// The result keeps the arena mapped. `gpu` is a UUID, or empty for host memory.
  void reach(std::shared_ptr<service_arena> arena, std::string gpu, std::uint64_t offset,
             std::function<void(outcome)> then);

  /// Sees whether memory that the service offers is the device's.
  void inspect(int device, byte_view memory, std::function<void(outcome)> then);

  void await_event(int device, std::shared_ptr<void> event, waiter then);

  /// Waits for what is on the stream when the mapper gets there, or with `now` at this call.
  void await_stream(int device, void* stream, bool now, waiter then);

  /// Holds borrowed memory until it is given back, or until no worker is left.
  void keep(std::uint32_t slot, std::shared_ptr<void> memory);
  /// Returns a place in borrowed memory. The result keeps the memory from being released.
  std::shared_ptr<std::byte> borrowed(std::uint32_t slot, std::uint64_t address);
  void give_back(std::uint32_t slot);
  void let_go(std::shared_ptr<void> memory);
  void give_all_back(std::function<void()> then);

  /// Whoever holds this keeps `give_all_back` from taking effect.
  std::shared_ptr<const void> loans() const;

  void finish() { thread_.finish(); }

private:
  using loan_table = std::map<std::uint32_t, std::shared_ptr<void>>;

  const gpu_access& gpus() const;
  std::shared_ptr<std::byte> released_on_thread(std::shared_ptr<std::byte> memory);
  failure failure_from(int device, errc otherwise, const std::exception& error) const;

  std::shared_ptr<const worker_source> source_;
  mutable std::atomic<const gpu_access*> gpus_{nullptr};
  mutable std::mutex mutex_;
  std::shared_ptr<loan_table> loans_ = std::make_shared<loan_table>();
  side_thread thread_{"regroup-mapper"};
};

} // namespace regroup::runtime
