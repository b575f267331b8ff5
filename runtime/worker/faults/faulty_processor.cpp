// The points that lie in kernels, tasks and built-in operations, and in their backups.

#include "runtime/worker/faults/fault_trigger.hpp"

#include <deque>
#include <map>

namespace regroup::runtime {
namespace {

/// Owns a processor, and lands faults at the points that its work passes.
class faulty_processor final : public processor {
public:
  faulty_processor(std::unique_ptr<processor> inner, std::shared_ptr<fault_trigger> faults)
      : inner_{std::move(inner)}, faults_{std::move(faults)} {}

  void run(std::span<const bound_item> items) override {
    const auto& head = items.front().item;
    if (head.ticket.attempt == 0) {
      inner_->run(items);
      return;
    }
    auto& ticket = open_.emplace(head.ticket.attempt, open_ticket{head}).first->second;
    if (head.in_order)
      pass(ticket, point::before_launch);
    if (ticket.holds.empty())
      start(ticket, items);
    else
      ticket.waiting.assign(items.begin(), items.end());
  }

  activity poll(reporter& out) override {
    filtering_reporter watcher{out, [this](const report& what) { return lets_through(what); }};
    auto state = inner_->poll(watcher);
    for (auto it = open_.begin(); it != open_.end();) {
      auto& ticket = it->second;
      std::erase_if(ticket.holds, [](const fault_claim& hold) { return hold.released(); });
      if (ticket.holds.empty() && !ticket.waiting.empty()) {
        start(ticket, std::exchange(ticket.waiting, {}));
        state = activity::busy;
      }
      if (!ticket.holds.empty())
        state = std::max(state, activity::polling);
      const bool due = ticket.holds.empty() && ticket.over;
      if (due)
        out.send(*ticket.over);
      it = due ? open_.erase(it) : std::next(it);
    }
    return state;
  }

private:
  struct open_ticket {
    work_item head;
    std::vector<fault_claim> holds{};
    std::vector<bound_item> waiting{};
    std::optional<finished> over{};
  };

  void pass(open_ticket& ticket, point at) {
    if (const auto hold = faults_->pass_alone(at, ticket.head, inner_->stream(ticket.head.queue)))
      ticket.holds.push_back(*hold);
  }

  /// A backup's items are in no order.
  void start(open_ticket& ticket, std::span<const bound_item> items) {
    std::vector<bound_item> given{items.begin(), items.end()};
    given.front().item.may_reside &= !faults_->stalls();
    inner_->run(given);
    if (ticket.head.in_order || ticket.head.restores)
      pass(ticket, ticket.head.restores ? point::restore : point::in_flight);
  }

  bool lets_through(const report& what) {
    if (const auto* failed = std::get_if<instruction_failed>(&what))
      open_.erase(failed->ticket.attempt);
    const auto* done = std::get_if<finished>(&what);
    if (done == nullptr || done->ticket.attempt == 0)
      return true;
    auto& ticket = open_.at(done->ticket.attempt);
    if (ticket.head.in_order)
      pass(ticket, point::before_commit);
    if (!ticket.holds.empty()) {
      ticket.over = *done;
      return false;
    }
    open_.erase(done->ticket.attempt);
    return true;
  }

  std::unique_ptr<processor> inner_;
  std::shared_ptr<fault_trigger> faults_;
  /// The key is the attempt.
  std::map<std::uint64_t, open_ticket> open_;
};

} // namespace

std::unique_ptr<processor> with_faults(std::unique_ptr<processor> inner,
                                       std::shared_ptr<fault_trigger> faults) {
  return std::make_unique<faulty_processor>(std::move(inner), std::move(faults));
}

} // namespace regroup::runtime
