#include "runtime/worker/cuda/launcher.hpp"

#include "runtime/worker/cuda/own_module.hpp"
#include "runtime/worker/cuda/profiled_range.hpp"

#include <algorithm>
#include <cstring>

/// The fatbins of kernels/gpu_segments.cu and kernels/gpu_conversion.cu.
extern "C" unsigned long long regroup_segments_image[];   // NOLINT(modernize-avoid-c-arrays)
extern "C" unsigned long long regroup_conversion_image[]; // NOLINT(modernize-avoid-c-arrays)

namespace regroup::runtime {
namespace {

using namespace kernels;

std::uint64_t number_of(const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}

} // namespace

struct launcher::own_kernels {
  own_module segments_module{regroup_segments_image};
  own_module conversion_module{regroup_conversion_image};
  CUfunction segments = segments_module["regroup_run"];
  CUfunction copy = segments_module["regroup_copy"];
  CUfunction conversion = conversion_module["regroup_convert"];
};

launcher::launcher(stream& queue) : queue_{queue} {
  // A worker makes all its launchers on one thread, and in one context.
  thread_local std::weak_ptr<const own_kernels> shared;
  kernels_ = shared.lock();
  if (!kernels_)
    shared = kernels_ = std::make_shared<const own_kernels>();
  CUdeviceptr counter = 0;
  REGROUP_CU(cuMemAlloc, &counter, sizeof(std::uint32_t));
  arrivals_.reset(reinterpret_cast<std::uint32_t*>(counter)); // NOLINT(performance-no-int-to-ptr)
  REGROUP_CU(cuMemsetD8Async, counter, 0, sizeof(std::uint32_t), queue_.get());
}

/// Addresses that are all as far from a packet's boundary are aligned after a short first row.
void launcher::run(const kernels::segment& work) {
  if (work.what.bytes == 0)
    return;
  const auto past = [](const std::byte* address) { return number_of(address) % packet_bytes; };
  const auto first = past(work.addresses.front());
  std::uint64_t head = 0;
  if (first != 0 && work.what.bytes > packet_bytes &&
      std::ranges::count(work.addresses, first, past) == std::ssize(work.addresses)) {
    head = packet_bytes - first;
    add_row(work, 0, head);
  }
  add_row(work, head, work.what.bytes - head);
}

void launcher::run(const conversion& work) {
  // A fill that is not aligned touches one more packet at each end.
  const auto threads = work.fills ? (work.count * size_of(work.to_type) / packet_bytes) + 2
                                  : (work.count / cast_packet) + 1;
  auto given = work;
  void* parameter = &given;
  const auto blocks = static_cast<unsigned>(threads / block_threads) + 1;
  check(queue_.launch(call_of(kernels_->conversion, blocks, block_threads, &parameter)),
        "cuLaunchKernel");
}

void launcher::transfer(std::byte* to, const std::byte* from, std::size_t bytes) {
  REGROUP_CU(cuMemcpyAsync, device_pointer(to), device_pointer(from), bytes, queue_.get());
}

std::shared_ptr<std::byte> launcher::borrow_staging() try {
  const auto free =
      std::ranges::find_if(stagings_, [](auto& each) { return each.use_count() == 1; });
  const auto& block = free != stagings_.end()
                          ? *free
                          : stagings_.emplace_back(make_pinned<staging::element_type>());
  return {block, block->data()};
} catch (const out_of_memory& error) {
  throw instruction_error{errc::out_of_memory, error.what()};
}

void launcher::add_row(const kernels::segment& work, std::uint64_t offset, std::uint64_t bytes) {
  const auto words = row_words + work.addresses.size() + (2 * work.factors.size());
  if ((rows_ * row_words) + operands_.size() + words > table_->words.size())
    launch();
  row next{work.what, blocks_, static_cast<std::uint16_t>(operands_.size())};
  next.what.bytes = bytes;
  std::uint64_t low_bits = packet_bytes;
  for (const auto* address : work.addresses)
    low_bits |= operands_.emplace_back(number_of(address) + offset);
  for (const auto& [address, bits] : work.factors)
    operands_.insert(operands_.end(), {number_of(address), bits});
  next.alignment = static_cast<std::uint16_t>(low_bits & -low_bits);
  std::memcpy(&table_->words[rows_++ * row_words], &next, sizeof next);
  blocks_ += static_cast<std::uint32_t>(((bytes - 1) / tile_bytes(next.what)) + 1);
}

void launcher::launch() {
  if (rows_ != 0 && !launch_lone_copy())
    launch_table({});
}

/// Returns false, and launches nothing, unless the table is one small copy of whole packets.
bool launcher::launch_lone_copy() {
  constexpr std::uint64_t most_bytes = 64 * kib;
  row only;
  std::memcpy(static_cast<void*>(&only), table_->words.data(), sizeof only);
  const auto& what = only.what;
  if (rows_ != 1 || what.sources != 1 || what.destinations != 1 || what.scaled ||
      only.alignment != packet_bytes || what.bytes % packet_bytes != 0 || what.bytes > most_bytes)
    return false;
  lone_copy given{operands_[0], operands_[1],
                  static_cast<std::uint32_t>(what.bytes / packet_bytes)};
  rows_ = blocks_ = 0;
  operands_.clear();
  void* parameter = &given;
  const auto blocks = ((given.packets - 1) / block_threads) + 1;
  check(queue_.launch(call_of(kernels_->copy, blocks, block_threads, &parameter)),
        "cuLaunchKernel");
  return true;
}

/// A kernel that writes its own mark must count its blocks, which pays only while they are few.
stream::mark_id launcher::launch_and_mark() {
  constexpr std::uint32_t most_counted_blocks = 16;
  if (rows_ == 0 || blocks_ > most_counted_blocks) {
    launch();
    return queue_.mark();
  }
  const auto mark = queue_.promise_mark();
  launch_table({queue_.progress(), arrivals_.get(), mark});
  return mark;
}

void launcher::launch_table(table_head head) {
  const profiled_range range{"segments", 0};
  head.rows = std::exchange(rows_, 0);
  table_->head = head;
  const auto* end = std::ranges::copy(operands_, &table_->words[head.rows * row_words]).out;
  operands_.clear();
  auto size = sizeof head + std::span<const std::uint64_t>{table_->words.data(), end}.size_bytes();
  std::array<void*, 5> parameter{CU_LAUNCH_PARAM_BUFFER_POINTER, table_.get(),
                                 CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  check(queue_.launch(call_of(kernels_->segments, std::exchange(blocks_, 0), block_threads, nullptr,
                              parameter.data())),
        "cuLaunchKernel");
}

} // namespace regroup::runtime
