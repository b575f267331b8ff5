#pragma once

// Leases and loans as DLPack tensors, which PyTorch, JAX and CuPy exchange.

#include <regroup/lease.hpp>
#include <regroup/result.hpp>

#include <cstdint>
#include <vector>

struct DLManagedTensor;

#pragma GCC visibility push(default)
namespace regroup {

/// A row-major tensor that holds a copy of the lease until its deleter is called. With no `shape`
/// it has one dimension. Throws `std::invalid_argument` unless the shape has the buffer's count.
DLManagedTensor* to_dlpack(leased_buffer held, std::vector<std::int64_t> shape = {});

/// The request that borrows a row-major tensor with no gaps, and releases it by its deleter. On an
/// error the tensor is still the caller's.
result<borrow> from_dlpack(rank_id rank, DLManagedTensor* tensor, void* ready = nullptr);

} // namespace regroup
#pragma GCC visibility pop
