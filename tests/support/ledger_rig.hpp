#pragma once

#include "runtime/ledger/ledger.hpp"

#include <deque>
#include <map>
#include <set>
#include <variant>

namespace regroup::test {

/// A ledger with scripted workers and a virtual clock. Workers answer set-up commands by
/// themselves. Steps and disconnects wait until the test lets them through.
class ledger_rig final : private runtime::command_sink, private runtime::reply_sink {
public:
  using caller_id = runtime::caller_id;

  explicit ledger_rig(const config& settings);

  runtime::ledger& ledger() { return ledger_; }

  buffer_id allocate(rank_id rank, std::uint64_t count, dtype type = dtype::u8);
  std::vector<buffer_id> allocate_everywhere(std::uint64_t count, dtype type = dtype::u8);

  /// Terms for a new caller.
  runtime::terms terms(duration timeout = std::chrono::seconds{30}, std::uint64_t chain = 0);
  caller_id all_reduce(const runtime::terms& how, std::span<const buffer_id> inputs,
                       std::span<const buffer_id> outputs = {});
  caller_id upload(const runtime::terms& how, const buffer_id& to);
  caller_id download(const runtime::terms& how, const buffer_id& from);

  /// "open", "done", or the code and effect of the failure.
  std::string outcome(caller_id caller) const;
  const runtime::success& success_of(caller_id caller) const;

  struct sent_segment {
    kernels::recipe what;
    std::vector<runtime::place> places;
  };

  /// All that the rank's worker has been sent of these.
  std::vector<sent_segment>& segments(rank_id rank) { return worker_of(rank).segments; }
  int launches(rank_id rank) { return worker_of(rank).launches; }
  const std::set<runtime::arena_id>& mapped(rank_id rank) { return worker_of(rank).mapped; }

  /// The steps that a rank has been sent and has not finished. A segment shows here too, as a step
  /// from its first source to its first destination.
  std::deque<runtime::work_item>& steps(rank_id rank) { return worker_of(rank).steps; }
  generation_id generation(rank_id rank) { return worker_of(rank).generation; }
  const std::vector<rank_id>& killed() const { return killed_; }

  void report(rank_id rank, const runtime::report& what, std::string_view tail = {});
  /// Finishes the rank's oldest ticket.
  void finish(rank_id rank);
  void finish_all();
  /// Confirms the rank's disconnects, and forgets the steps that they cut off.
  void drain(rank_id rank);
  void confirm_drops(rank_id rank);
  /// The rank's worker is lost and another is ready. The old one has not exited.
  void replace(rank_id rank);
  void pass(duration time);

  /// Arenas larger than this are refused.
  std::uint64_t largest_arena = ~0ULL;

private:
  struct worker {
    generation_id generation = 0;
    std::deque<runtime::work_item> steps{};
    std::vector<sent_segment> segments{};
    int launches = 0;
    std::set<runtime::arena_id> mapped{};
    std::vector<runtime::arena_id> drops{};
    std::vector<runtime::comm_id> disconnects{};
  };

  void send(rank_id rank, const runtime::command& what, runtime::byte_view tail) override;
  void transfer(rank_id rank, const runtime::work_item& what,
                const runtime::payload& data) override;
  void kill(runtime::worker_id whom, runtime::exit_cause why) override;
  void succeed(caller_id caller, const runtime::success& result) override;
  void fail(caller_id caller, failure why) override;

  void take_segment(rank_id rank, const runtime::segment& head, runtime::byte_view tail);
  void answer_set_up();
  worker& worker_of(rank_id rank) { return workers_[static_cast<std::size_t>(rank)]; }

  std::vector<worker> workers_;
  std::deque<std::pair<rank_id, runtime::report>> set_up_answers_;
  std::map<caller_id, std::variant<runtime::success, failure>> replies_;
  std::vector<rank_id> killed_;
  caller_id last_caller_ = 0;
  time_point now_{};
  runtime::ledger ledger_;
};

} // namespace regroup::test
