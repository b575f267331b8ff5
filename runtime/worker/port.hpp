#pragma once

#include "runtime/link/endpoint.hpp"

#include <optional>
#include <stdexcept>

namespace regroup::runtime {

/// Owns a worker's end of its link.
class port {
public:
  /// Throws if no service is at the other end. The socket stays the caller's, who can then say why
  /// before the service sees it close.
  explicit port(const unique_fd& socket);

  bool on_thread() const { return setup_.isolation == isolation_kind::thread; }
  const worker_setup& setup() const { return setup_; }
  void set_device(int ordinal) { setup_.device = ordinal; }
  link_memory& shared() { return *reinterpret_cast<link_memory*>(memory_.bytes().data()); }
  endpoint& end() { return end_; }

  /// Any thread of the worker rings this to wake the comm thread.
  const doorbell& bell() const { return bell_; }

  void announce_ready();
  void wake_service() const { service_bell_.ring(); }

  /// Returns the next descriptor that the service sent before it started this process.
  unique_fd take_descriptor() const;

  /// How long an idle thread of this worker polls before it sleeps: a few times what it costs to be
  /// woken.
  duration idle_spin() const;

  /// Sleeps until the doorbell rings or `limit` has passed. Throws if the service has hung up.
  void sleep(std::optional<duration> limit);

  /// Throws if this is a thread that has been told to end.
  void heed_dismissal() {
    if (shared().dismissed.load(std::memory_order_relaxed) != 0) [[unlikely]]
      throw std::runtime_error{"it was dismissed"};
  }

  /// Tells the service that this worker is ending.
  void hang_up() const;

private:
  const unique_fd& socket_;
  mapping memory_;
  doorbell bell_;
  doorbell service_bell_;
  worker_setup setup_;
  endpoint end_;
};

} // namespace regroup::runtime
