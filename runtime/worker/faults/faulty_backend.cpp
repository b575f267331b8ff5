// The points that lie in a backend: in segments, transfers and the making of arenas.

#include "runtime/worker/faults/fault_trigger.hpp"

#include <deque>
#include <map>
#include <set>

namespace regroup::runtime {
namespace {

std::optional<point> start_of(const segment& head) {
  if (head.comm.number != 0)
    return point::before_launch;
  return head.restores ? std::optional{point::after_commit} : std::nullopt;
}

std::optional<point> middle_of(const segment& head) {
  if (head.comm.number != 0)
    return point::in_flight;
  if (head.restores)
    return point::restore;
  return head.what.sources == 0 ? std::nullopt : std::optional{point::in_transfer};
}

/// Owns a backend, and lands faults at the points that its work passes.
class faulty_backend final : public backend {
public:
  faulty_backend(std::unique_ptr<backend> inner, std::shared_ptr<fault_trigger> faults)
      : inner_{std::move(inner)}, faults_{std::move(faults)} {}

  /// The world asks for a large arena first, and then for the least that would do.
  unique_fd create(const create_arena& wanted) override {
    constexpr std::uint64_t more_than_any_device = std::uint64_t{1} << 46U;
    auto asked = wanted;
    if ((!wanted.least &&
         faults_->armed(point::allocation, wanted.tag, fault_kind::out_of_memory)) ||
        faults_->pass_blocking(point::allocation, wanted.tag))
      asked.bytes = more_than_any_device;
    return inner_->create(asked);
  }

  std::unique_ptr<arena> map(const unique_fd& memory, const map_arena& what) override {
    return inner_->map(memory, what);
  }

  std::unique_ptr<arena> map_part(const unique_fd& memory, std::uint64_t offset,
                                  std::uint64_t bytes) override {
    return inner_->map_part(memory, offset, bytes);
  }

  device_memory measure() override { return inner_->measure(); }

  void write(const work_item& head, std::byte* device, byte_view from) override {
    inner_->write(head, device, from);
    faults_->pass_blocking(point::in_transfer, head.tag, head.ticket.entry);
  }

  /// A download's chunk is handed over after this, so its point is before the last one.
  void read(const work_item& head, std::span<std::byte> to, const std::byte* device) override {
    if (head.what.count == to.size())
      faults_->pass_blocking(point::in_transfer, head.tag, head.ticket.entry);
    inner_->read(head, to, device);
  }

  void run(const segment& head, const kernels::segment& work) override {
    if (!work.commit.empty() && meets_no_fault(head)) {
      inner_->run(head, work);
      return;
    }
    const auto [known, first] = open_.try_emplace(head.ticket.attempt, open_ticket{head});
    auto& ticket = known->second;
    if (const auto at = start_of(head); first && at)
      pass(ticket, *at);
    ticket.waiting.emplace_back(head, work);
    if (!ticket.hold && !ticket.broken)
      feed(ticket);
  }

  void abandon(comm_id comm) override {
    std::erase_if(open_, [&](const auto& each) { return each.second.head.comm == comm; });
    inner_->abandon(comm);
  }

  activity poll(reporter& out) override {
    filtering_reporter watcher{out, [this](const report& what) {
                                 const auto* done = std::get_if<finished>(&what);
                                 return done == nullptr || on_finished(done->ticket.attempt);
                               }};
    auto state = inner_->poll(watcher);
    for (const auto attempt : std::exchange(paused_, {}))
      state = std::max(state, go_on(attempt, out));
    return state;
  }

  void* stream() override { return inner_->stream(); }

private:
  /// To get to the middle of a ticket, its last segment is run in two halves.
  enum class phase : std::uint8_t { whole, first_half, second_half, finished };

  struct open_ticket {
    segment head;
    phase at = phase::whole;
    std::deque<kept_segment> waiting{};
    std::optional<fault_claim> hold{};
    bool broken = false;
  };

  /// A kernel that commits by itself would run past all these points.
  bool meets_no_fault(const segment& head) const {
    using enum point;
    const auto armed = [&](point at) { return faults_->armed(at, head.tag); };
    return !faults_->stalls() &&
           std::ranges::none_of(
               std::array{before_launch, in_flight, before_commit, after_commit, restore}, armed);
  }

  void pass(open_ticket& ticket, point at) {
    const auto& head = ticket.head;
    const auto claimed = faults_->pass(at, head.tag, head.ticket.entry, inner_->stream());
    if (!claimed)
      return;
    if (claimed->fault.what == fault_kind::hold)
      ticket.hold = claimed;
    else
      ticket.broken = true;
    paused_.insert(head.ticket.attempt);
  }

  void feed(open_ticket& ticket) {
    for (; !ticket.waiting.empty(); ticket.waiting.pop_front()) {
      auto& [head, addresses, factors] = ticket.waiting.front();
      head.may_reside &= !faults_->stalls();
      const auto middle = middle_of(head);
      if (!head.last || ticket.at != phase::whole || !middle ||
          !faults_->armed(*middle, head.tag)) {
        inner_->run(head, ticket.waiting.front().work());
        continue;
      }
      // On the boundary of any element. A segment too short for that is run whole first.
      auto half = head;
      half.what.bytes = head.what.bytes < 16 ? head.what.bytes : head.what.bytes / 16 * 8;
      ticket.at = phase::first_half;
      ticket.head.what = head.what;
      inner_->run(half, {half.what, addresses, factors});
      head.what.bytes -= half.what.bytes;
      for (auto& address : addresses)
        address += half.what.bytes;
      return;
    }
  }

  /// Returns whether the world is to hear of it now.
  bool on_finished(std::uint64_t attempt) {
    const auto known = open_.find(attempt);
    if (known == open_.end())
      return true;
    auto& ticket = known->second;
    if (const auto middle = middle_of(ticket.head); middle && ticket.at == phase::first_half) {
      ticket.at = phase::second_half;
      paused_.insert(attempt);
      pass(ticket, *middle);
      return false;
    }
    ticket.at = phase::finished;
    if (ticket.head.comm.number != 0)
      pass(ticket, point::before_commit);
    if (ticket.hold || ticket.broken)
      return false;
    open_.erase(known);
    return true;
  }

  activity go_on(std::uint64_t attempt, reporter& out) {
    const auto known = open_.find(attempt);
    if (known == open_.end())
      return activity::idle;
    auto& ticket = known->second;
    if (ticket.hold && !ticket.hold->released()) {
      paused_.insert(attempt);
      return activity::polling;
    }
    ticket.hold.reset();
    if (ticket.broken) {
      out.send(comm_failed{ticket.head.comm}, bytes_of(injected_error));
    } else if (ticket.at == phase::finished) {
      out.send(finished{ticket.head.ticket});
      open_.erase(known);
    } else {
      feed(ticket);
    }
    return activity::busy;
  }

  std::unique_ptr<backend> inner_;
  std::shared_ptr<fault_trigger> faults_;
  /// The key is the attempt.
  std::map<std::uint64_t, open_ticket> open_;
  std::set<std::uint64_t> paused_;
};

} // namespace

std::unique_ptr<backend> with_faults(std::unique_ptr<backend> inner,
                                     std::shared_ptr<fault_trigger> faults) {
  return std::make_unique<faulty_backend>(std::move(inner), std::move(faults));
}

} // namespace regroup::runtime
