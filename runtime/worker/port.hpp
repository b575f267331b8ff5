#pragma once

#include "runtime/link/endpoint.hpp"

#include <exception>
#include <optional>

namespace regroup::runtime {

/// A worker's end of its link.
class port {
public:
  /// Takes over the socket that the service left open, and ties this process's life to the
  /// service's. Throws if no service of this version started it.
  port();

  const worker_setup& setup() const { return setup_; }
  link_memory& shared() { return *reinterpret_cast<link_memory*>(memory_.bytes().data()); }
  endpoint& end() { return end_; }

  /// Any thread of the worker rings this to wake the comm thread.
  const doorbell& bell() const { return bell_; }

  void announce_ready();
  void wake_service() const { service_bell_.ring(); }

  /// The next of those that the service sent before it started this process.
  unique_fd take_descriptor() const;

  /// Sleeps until the doorbell rings or `limit` has passed. Exits if the service has hung up.
  void sleep(std::optional<duration> limit);

  /// Leaves the cause for the service and exits. No destructor runs: after a fault they can hang.
  [[noreturn]] void die(std::string_view cause);

private:
  unique_fd socket_;
  mapping memory_;
  doorbell bell_;
  doorbell service_bell_;
  worker_setup setup_;
  endpoint end_;
};

} // namespace regroup::runtime
