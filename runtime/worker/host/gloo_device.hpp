#pragma once

#include "runtime/base/network.hpp"
#include "runtime/link/gloo_needs.hpp"

#include <gloo/transport/tcp/device.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>

namespace regroup::runtime {

/// Gloo's event loop and its thread, which all of a worker's communicators share.
class gloo_device {
public:
  /// The first call that succeeds starts it. Any thread may call it.
  gloo::transport::tcp::Device& get() {
    const std::scoped_lock lock{mutex_};
    if (!device_) {
      gloo::transport::tcp::attr where;
      where.hostname = "127.0.0.1"; // no peer calls the sockets that Gloo itself opens
      check_room(where.hostname);
      device_ = gloo::transport::tcp::CreateDevice(where);
    }
    return dynamic_cast<gloo::transport::tcp::Device&>(*device_);
  }

private:
  /// Tries what Gloo is about to take. Gloo itself would blame the address for a lack of
  /// descriptors or ports, and leak a descriptor if it got no thread.
  static void check_room(const std::string& host) {
    const auto port = listen_at({host});
    const std::array<doorbell, gloo_device_descriptors - 1> descriptors;
    pid_t trial = 0;
    try {
      std::thread{[&] { trial = ::gettid(); }}.join();
    } catch (const std::system_error& error) {
      throw std::system_error{error.code(), "no thread can be made"};
    }
    // A thread still counts against the limit for a moment after it has been joined.
    while (::tgkill(::getpid(), trial, 0) == 0)
      std::this_thread::yield();
  }

  std::mutex mutex_;
  std::shared_ptr<gloo::transport::Device> device_;
};

} // namespace regroup::runtime
