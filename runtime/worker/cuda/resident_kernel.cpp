#include "runtime/worker/cuda/resident_kernel.hpp"

#include <atomic>
#include <cstring>

/// The fatbin of kernels/gpu_resident.cu.
extern "C" unsigned long long regroup_resident_image[]; // NOLINT(modernize-avoid-c-arrays)

namespace regroup::runtime {
namespace {

std::size_t operands_in(const kernels::segment& work) {
  return work.addresses.size() + (2 * work.factors.size());
}

/// Writes the addresses as operands from `at` on, and lowers the order's alignment to theirs.
void put_addresses(kernels::order& to, std::size_t at, std::span<std::byte* const> addresses) {
  std::uint64_t low_bits = to.alignment;
  for (const auto* address : addresses)
    low_bits |= to.operands.at(at++) = device_pointer(address);
  to.alignment = static_cast<std::uint16_t>(low_bits & -low_bits);
}

} // namespace

resident_kernel::resident_kernel() : module_{regroup_resident_image} {
  ring_->left_before = 1;
}

bool resident_kernel::fits(const kernels::segment& work) {
  return fits(work.what.bytes / (work.what.copies() ? 4 : size_of(work.what.type))) &&
         operands_in(work) <= kernels::order{}.operands.size();
}

bool resident_kernel::invites() {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::nanoseconds patience{kernels::resident_patience};
  const auto open = mark() - std::atomic_ref{*stream_.progress()}.load(std::memory_order_acquire);
  return now - std::exchange(last_request_, now) < patience && open < most_orders;
}

void resident_kernel::run(const kernels::segment& work, std::byte* own, std::uint64_t closing) {
  auto next = order_for(work);
  if (const auto at = operands_in(work); at + 2 + work.commit.size() <= next.operands.size()) {
    next.commit_at = static_cast<std::uint8_t>(at);
    next.commit_destinations = static_cast<std::uint8_t>(work.commit.size() - 1);
    next.operands.at(at) = device_pointer(own);
    next.operands.at(at + 1) = closing;
    put_addresses(next, at + 2, work.commit);
  }
  post(next);
}

void resident_kernel::run(const kernels::conversion& work) {
  kernels::order next{kernels::order_kind::conversion};
  std::memcpy(next.operands.data(), &work, sizeof work);
  post(next);
}

void resident_kernel::transfer(std::byte* to, const std::byte* from, std::size_t bytes) {
  const std::array addresses{const_cast<std::byte*>(from), to};
  auto next = order_for({{bytes, 1, 1}, addresses});
  next.to_host = true;
  post(next);
}

std::shared_ptr<std::byte> resident_kernel::borrow_staging() {
  throw std::logic_error{"the resident kernel is given no step that returns bytes"};
}

kernels::order resident_kernel::order_for(const kernels::segment& work) {
  kernels::order next{
      .kind = kernels::order_kind::segment, .alignment = kernels::packet_bytes, .what = work.what};
  put_addresses(next, 0, work.addresses);
  for (auto at = work.addresses.size(); const auto& [address, bits] : work.factors) {
    next.operands.at(at++) = device_pointer(address);
    next.operands.at(at++) = bits;
  }
  return next;
}

void resident_kernel::post(const kernels::order& next) {
  std::array<std::uint64_t, kernels::order_words> words{};
  std::memcpy(words.data(), &next, sizeof next);
  ++posted_;
  for (const auto* word = words.begin();
       auto& cell : ring_->slots.at(posted_ % ring_->slots.size())) {
    std::atomic_ref{cell.word}.store(*word++, std::memory_order_relaxed);
    std::atomic_ref{cell.number}.store(posted_, std::memory_order_release);
  }
  keep_running();
}

/// The kernel may leave just as an order is posted, and says which it has missed.
void resident_kernel::keep_running() {
  const std::atomic_ref left_before{ring_->left_before};
  kernels::resident_start start{ring_.get(), stream_.progress(), left_before.load()};
  if (start.first == 0 || start.first > posted_)
    return;
  left_before.store(0);
  void* parameter = &start;
  check(stream_.launch(call_of(kernel_, 1, kernels::resident_threads, &parameter)),
        "cuLaunchKernel");
}

bool resident_kernel::passed(stream::mark_id which) {
  keep_running();
  return stream_.passed(which);
}

void resident_kernel::finish() {
  while (!passed(mark())) {
  }
}

std::byte* device_view(const std::byte* host) {
  CUdeviceptr seen = 0;
  const auto result = driver().cuMemHostGetDevicePointer(&seen, const_cast<std::byte*>(host), 0);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return result == CUDA_SUCCESS ? reinterpret_cast<std::byte*>(seen) : nullptr;
}

} // namespace regroup::runtime
