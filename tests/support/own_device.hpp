#pragma once

// What a service does by itself on the backend under test: with the driver on GPU 0, or on the CPU.

#include <regroup/host_data.hpp>

#include <atomic>
#include <memory>

namespace regroup::test {

class own_device {
public:
  own_device();
  own_device(const own_device&) = delete;
  own_device& operator=(const own_device&) = delete;
  ~own_device();

  static std::shared_ptr<void> allocate(std::size_t bytes);
  static void write(void* to, const host_data& data);
  static host_data read(const void* from, dtype type, std::size_t count);

  // Only on a GPU.

  static std::size_t free_memory();
  void* stream() const { return stream_; }
  /// Stalls the stream until `open_gate`, or for a minute.
  void close_gate();
  void open_gate() { open_ = true; }
  void enqueue_copy(void* to, const void* from, std::size_t bytes) const;
  std::shared_ptr<void> record_event() const;

private:
  void* stream_ = nullptr;
  std::atomic<bool> open_{true};
};

} // namespace regroup::test
