// The simulated service's leases and its loan, and its requests for more than can ever fit.

#include "tests/simulator/client.hpp"

namespace regroup::sim {

using namespace runtime;

/// A download becomes a lease to read, an upload one to write, and a mix one to update.
void client::submit_lease(const terms& terms) {
  auto& what = requests_.back().what;
  what.all_or_nothing = false;
  const auto input = what.input(0);
  const auto output = what.output(0);
  const auto writing = input ? access::update : access::write;
  cluster_.input([&](auto& core) {
    core.lease(terms, id_of(output ? *output : input.value()), output ? writing : access::read);
  });
}

void client::offer(caller_id caller, const lease_offer& what) {
  leases_.push_back({caller, what});
}

bool client::serve_lease() {
  if (leases_.empty())
    return false;
  std::swap(leases_[chaos::below(shared_.random, leases_.size())], leases_.back());
  auto next = std::move(leases_.back());
  leases_.pop_back();
  auto& sent = requests_[next.caller];
  if (std::exchange(sent.held, false)) {
    for (std::size_t i = 0; i < next.contents.size(); ++i)
      require(shared_.at(next.offer.memory, i, next.incarnation) == next.contents[i], sent.what,
              "nobody writes a range that is leased");
    shared_.marks["a lease that outlived its memory"] +=
        !sent.unmodelled && next.incarnation != cluster_.incarnation_of(sent.what.ranks.front())
            ? 1
            : 0;
    cluster_.input([&](auto& core) { core.end_lease(next.offer.lease, next.outcome); });
  } else if (cluster_.ledger().caller_of(next.offer.lease) && shared_.stormy && shared_.one_in(8)) {
    cluster_.input([&](auto& core) {
      core.grant(next.offer.lease, failure{errc::out_of_memory, no_rank, "it could not be mapped"});
    });
  } else if (cluster_.ledger().caller_of(next.offer.lease)) {
    cluster_.input([&](auto& core) { core.grant(next.offer.lease, std::nullopt); });
    sent.held = true;
    if (!sent.unmodelled)
      begin_use(next);
    leases_.push_back(std::move(next));
  }
  return true;
}

/// Reads or writes the range, and notes that for the model. A writer may also leave it alone, or
/// leave it in pieces.
void client::begin_use(lease& granted) {
  auto& sent = requests_[granted.caller];
  const auto& what = sent.what;
  auto& contents = granted.contents;
  granted.incarnation = cluster_.incarnation_of(what.ranks.front());
  while (contents.size() < what.block)
    contents.push_back(shared_.at(granted.offer.memory, contents.size(), granted.incarnation));
  sent.use = {{}, what.ranks, contents};
  ++shared_.marks["a lease used"];
  if (!what.output(0))
    return;
  if (shared_.one_in(6)) {
    granted.outcome = lease_outcome::untouched;
    sent.use = {failure{errc::cancelled}};
    return;
  }
  contents = what.result(0, {contents});
  for (std::size_t i = 0; i < contents.size(); ++i)
    shared_.at(granted.offer.memory, i, granted.incarnation) = contents[i];
  if (shared_.one_in(6)) {
    granted.outcome = lease_outcome::lost;
    sent.use = {failure{errc::cancelled, no_rank, {}, effect::outputs_lost, {}, {buffer_id{}}}};
    ++shared_.marks["a lease that lost its range"];
  }
}

void client::borrow_large() {
  cluster_.input([&](auto& core) {
    core.borrow(open({.unmodelled = true}, manner{}.timeout), 0, dtype::u8, 16 * mib, gib);
  });
}

/// Some are cancelled, so that a refusal finds another request at the head of the queue.
void client::ask_for_large_arenas() {
  for (bool more = true; more;) {
    const auto kind = shared_.one_in(3) ? memory_kind::host : memory_kind::device;
    const auto terms =
        open({.what = {.ranks = {0}}, .unmodelled = true, .needs = kind}, manner{}.timeout);
    cluster_.input(
        [&](auto& core) { core.allocate(terms, 0, dtype::u8, hardware::small_arena + 1, kind); });
    more = shared_.one_in(2);
    if (more)
      cluster_.input([&](auto& core) { core.cancel(terms.tag); });
  }
}

void client::ask_too_much() {
  if (shared_.small_arenas && shared_.one_in(2)) {
    ask_for_large_arenas();
    return;
  }
  const auto terms = open({.what = {.ranks = {0}}, .unmodelled = true}, manner{}.timeout);
  const auto scale = [&](program_writer& to) {
    return to.add(built_in_call{opcode::scale, large_, large_, {dtype::u8, 2}});
  };
  shared_.marks["too large while scratch is taken"] +=
      cluster_.ledger().rank(0).scratch_used != 0 ? 1 : 0;
  switch (chaos::below(shared_.random, 4)) {
  case 0:
    cluster_.input([&](auto& core) { core.allocate(terms, 0, dtype::u8, large_.count); });
    break;
  case 1:
    cluster_.input(
        [&](auto& core) { core.allocate(terms, 0, dtype::u8, large_.count, memory_kind::host); });
    break;
  case 2:
    cluster_.input([&](auto& core) { core.download(terms, large_, {.bytes = large_.count}); });
    break;
  default:
    cluster_.input([&](auto& core) { core.compute(terms, {"scale", {}, false, {}, scale}); });
  }
  const auto& sent = requests_.back();
  const auto code =
      sent.reply && sent.reply->error ? std::optional{sent.reply->error->code} : std::nullopt;
  require(code == errc::out_of_memory || (code && cluster_.down(0)), sent.what,
          "what can never fit is refused at once");
}

} // namespace regroup::sim
