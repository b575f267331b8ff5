#pragma once

#include <regroup/lease.hpp>

#include <atomic>

namespace regroup {

struct leased_buffer::state {
  /// `now` is false where CUDA may not be called.
  using ending = std::function<void(void* stream, bool now, bool touched)>;

  state(any_buffer leased, std::shared_ptr<void> mapped, int where, ending on_end)
      : buffer{std::move(leased)}, memory{std::move(mapped)}, device{where},
        finish{std::move(on_end)} {}
  state(const state&) = delete;
  state& operator=(const state&) = delete;
  ~state() { end(nullptr, false); }

  void end(void* stream, bool now) {
    if (!ended.exchange(true))
      finish(stream, now, touched);
  }

  any_buffer buffer;
  std::shared_ptr<void> memory;
  int device;
  ending finish;
  std::atomic<bool> touched{false};
  std::atomic<bool> ended{false};
};

} // namespace regroup
