#pragma once

#include "runtime/ledger/containers/range_set.hpp"
#include "runtime/ledger/records/program.hpp"

namespace regroup::runtime {

inline constexpr auto allocation_of = [](const use& used) { return used.bytes.allocation; };

/// Owns the sum of what the steps of a program use. What a program writes before it reads is no
/// input, and so needs no backup, and may have been lost.
class footprint {
public:
  /// Reads and writes must be noted in the order of the steps, and within a step the reads first.
  void note_read(std::uint32_t member, const region& bytes) {
    if (bytes.empty())
      return;
    auto& known = of(member, bytes);
    if (known.written.empty()) {
      known.inputs.insert(bytes.range);
      return;
    }
    known.read.divide(bytes.range, [&](byte_range fresh, bool read_before) {
      known.written.divide(read_before ? byte_range{} : fresh, [&](byte_range part, bool written) {
        if (!written)
          known.inputs.insert(part);
      });
    });
    known.read.insert(bytes.range);
  }

  void note_write(std::uint32_t member, const region& bytes) {
    if (!bytes.empty())
      of(member, bytes).written.insert(bytes.range);
  }

  void note(std::uint32_t member, const region& bytes, bool writes) {
    writes ? note_write(member, bytes) : note_read(member, bytes);
  }

  void append_uses(std::vector<use>& all) const {
    for (const auto& item : allocations_) {
      const auto& known = item.second;
      const auto add = [&](byte_range part, access mode) {
        all.push_back({known.member, {item.first, part}, mode});
      };
      known.written.for_each([&](byte_range range) {
        known.inputs.divide(range, [&](byte_range part, bool read) {
          add(part, read ? access::update : access::write);
        });
      });
      known.inputs.for_each([&](byte_range range) {
        known.written.divide(range, [&](byte_range part, bool written) {
          if (!written)
            add(part, access::read);
        });
      });
    }
  }

  /// Appends the uses of these reads and writes, which are in the order of the steps and not empty.
  /// One that is plainly alone in its allocation needs no sum.
  static void sum_up(std::span<const use> touches, std::vector<use>& all) {
    const bool sorted = std::ranges::is_sorted(touches, {}, allocation_of);
    footprint sum;
    for (std::size_t i = 0; i < touches.size(); ++i) {
      const auto& own = touches[i];
      const auto shares_with = [&](std::size_t other) {
        return other < touches.size() && allocation_of(touches[other]) == allocation_of(own);
      };
      if (!sorted || shares_with(i - 1) || shares_with(i + 1))
        sum.note(own.member, own.bytes, own.mode == access::write);
      else
        all.push_back(own);
    }
    sum.append_uses(all);
  }

private:
  struct usage {
    std::uint32_t member = 0;
    range_set inputs{};
    range_set written{};
    /// These bytes have been read since the first write, and need not be divided again.
    range_set read{};
  };

  usage& of(std::uint32_t member, const region& bytes) {
    return allocations_.try_emplace(bytes.allocation, usage{member}).first->second;
  }

  std::map<std::uint32_t, usage> allocations_;
};

} // namespace regroup::runtime
