#include <regroup/dlpack.hpp>

#include <dlpack/dlpack.h>
#include <fmt/core.h>

#include <algorithm>
#include <span>

namespace regroup {
namespace {

constexpr int most_dimensions = 64;

/// The codes of the 8-bit floats, which are newer than the oldest DLPack that regroup builds with.
constexpr std::uint8_t float8_e4m3fn = 10;
constexpr std::uint8_t float8_e5m2 = 12;

std::uint8_t code_of(dtype type) {
  switch (type) {
  case dtype::i8:
  case dtype::i32:
  case dtype::i64: return kDLInt;
  case dtype::u8:
  case dtype::u32:
  case dtype::u64: return kDLUInt;
  case dtype::f16:
  case dtype::f32:
  case dtype::f64: return kDLFloat;
  case dtype::bf16: return kDLBfloat;
  case dtype::f8e4m3: return float8_e4m3fn;
  case dtype::f8e5m2: break;
  }
  return float8_e5m2;
}

DLDataType describe(dtype type) {
  return {code_of(type), static_cast<std::uint8_t>(8 * size_of(type)), 1};
}

/// Returns nothing if an extent is negative, or their product is too large.
std::optional<std::int64_t> count_of(std::span<const std::int64_t> shape) {
  std::int64_t count = 1;
  for (const auto extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(count, extent, &count))
      return std::nullopt;
  }
  return count;
}

/// The stride of a dimension with one element means nothing, and libraries fill it in at will.
bool is_row_major(const DLTensor& tensor) {
  std::int64_t expected = 1;
  for (int i = tensor.ndim - 1; tensor.strides != nullptr && i >= 0; --i) {
    if (tensor.shape[i] != 1 && tensor.strides[i] != expected)
      return false;
    expected *= tensor.shape[i];
  }
  return true;
}

struct exported {
  leased_buffer held;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  DLManagedTensor managed;
};

} // namespace

DLManagedTensor* to_dlpack(leased_buffer held, std::vector<std::int64_t> shape) {
  const auto count = static_cast<std::int64_t>(held.buffer().count());
  if (shape.empty())
    shape = {count};
  if (std::ssize(shape) > most_dimensions || count_of(shape) != count)
    throw std::invalid_argument{
        fmt::format("shape must have the buffer's {} elements, in at most {} dimensions", count,
                    most_dimensions)};
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (auto i = shape.size() - 1; count != 0 && i != 0; --i)
    strides[i - 1] = strides[i] * shape[i];
  const int device = held.device();
  const DLTensor view{held.data(),
                      device == host_memory ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, device},
                      static_cast<int>(shape.size()),
                      describe(held.buffer().type()),
                      shape.data(),
                      strides.data(),
                      0};
  const auto release = [](DLManagedTensor* self) {
    delete static_cast<exported*>(self->manager_ctx);
  };
  auto* made =
      new exported{std::move(held), std::move(shape), std::move(strides), {view, nullptr, release}};
  made->managed.manager_ctx = made;
  return &made->managed;
}

result<borrow> from_dlpack(rank_id rank, DLManagedTensor* tensor, void* ready) {
  const auto invalid = [&](std::string cause) {
    return failure{errc::invalid_argument, rank, std::move(cause)};
  };
  if (tensor == nullptr)
    return invalid("tensor is null");
  const auto& view = tensor->dl_tensor;
  const auto place = view.device.device_type;
  if (place != kDLCUDA && place != kDLCPU && place != kDLCUDAHost)
    return invalid(fmt::format("tensor has the device type {}, which is neither CUDA nor the CPU",
                               static_cast<int>(place)));
  const auto* type = std::ranges::find_if(all_dtypes, [&](dtype each) {
    const auto ours = describe(each);
    return ours.code == view.dtype.code && ours.bits == view.dtype.bits && view.dtype.lanes == 1;
  });
  if (type == all_dtypes.end())
    return invalid(fmt::format("tensor's type (code {}, {} bits, {} lanes) is no element type",
                               view.dtype.code, view.dtype.bits, view.dtype.lanes));
  const bool shaped =
      view.ndim == 0 || (view.ndim > 0 && view.ndim <= most_dimensions && view.shape != nullptr);
  const auto count =
      shaped ? count_of({view.shape, static_cast<std::size_t>(view.ndim)}) : std::nullopt;
  if (!count)
    return invalid("tensor's shape is not valid");
  if (*count != 0 && !is_row_major(view))
    return invalid("tensor is not contiguous in row-major order");
  const auto release = [tensor] {
    if (tensor->deleter != nullptr)
      tensor->deleter(tensor);
  };
  auto* first = view.data == nullptr ? nullptr : static_cast<char*>(view.data) + view.byte_offset;
  return borrow{rank,  {first, release},
                *type, static_cast<std::size_t>(*count),
                ready, place == kDLCUDA ? view.device.device_id : host_memory};
}

} // namespace regroup
