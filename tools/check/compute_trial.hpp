#pragma once

#include "tools/check/reference.hpp"
#include "tools/code/own_code.hpp"

namespace regroup::check {

struct compute_spec {
  /// "fill", "copy", "cast", "scale", "axpy", "task" or "launch".
  std::string work;
  /// Only a copy has its source on another rank, and only a cast in another type. Tasks and
  /// launches take u32.
  rank_id from_rank = 0;
  rank_id to_rank = 0;
  dtype from_type = dtype::u32;
  dtype to_type = dtype::u32;
  std::size_t count = 0;
  /// A scale, a task or a launch can be in place.
  bool in_place = false;
  bool device_scalar = false;
};

std::string to_string(const compute_spec& spec);

/// One piece of compute on random data, at odd offsets and with guard elements round it, and what
/// plain loops say it should leave behind. Throws `request_failed` if a transfer fails.
class compute_trial {
public:
  compute_trial(const basic_client& world, const code::own_code& code, compute_spec spec,
                std::mt19937_64& random);

  const sequence::step& step() const { return step_; }

  /// The text is empty if the output is right, and no other element has changed.
  std::string problem() const;

  /// Puts back what the output held at first.
  void reset() const { world_->call(upload{to_.whole, to_.uploaded}); }

private:
  struct area {
    any_buffer whole;
    host_data uploaded;
    std::size_t offset = 0;
  };

  area make_area(rank_id rank, dtype type, std::mt19937_64& random) const;
  std::vector<std::byte> expected() const;

  const basic_client* world_;
  compute_spec spec_;
  area from_;
  area to_;
  /// One element.
  host_data number_;
  sequence::step step_;
};

/// Sends a step as a request of its own, and returns what waits for the reply.
std::function<result<done>()> submit_step(const basic_client& world, const sequence::step& step,
                                          const options& how = {});

} // namespace regroup::check
