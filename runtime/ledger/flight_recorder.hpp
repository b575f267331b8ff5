#pragma once

#include <regroup/events.hpp>

#include <vector>

namespace regroup::runtime {

/// The last requests that were answered. Once it is full, recording allocates nothing.
class flight_recorder {
public:
  explicit flight_recorder(std::size_t capacity) : capacity_{capacity} {}

  /// The record to overwrite, or null if none are kept.
  request_record* next() {
    if (records_.size() < capacity_)
      return &records_.emplace_back();
    oldest_ = oldest_ == capacity_ ? 0 : oldest_;
    return capacity_ == 0 ? nullptr : &records_[oldest_++];
  }

  /// In no order.
  const std::vector<request_record>& records() const { return records_; }

private:
  std::size_t capacity_;
  std::size_t oldest_ = 0;
  std::vector<request_record> records_;
};

} // namespace regroup::runtime
