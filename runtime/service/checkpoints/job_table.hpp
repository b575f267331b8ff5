#pragma once

#include "runtime/service/checkpoints/job.hpp"
#include "runtime/service/statistics.hpp"

namespace regroup::service::checkpoints {

/// Owns the open saves and loads. They run one after another, and each is answered by its deadline
/// even if the file system holds its thread.
class job_table {
public:
  job_table(const world_parts& world, runtime::side_thread& thread,
            std::shared_ptr<release_queue> errands, statistics& counts)
      : world_{world}, thread_{thread}, errands_{std::move(errands)}, counts_{counts} {}

  /// The request is a `save` or a `load`.
  template <class Request>
  void start(const Request& request, completion<typename Request::reply> reply);

  void expire(time_point now);
  void halt(const failure& why);

  time_point next_deadline() const;
  std::size_t size() const { return open_.size(); }

private:
  struct open_job {
    std::variant<completion<done>, completion<buffer_listing>> reply;
    std::shared_ptr<job_state> state;
    request_metrics* totals;
    time_point since;
  };

  void finish(std::uint64_t id, result<job_result> outcome);
  void give_up(std::uint64_t id, failure why);

  world_parts world_;
  runtime::side_thread& thread_;
  std::shared_ptr<release_queue> errands_;
  statistics& counts_;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, open_job> open_;
};

} // namespace regroup::service::checkpoints
