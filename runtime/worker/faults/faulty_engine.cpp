// The points that lie in an engine: in a communicator's life, and in collectives that it runs.

#include "runtime/worker/faults/fault_trigger.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

namespace regroup::runtime {
namespace {

/// Owns an engine, and lands faults at the points that its work passes.
class faulty_engine final : public engine {
public:
  faulty_engine(std::unique_ptr<engine> inner, backend& memory,
                std::shared_ptr<fault_trigger> faults)
      : inner_{std::move(inner)}, memory_{memory}, faults_{std::move(faults)} {}

  void connect(const runtime::connect& what) override {
    auto& holds = connecting_[what.comm];
    note(faults_->pass(point::connect), what.comm, holds);
    if (what.rebuilds)
      note(faults_->pass(point::rebuild), what.comm, holds);
    inner_->connect(what);
  }

  void rendezvous(comm_id comm, byte_view data) override { inner_->rendezvous(comm, data); }

  /// All ranks must launch in one order, so what comes after a batch that is held waits too.
  void run(std::span<const bound_item> items) override {
    auto& next = batches_.emplace_back(batch{{items.begin(), items.end()}});
    for (const auto& work : items) {
      const auto& head = work.item;
      if (broken_.contains(head.comm) ||
          !open_.emplace(head.ticket.attempt, open_ticket{head}).second)
        continue;
      note(faults_->pass(point::before_launch, head.tag, head.ticket.entry, inner_->stream()),
           head.comm, next.holds);
    }
    launch();
  }

  void disconnect(comm_id comm) override {
    if (watched_ && watched_->head.comm == comm)
      watched_.reset();
    std::erase_if(batches_, [&](const batch& b) { return b.items.front().item.comm == comm; });
    std::erase_if(open_, [&](const auto& each) { return each.second.head.comm == comm; });
    connecting_.erase(comm);
    broken_.erase(comm);
    if (faults_->pass_blocking(point::abort) != fault_kind::abort_hang)
      inner_->disconnect(comm);
  }

  activity poll(reporter& out) override {
    launch();
    if (const auto seen = watched_; seen && sample(*seen) != seen->before) {
      watched_.reset();
      pass_in_flight(open_.at(seen->head.ticket.attempt));
    }
    filtering_reporter watcher{out, [this](const report& what) { return lets_through(what); }};
    const auto state = inner_->poll(watcher);
    for (const auto comm : std::exchange(unreported_, {}))
      out.send(comm_failed{comm}, bytes_of(injected_error));
    std::erase_if(withheld_, [&](const auto& each) {
      const bool due = released(each.second);
      if (due)
        out.send(each.first);
      return due;
    });
    const bool waits = watched_ || !batches_.empty() || !withheld_.empty();
    return std::max(state, waits ? activity::polling : activity::idle);
  }

private:
  using hold_list = std::vector<fault_claim>;
  using samples = std::array<std::uint8_t, 4>;

  struct batch {
    std::vector<bound_item> items;
    hold_list holds{};
  };

  struct open_ticket {
    work_item head;
    bool passed_in_flight = false;
    hold_list holds{};
  };

  /// An output whose first change is `in_flight`.
  struct watch {
    work_item head;
    std::span<const std::byte> output;
    samples before{};
  };

  static bool released(const hold_list& holds) {
    return std::ranges::all_of(holds, &fault_claim::released);
  }

  void note(const std::optional<fault_claim>& claimed, comm_id comm, hold_list& holds) {
    if (claimed && claimed->fault.what == fault_kind::hold)
      holds.push_back(*claimed);
    else if (claimed && broken_.insert(comm).second)
      unreported_.push_back(comm);
  }

  void launch() {
    for (; !batches_.empty() && released(batches_.front().holds); batches_.pop_front()) {
      const auto& items = batches_.front().items;
      if (broken_.contains(items.front().item.comm))
        continue;
      for (const auto& work : items) {
        const auto bytes = work.item.what.count * size_of(work.item.what.type);
        if (watched_ || work.output == nullptr || bytes == 0 ||
            !faults_->armed(point::in_flight, work.item.tag))
          continue;
        watched_ = {work.item, {work.output, bytes}};
        watched_->before = sample(*watched_);
      }
      inner_->run(items);
    }
  }

  samples sample(const watch& of) {
    samples bytes{};
    const auto stride = of.output.size() / bytes.size();
    for (std::size_t i = 0; i < bytes.size(); ++i)
      memory_.read({}, std::as_writable_bytes(std::span{&bytes.at(i), 1}), &of.output[i * stride]);
    return bytes;
  }

  void pass(open_ticket& ticket, point at) {
    const auto& head = ticket.head;
    note(faults_->pass(at, head.tag, head.ticket.entry), head.comm, ticket.holds);
  }

  void pass_in_flight(open_ticket& ticket) {
    if (!std::exchange(ticket.passed_in_flight, true))
      pass(ticket, point::in_flight);
  }

  bool lets_through(const report& what) {
    hold_list holds;
    comm_id comm;
    if (const auto* up = std::get_if<connected>(&what)) {
      comm = up->comm;
      if (auto known = connecting_.extract(comm))
        holds = std::move(known.mapped());
    } else if (const auto* done = std::get_if<finished>(&what)) {
      auto known = open_.extract(done->ticket.attempt);
      if (!known)
        return true;
      if (watched_ && watched_->head.ticket.attempt == known.key())
        watched_.reset();
      comm = known.mapped().head.comm;
      pass_in_flight(known.mapped());
      pass(known.mapped(), point::before_commit);
      holds = std::move(known.mapped().holds);
    }
    if (broken_.contains(comm))
      return false;
    if (holds.empty())
      return true;
    withheld_.emplace_back(what, std::move(holds));
    return false;
  }

  std::unique_ptr<engine> inner_;
  backend& memory_;
  std::shared_ptr<fault_trigger> faults_;
  std::map<comm_id, hold_list> connecting_;
  std::deque<batch> batches_;
  /// The key is the attempt.
  std::map<std::uint64_t, open_ticket> open_;
  std::optional<watch> watched_;
  std::vector<std::pair<report, hold_list>> withheld_;
  std::set<comm_id> broken_;
  std::vector<comm_id> unreported_;
};

} // namespace

std::unique_ptr<engine> with_faults(std::unique_ptr<engine> inner, backend& memory,
                                    std::shared_ptr<fault_trigger> faults) {
  return std::make_unique<faulty_engine>(std::move(inner), memory, std::move(faults));
}

} // namespace regroup::runtime
