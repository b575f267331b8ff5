// Runs the GPU kernels alone against the exact reference. Every operand ends where its own
// allocation does, so that under compute-sanitizer no stray access can hide inside an arena.

#include "runtime/link/gates.hpp"
#include "runtime/worker/cuda/launcher.hpp"
#include "runtime/worker/cuda/resident_kernel.hpp"
#include "tests/support/exact.hpp"
#include "tools/check/reference.hpp"

#include <iostream>

namespace regroup::test {
namespace {

using namespace runtime;

/// What it allocates ends with the process.
class kernel_check {
public:
  /// Operand i starts `first + i * shift` elements into its allocation.
  struct layout {
    std::size_t sources;
    std::size_t count;
    std::size_t first = 0;
    std::size_t shift = 0;
    bool resident = false;
  };

  void add(dtype type, op reduction, bool scaled, const layout& where) {
    const auto size = size_of(type);
    const auto bytes = where.count * size;
    std::vector<host_data> inputs;
    std::vector<host_data> scalars;
    std::vector<std::byte*> addresses;
    std::vector<kernels::factor> factors;
    for (std::size_t i = 0; i < where.sources + 2; ++i) {
      const auto data = awkward_data(type, where.count, random_);
      addresses.push_back(place(data, (where.first + (i * where.shift)) * size));
      if (i < where.sources)
        inputs.push_back(data);
      if (i < where.sources && scaled)
        factors.push_back({place(scalars.emplace_back(check::random_data(type, 1, random_)), 0)});
    }
    const kernels::segment work{
        {bytes, static_cast<std::uint16_t>(where.sources), 2, type, reduction, scaled},
        addresses,
        factors};
    if (where.resident) {
      resident_.run(work);
      resident_.finish();
    } else {
      kernel_.run(work);
    }
    const auto wanted = inputs.empty() ? host_data{std::vector<std::uint8_t>(bytes)}
                                       : exact_reduction(reduction, inputs, scalars);
    for (const auto* destination : std::span{addresses}.last(2))
      open_.emplace_back(destination, wanted);
  }

  /// Launches one copy by itself, which may take the kernel for those. Its neighbours must stay.
  void copy_alone(std::size_t bytes, std::size_t offset) {
    const auto data = check::random_data(dtype::u8, bytes, random_);
    const auto before = check::random_data(dtype::u8, bytes + 64, random_);
    auto* target = place(before, offset);
    const std::array addresses{place(data, offset), target + 32};
    kernel_.run(kernels::segment{{bytes, 1, 1}, addresses});
    kernel_.launch();
    auto wanted = before.to_vector<std::uint8_t>();
    std::ranges::copy(data.as<std::uint8_t>(), wanted.begin() + 32);
    open_.emplace_back(target, host_data{wanted});
    compare();
  }

  /// Has the resident kernel triple a buffer in place again and again, while this thread closes its
  /// gate: first before it, then after it, and then at random moments.
  void race_for_gates(std::size_t count) {
    using clock = std::chrono::steady_clock;
    const auto shared = make_pinned<gates>();
    auto now = check::random_data(dtype::u32, count, random_);
    auto* data = place(now, 0);
    auto* scratch = place(now, 0);
    const std::array addresses{data, data, data, scratch};
    const std::array commit{scratch, data};
    const kernels::segment work{{now.bytes().size(), 3, 1, dtype::u32}, addresses, {}, commit};
    for (std::uint64_t round = 1; round <= 2000; ++round) {
      const ticket which{0, 0, round};
      if (round == 1)
        shared->close(which);
      resident_.run(work, shared->bytes().data(), gates::closing(which));
      if (round == 2)
        resident_.finish();
      const auto moment = clock::now() + std::chrono::nanoseconds{random_() % 8000};
      while (clock::now() < moment)
        resident_.passed(resident_.mark());
      const bool stopped = shared->close(which);
      resident_.finish();
      // Past its gate, a commit that the kernel has left out is the worker's to make.
      if (!stopped && round != 2) {
        resident_.run({{work.what.bytes, 1, 1}, commit});
        resident_.finish();
      }
      now = stopped ? now : exact_reduction(op::sum, {now, now, now}, {});
      wrong += round <= 2 && stopped != (round == 1) ? 1 : 0;
      closed_in_time += stopped ? 1 : 0;
      open_.emplace_back(data, now);
      compare_outputs();
    }
  }

  /// Launches what has been added.
  void compare() {
    for (const auto mark = kernel_.launch_and_mark(); !queue_.passed(mark);) {
    }
    compare_outputs();
  }

  int outputs = 0;
  int wrong = 0;
  int closed_in_time = 0;

private:
  void compare_outputs() {
    for (const auto& [address, wanted] : std::exchange(open_, {})) {
      std::vector<std::byte> found(wanted.bytes().size());
      REGROUP_CU(cuMemcpyDtoHAsync, found.data(), device_pointer(address), found.size(),
                 copies_.get());
      copies_.synchronize();
      ++outputs;
      if (const auto count = check::differences({wanted.type(), found, nullptr}, wanted)) {
        ++wrong;
        std::cerr << count << " of " << wanted.count() << ' ' << name_of(wanted.type())
                  << " differ\n";
      }
    }
  }

  std::byte* place(const host_data& data, std::size_t offset) {
    CUdeviceptr memory = 0;
    REGROUP_CU(cuMemAlloc, &memory, offset + data.bytes().size());
    REGROUP_CU(cuMemcpyHtoDAsync, memory + offset, data.bytes().data(), data.bytes().size(),
               queue_.get());
    queue_.synchronize();
    return reinterpret_cast<std::byte*>(memory + offset); // NOLINT(performance-no-int-to-ptr)
  }

  stream queue_;
  /// Not ordered behind the kernel, so that a mark which comes too early shows.
  stream copies_;
  launcher kernel_{queue_};
  resident_kernel resident_;
  std::mt19937_64 random_{std::random_device{}()};
  std::vector<std::pair<const std::byte*, host_data>> open_;
};

int run() {
  using layout = kernel_check::layout;
  enter_context(0);
  kernel_check all;
  for (const auto type : all_dtypes) {
    for (const auto& where : {layout{1, 20'011},
                              {1, 1003, 0, 1},
                              {2, 1},
                              {3, 9001, 1},
                              {5, 2053, 0, 1},
                              {1, 1003, 1, 1, true},
                              {4, 2047, 1, 0, true}}) {
      for (const auto reduction : all_ops)
        all.add(type, reduction, false, where);
      all.add(type, op::sum, true, where);
      all.compare();
    }
  }
  // Zeroes in the smallest table, too many blocks to count, and the most operands.
  for (const auto& where : {layout{0, 70'001, 3}, {2, 5'000'001}, {256, 35}}) {
    all.add(dtype::u8, op::sum, where.sources == 256, where);
    all.compare();
  }
  for (const auto bytes : {4U, 16U, 1000U, 4096U, 4112U, 65'536U, 65'552U}) {
    for (const auto offset : {0U, 4U})
      all.copy_alone(bytes, offset);
  }
  all.race_for_gates(1024);
  all.race_for_gates(1021);
  std::cout << all.closed_in_time << " gates closed in time\n";
  std::cout << all.outputs << " outputs, " << all.wrong << " wrong\n";
  return all.wrong == 0 ? 0 : 1;
}

} // namespace
} // namespace regroup::test

int main() try { return regroup::test::run(); } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
