#pragma once

#include "runtime/worker/actors/python_host.hpp"
#include "runtime/worker/backend.hpp"
#include "runtime/worker/port.hpp"

#include <condition_variable>
#include <functional>
#include <future>
#include <map>
#include <mutex>

namespace regroup::runtime {

/// Owns what passes between the comm thread and the Python thread for actors: their buffers, the
/// wish for another, and the worker's process group.
class actor_loader {
public:
  struct given_buffer {
    actor_buffer what;
    /// The descriptor is null if it has not arrived.
    shared_fd memory;
  };

  actor_loader(port& link, python_host& python) : port_{link}, python_{python} {}

  // The comm thread calls these.
  void take(const actor_buffer& what, std::string_view name, unique_fd memory);
  void take(const actor_buffer_refused& what, std::string_view cause);
  void take(const join_group& what, unique_fd file);
  void poll(reporter& out);
  /// Gives the Python thread its work for good.
  void employ(std::function<void()> work) { work_.set_value(std::move(work)); }

  // The Python thread calls these.
  void work() { work_.get_future().get()(); }
  port& link() const { return port_; }
  python_host& python() const { return python_; }
  std::pair<std::uint64_t, shared_fd> group();
  std::optional<given_buffer> find(module_id actor, const std::string& name);
  /// Waits until the actor has a buffer of that name, or the world has refused it.
  std::optional<failure> ask_for(const actor_buffer& what, const std::string& name);
  void forget(module_id actor);

private:
  port& port_;
  python_host& python_;
  std::promise<std::function<void()>> work_;
  std::atomic<bool> has_wish_{false};

  std::mutex mutex_;
  std::condition_variable answered_;
  std::map<module_id, std::map<std::string, given_buffer>> buffers_;
  actor_buffer wish_;
  std::string wished_name_;
  std::optional<failure> refusal_;
  std::pair<std::uint64_t, shared_fd> group_;
};

} // namespace regroup::runtime
