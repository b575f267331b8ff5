#pragma once

// A save or a load is a job that reads or writes files on a thread, and moves the bytes by ordinary
// requests through host buffers. So it survives what those survive.

#include "runtime/service/actor_table.hpp"
#include "runtime/service/release_queue.hpp"

#include <regroup/checkpoints.hpp>

#include <future>

namespace regroup::service {
class request_broker;
} // namespace regroup::service

namespace regroup::service::checkpoints {

/// Only the world's turn may use these.
struct world_parts {
  const config& settings;
  request_broker& broker;
  name_table& names;
  const actor_table& actors;
};

/// Owns a reply that a job's thread waits for. Its handler fits a completion.
template <class Reply>
class awaited {
public:
  auto handler() {
    const auto promise = std::make_shared<std::promise<result<Reply>>>();
    future_ = promise->get_future();
    return [promise](result<Reply> outcome) { promise->set_value(std::move(outcome)); };
  }

  /// Each copy waits once. Throws `request_failed`, or `std::future_error` if the world has ended.
  Reply take() { return std::exchange(future_, {}).get().value(); }
  bool is_due() const { return future_.valid(); }
  bool comes_within(duration limit) const {
    return future_.wait_for(limit) == std::future_status::ready;
  }

private:
  std::shared_future<result<Reply>> future_;
};

/// What a job's thread and the world share.
struct job_state {
  enum class phase : std::uint8_t { running, given_up, committing };

  job_state(const world_parts& parts, std::shared_ptr<release_queue> to_world, time_point due)
      : world{parts}, errands{std::move(to_world)}, deadline{due} {}

  /// Has the world run `errand` with its parts, unless it has ended.
  template <class Errand>
  void in_world(Errand errand) const {
    errands->push(service::errand{[parts = world, run = std::move(errand)] { run(parts); }});
  }

  /// Returns whether the job was still running. Only one of the two later phases is ever entered.
  bool enter(phase next) {
    auto expected = phase::running;
    return now.compare_exchange_strong(expected, next);
  }

  /// Throws if the job has been answered, and so is to end.
  void check_wanted() const {
    if (now == phase::given_up)
      throw request_failed{{errc::cancelled}};
  }

  world_parts world;
  std::shared_ptr<release_queue> errands;
  time_point deadline;
  std::atomic<phase> now{phase::running};
};

struct job_result {
  /// The buffers that a load has filled, and that have no names yet.
  std::vector<named_buffer> buffers{};
  std::uint64_t bytes = 0;
  /// These are as in the load.
  bool replace = false;
  bool unnamed = false;
};

/// This runs on the job's thread, and throws if the job fails.
using job_body = std::function<job_result(job_state&)>;

// These two run in the world's turn, and throw `bad_input`.
job_body begin_job(const save& request, const job_state& job);
job_body begin_job(const load& request, const job_state& job);

} // namespace regroup::service::checkpoints
