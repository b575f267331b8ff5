#include "tests/support/own_device.hpp"

#include "tests/support/test_world.hpp"

#include <dlfcn.h>

#include <cstring>

namespace regroup::test {
namespace {

template <class... Arguments>
int try_driver(const char* name, Arguments... arguments) {
  static void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
  return reinterpret_cast<int (*)(Arguments...)>(::dlsym(library, name))(arguments...);
}

void driver(const char* name, auto... arguments) {
  if (const int result = try_driver(name, arguments...); result != 0)
    throw std::runtime_error{std::string{name} + " returned " + std::to_string(result)};
}

void copy_now(void* to, const void* from, std::size_t bytes) {
  if (!on_gpu()) {
    std::memcpy(to, from, bytes);
    return;
  }
  driver("cuMemcpy", to, from, bytes);
  driver("cuStreamSynchronize", nullptr);
}

} // namespace

own_device::own_device() {
  if (!on_gpu())
    return;
  constexpr unsigned non_blocking = 1;
  void* context = nullptr;
  driver("cuInit", 0U);
  driver("cuDevicePrimaryCtxRetain", &context, 0);
  driver("cuCtxSetCurrent", context);
  driver("cuStreamCreate", &stream_, non_blocking);
}

own_device::~own_device() {
  open_gate();
  if (stream_ == nullptr)
    return;
  try_driver("cuStreamSynchronize", stream_);
  try_driver("cuStreamDestroy_v2", stream_);
}

std::shared_ptr<void> own_device::allocate(std::size_t bytes) {
  if (!on_gpu())
    return {::operator new(bytes), [](void* memory) { ::operator delete(memory); }};
  void* memory = nullptr;
  driver("cuMemAlloc_v2", &memory, bytes);
  return {memory, [](void* unused) { try_driver("cuMemFree_v2", unused); }};
}

void own_device::write(void* to, const host_data& data) {
  copy_now(to, data.bytes().data(), data.bytes().size());
}

host_data own_device::read(const void* from, dtype type, std::size_t count) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(count * size_of(type));
  copy_now(bytes->data(), from, bytes->size());
  return {type, *bytes, bytes};
}

std::size_t own_device::free_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  driver("cuMemGetInfo_v2", &free, &total);
  return free;
}

void own_device::close_gate() {
  open_ = false;
  driver(
      "cuLaunchHostFunc", stream_,
      +[](void* open) {
        eventually([&] { return static_cast<std::atomic<bool>*>(open)->load(); }, 60s);
      },
      &open_);
}

void own_device::enqueue_copy(void* to, const void* from, std::size_t bytes) const {
  driver("cuMemcpyAsync", to, from, bytes, stream_);
}

std::shared_ptr<void> own_device::record_event() const {
  void* event = nullptr;
  driver("cuEventCreate", &event, 0U);
  driver("cuEventRecord", event, stream_);
  return {event, [](void* unused) { try_driver("cuEventDestroy_v2", unused); }};
}

} // namespace regroup::test
