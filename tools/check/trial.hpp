#pragma once

#include "tools/check/reference.hpp"

#include <regroup/basic_client.hpp>

#include <optional>
#include <string>
#include <vector>

namespace regroup::check {

enum class scaling : std::uint8_t { none, host_scalars, device_scalars };

struct trial_spec {
  /// One of `collective_names`.
  std::string collective = "all_reduce";
  std::vector<rank_id> ranks{};
  dtype type = dtype::f32;
  /// One block has this many elements.
  std::size_t count = 0;
  bool in_place = false;
  op reduction = op::sum;
  scaling scaled = scaling::none;
  /// An index into `ranks`.
  std::size_t root = 0;
  /// Buffers start where allocations do, and all_to_all_v has even counts, as a benchmark wants.
  bool regular = false;
};

std::string to_string(const trial_spec& spec);

bool reduces(std::string_view collective);
bool runs_in_place(std::string_view collective);

/// One collective on random data, at another odd offset on each rank and with guard elements round
/// it, and what it should leave behind. Throws `request_failed` if a transfer fails.
class trial {
public:
  trial(const basic_client& world, trial_spec spec, std::mt19937_64& random);

  /// The request for all ranks, and one member's for joining by name.
  collective whole() const { return request(0, members_.size()); }
  collective part(std::size_t member) const { return request(member, member + 1); }

  /// The text is empty if the outputs are right and no other element has changed.
  std::string problem() const { return inspect(true).first; }
  std::size_t wrong_elements() const { return inspect(true).count; }

  /// The text is empty if no element has changed.
  std::string disturbance() const { return inspect(false).first; }

  /// Puts back what the buffers held at first.
  void reset() const {
    for (const auto& each : areas_)
      world_->call(upload{each.buffer, each.uploaded});
  }

private:
  struct area {
    any_buffer buffer;
    host_data uploaded;
  };

  struct run {
    std::size_t area = 0;
    std::size_t offset = 0;
    std::size_t count = 0;
  };

  struct member_data {
    std::optional<run> input;
    std::optional<run> output;
  };

  std::optional<std::size_t> input_count(std::size_t member) const;
  std::optional<std::size_t> output_count(std::size_t member) const;
  void lay_out(std::size_t member, std::mt19937_64& random);
  run add_area(std::size_t member, std::size_t count, std::mt19937_64& random);
  collective request(std::size_t first, std::size_t end) const;
  std::vector<host_data> sources_of(std::size_t member) const;
  mistakes inspect(bool ran) const;
  mistakes inspect_output(std::size_t member, const host_data& actual) const;

  const basic_client* world_;
  trial_spec spec_;
  /// This says whether a request in place leaves out what it may, or spells it out.
  bool terse_;
  std::vector<std::vector<std::size_t>> counts_;
  std::vector<area> areas_;
  std::vector<member_data> members_;
  std::vector<host_data> factors_;
  std::vector<scalar> scalars_;
};

} // namespace regroup::check
