#pragma once

#include "tests/bench/instant_workers.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace regroup::runtime {

/// A ledger with three ranks and a buffer of words on each. Its workers answer only when told to,
/// so requests pile up.
class loaded_world {
public:
  static constexpr std::array<rank_id, 3> everyone{0, 1, 2};

  explicit loaded_world(std::size_t requests) : count{requests} {
    core.know_hardware({backend_kind::cuda, engine_kind::nccl}, {});
    for (const auto rank : everyone)
      core.worker_ready(rank, 1);
    for (const auto rank : everyone) {
      core.allocate({}, rank, dtype::u32, 4 * count);
      workers.answer_until(core, 0);
      buffers_.push_back(workers.last);
    }
    core.create_team({}, "left", std::array{0, 1});
    core.create_team({}, "right", std::array{1, 2});
    workers.answer_until(core, 0);
    std::iota(shuffled_.begin(), shuffled_.end(), 1);
    std::ranges::shuffle(shuffled_, std::mt19937{std::random_device{}()});
  }

  buffer_id words(rank_id rank, std::size_t first, std::size_t size = 1) const {
    auto id = buffers_[static_cast<std::size_t>(rank)];
    id.offset = first;
    id.count = size;
    return id;
  }

  void upload(const buffer_id& to, const terms& how = {}) {
    core.upload(how, to, to.type, {.bytes = to.count * size_of(to.type)});
  }

  void download(const buffer_id& from, const terms& how = {}) {
    core.download(how, from, {.bytes = from.count * size_of(from.type)});
  }

  static auto add_scale(program_writer& to, const buffer_id& from, const buffer_id& into) {
    return to.add(built_in_call{opcode::scale, from, into, {dtype::u32, 2}});
  }

  void scale(const buffer_id& buffer, terms how = {}) {
    how.all_or_nothing = false;
    core.compute(how, {"scale", {}, false, {}, [&](program_writer& to) {
                         return add_scale(to, buffer, buffer);
                       }});
  }

  /// It is in place, on one word of each rank.
  void all_reduce(std::size_t word, const terms& how = {}) {
    const std::array all{words(0, word), words(1, word), words(2, word)};
    const collective_call call{.inputs = all};
    core.collective(how, {}, {&call, 1});
  }

  void join(const buffer_id& own, std::string_view name, std::string_view team = {},
            const terms& how = {}) {
    core.join(how, team, name, own.rank, collective_call{.inputs = std::span{&own, 1}});
  }

  void barrier(const terms& how = {}) { core.flush(how, everyone, core.begin_period()); }

  void replace_worker(rank_id rank) {
    const auto generation = core.rank(rank).generation;
    core.worker_exited(rank, generation);
    core.worker_ready(rank, generation + 1);
  }

  /// Each request has a deadline of its own, and they are in no order.
  terms any_deadline(std::size_t request) const {
    return {.deadline = time_point{} + duration{shuffled_[request]}};
  }

  void pass_deadlines() {
    for (std::size_t tick = 1; tick <= count; ++tick)
      core.advance(time_point{} + duration{tick});
  }

  void answer_until(std::size_t open) { workers.answer_until(core, open); }

  /// Runs all to its end, and throws unless `error` is the reason for all failures.
  void finish(std::optional<errc> error) {
    for (answer_until(0); !workers.offers.empty(); answer_until(0)) {
      const auto lease = workers.offers.front();
      workers.offers.pop_front();
      core.grant(lease, std::nullopt);
      core.end_lease(lease, lease_outcome::written);
    }
    if (core.unanswered() != 0)
      throw std::runtime_error{"requests were never answered"};
    workers.expect(error);
  }

  /// About how many requests to send.
  std::size_t count;
  instant_workers workers;
  ledger core{{.ranks = 3, .on_rank_loss = loss_policy::shrink, .scratch_limit = 64 * kib},
              1,
              workers,
              workers};

private:
  std::vector<buffer_id> buffers_;
  std::vector<std::size_t> shuffled_ = std::vector<std::size_t>(count);
};

} // namespace regroup::runtime
