#include "tests/simulator/client.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace regroup::sim {

using namespace runtime;
using namespace std::chrono_literals;
using chaos::action;
using chaos::below;
using chaos::buffers_per_rank;
using chaos::verb;

client::client(const config& settings, hardware& shared, std::size_t size)
    : settings_{settings}, shared_{shared}, size_{size}, cluster_{settings, shared, *this},
      model_{settings.ranks, size}, buffers_(static_cast<std::size_t>(settings.ranks)) {
  shared.stormy = false;
  cluster_.on_sent = [this](std::uint64_t tag) { on_sent(tag); };
  cluster_.on_hopeless = [this](std::uint64_t tag) {
    require(requests_.at(tag - 1).reply.has_value(), {},
            "what no worker can ever hold is refused at once");
  };
  cluster_.on_wiped = [this](rank_id rank) { on_wiped(rank); };
  std::vector<rank_id> all(buffers_.size());
  std::iota(all.begin(), all.end(), 0);
  teams_ = {{"", all}, {"back", {all.rbegin(), all.rend() - (all.size() > 2 ? 1 : 0)}}};
  cluster_.input([&](auto& core) {
    core.create_team(open({.unmodelled = true}, 1h), teams_[1].first, teams_[1].second);
  });
  for (std::size_t i = 0; i < all.size() * buffers_per_rank; ++i)
    allocate(all[i / buffers_per_rank]);
  borrow_large();
  drain();
}

terms client::open(request made, duration timeout) {
  made.deadline = cluster_.now() + timeout;
  made.patient = timeout >= 1h;
  made.owed = 1;
  const auto& kept = requests_.emplace_back(std::move(made));
  return {static_cast<caller_id>(requests_.size() - 1),
          kept.deadline,
          kept.chain,
          kept.what.all_or_nothing,
          requests_.size(),
          kept.what.may_shrink,
          kept.what.replayable,
          false,
          kept.what.priority};
}

void client::allocate(rank_id rank) {
  cluster_.input([&](auto& core) {
    core.allocate(open({.what = {.ranks = {rank}}, .unmodelled = true}, 1000h), rank, dtype::u32,
                  size_);
  });
}

buffer_id client::id_of(const chaos::extent& where) const {
  auto id = buffers_[static_cast<std::size_t>(where.rank)][where.buffer];
  id.offset = where.offset;
  id.count = where.count;
  return id;
}

void client::send(action what, const manner& how) {
  // The actor in front of the ledger refuses what comes after a chain has failed.
  if (broken_chains_.contains(chain_))
    ++chain_;
  const auto bytes =
      std::make_shared<words>(what.what == verb::download ? words(what.block) : what.data);
  const bool program = what.computes();
  const bool collective = what.collective();
  const auto terms = open({.what = std::move(what),
                           .chain = how.chained ? chain_ : 0,
                           .bytes = bytes,
                           .task = how.task,
                           .others = how.others},
                          how.timeout);
  if (how.leased)
    submit_lease(terms);
  else if (program)
    submit_program(terms, how);
  else
    collective ? submit_collective(terms, how) : submit_transfer(terms);
}

void client::submit_transfer(const terms& terms) {
  const auto& sent = requests_.back();
  auto* memory = reinterpret_cast<std::byte*>(sent.bytes->data());
  const payload data{sent.bytes, memory, memory, sent.bytes->size() * sizeof(word)};
  const auto from = sent.what.input(0);
  const auto to = sent.what.output(0);
  if (from && to)
    cluster_.input([&](auto& core) { core.copy(terms, id_of(*from), id_of(*to)); });
  else if (to)
    cluster_.input([&](auto& core) { core.upload(terms, id_of(*to), dtype::u32, data); });
  else
    cluster_.input([&](auto& core) { core.download(terms, id_of(from.value()), data); });
}

void client::send_random() {
  auto& random = shared_.random;
  const auto rank = static_cast<rank_id>(below(random, buffers_.size()));
  check_barriers();
  if (shared_.one_in(16)) {
    shared_.one_in(4) ? ask_too_much() : step_to_barrier();
    return;
  }
  if (shared_.one_in(12)) {
    shared_.one_in(2) ? allocate(rank) : replace_buffer();
    return;
  }
  if (shared_.one_in(24)) {
    cluster_.input([&](auto& core) { core.cancel(requests_.size() - below(random, 4)); });
    return;
  }
  if (shared_.one_in(4)) {
    const auto buffer = below(random, buffers_per_rank);
    send(shared_.one_in(2) ? chaos::upload_all(random, rank, buffer, size_)
                           : chaos::download_all(rank, buffer, size_),
         {.leased = shared_.one_in(6)});
    return;
  }
  auto [name, ranks] = teams_[below(random, teams_.size())];
  const auto is_down = [&](rank_id each) { return cluster_.down(each); };
  const bool shrinks = settings_.on_rank_loss == loss_policy::shrink;
  const bool for_survivors = shrinks && shared_.one_in(2) && !std::ranges::all_of(ranks, is_down) &&
                             std::erase_if(ranks, is_down) != 0;
  auto next = chaos::random_action(random, ranks, size_);
  next.may_shrink = next.collective() && shared_.one_in(2);
  next.joined =
      next.what > verb::send_recv && !next.users_code() && !for_survivors && shared_.one_in(4);
  shared_.marks["a request for the survivors"] += for_survivors ? 1 : 0;
  const duration timeout = shared_.one_in(4) ? duration{1ms * below(random, 8)} : 1000h;
  const bool chained = !next.joined && shared_.one_in(3);
  const bool leasable =
      next.what <= verb::download || (next.what == verb::mix && next.from == next.to);
  const bool leased = leasable && shared_.one_in(4);
  const auto task = next.users_code() && !leased && shared_.one_in(5)
                        ? std::array{task_kind::faults, task_kind::fails}.at(below(random, 2))
                        : task_kind::sound;
  maybe_scale(next);
  if (next.what == verb::all_reduce && next.from == next.to && shared_.one_in(3) &&
      next.scaled != chaos::scaling::by_buffer)
    next.apart = ranks.back();
  auto others = random_group(next);
  const bool named_by_steps =
      next.what == verb::step && !name.empty() && !for_survivors && shared_.one_in(2);
  send(std::move(next), {timeout, name, chained, task, leased, std::move(others), named_by_steps});
}

/// Requests that are open keep the old buffer, and later ones get one that has been allocated.
void client::replace_buffer() {
  const auto rank = below(shared_.random, buffers_.size());
  auto& own = buffers_[rank];
  if (own.size() == buffers_per_rank)
    return;
  const auto buffer = below(shared_.random, buffers_per_rank);
  const auto old = std::exchange(own[buffer], own.back());
  own.pop_back();
  requests_.push_back({.what = {.ranks = {static_cast<rank_id>(rank)}, .to = buffer},
                       .renews = true,
                       .wipes = wiped_.contains(own[buffer].allocation.serial)});
  cluster_.input([&](auto& core) { core.release(old.allocation); });
}

void client::on_wiped(rank_id rank) {
  last_down_[rank] = requests_.size();
  for (const auto& each : buffers_[static_cast<std::size_t>(rank)])
    wiped_.insert(each.allocation.serial);
  for (std::size_t buffer = 0; buffer < buffers_per_rank; ++buffer)
    requests_.push_back({.what = {.ranks = {rank}, .to = buffer}, .renews = true, .wipes = true});
}

void client::on_sent(std::uint64_t tag) {
  auto& sent = requests_.at(tag - 1);
  if (!std::exchange(sent.started, true))
    require(cluster_.now() < sent.deadline && !sent.reply, sent.what, "expired work never starts");
}

client::request& client::answer(caller_id caller, chaos::outcome reply) {
  auto& sent = requests_.at(caller);
  require(sent.owed-- != 0, sent.what, "a request gets one reply");
  require(cluster_.now() <= sent.deadline, sent.what, "a reply comes by its deadline");
  if (sent.reply)
    require(!sent.reply->error == !reply.error, sent.what, "a join has one outcome");
  sent.reply = std::move(reply);
  sent.answered_at = requests_.size();
  return sent;
}

void client::succeed(caller_id caller, const success& result) {
  const auto& bytes = requests_.at(caller).bytes;
  const auto& sent =
      answer(caller, {{}, {result.ranks.begin(), result.ranks.end()}, bytes ? *bytes : words{}});
  require(sent.task == task_kind::sound ||
              std::ranges::count(result.ranks, sent.what.ranks.back()) == 0,
          sent.what, "a bad task fails");
  require(!sent.bystander || result.attempts == 1, sent.what, "a bystander is not replayed");
  require(result.attempts == 1 || !sent.what.users_code() || sent.what.replayable, sent.what,
          "users' code is replayed only if it may be");
  if (sent.what.users_code() && result.attempts > 1)
    ++shared_.marks[sent.what.from == sent.what.to ? "a replay from a backup" : "a task replayed"];
  if (sent.follows) {
    require(!must_wait(sent, false), sent.what, "a barrier passes after the requests before it");
    ++shared_.marks["a barrier passed"];
  }
  if (!sent.others.empty() && result.attempts > 1)
    ++shared_.marks["a group replayed"];
  if (sent.what.scaled != chaos::scaling::none && result.attempts > 1)
    ++shared_.marks["a PreMulSum replayed"];
  if (result.in_host_memory)
    on_host_ = result.buffer;
  else if (result.buffer.count > size_)
    large_ = result.buffer;
  else if (result.buffer.world != 0)
    buffers_[static_cast<std::size_t>(result.buffer.rank)].push_back(result.buffer);
  for (const auto rank : sent.what.ranks) {
    require(was_down(rank, caller) || !sent.what.collective() ||
                std::ranges::count(result.ranks, rank) == 1,
            sent.what, "only a rank that has been down is left out");
  }
  if (!sent.what.collective() || result.ranks.size() >= sent.what.ranks.size())
    return;
  std::string mark = sent.what.users_code() ? "a sequence shrunk" : "shrunk";
  if (sent.what.what == verb::send_recv)
    mark = "a send_recv without a third rank";
  ++shared_.marks[mark + (result.attempts > 1 ? " after a fault" : "")];
}

bool client::was_down(rank_id rank, caller_id since) {
  return cluster_.down(rank) || last_down_[rank] > since;
}

void client::check_loss(caller_id caller, const failure& why) {
  const auto& a = requests_.at(caller).what;
  if (why.code == errc::rank_down && a.what == verb::send_recv)
    require(was_down(a.ranks[a.root], caller) || was_down(a.ranks[a.peer], caller), a,
            "a send_recv outlives a third rank");
}

void client::fail(caller_id caller, failure why) {
  const auto& sent = answer(caller, {why, why.ranks.to_vector()});
  require(!must_succeed_ && (!sent.patient || why.code != errc::deadline_exceeded), sent.what,
          "requests make progress without faults: " + to_string(why));
  // The model sees whether a worker has begun what was cancelled after it was sent.
  const bool withheld = sent.started && why.code == errc::cancelled && sent.what.computes();
  require(!sent.started || withheld || why.effect != effect::not_started, sent.what,
          "not_started is true");
  shared_.marks["cancelled in a worker"] += withheld ? 1 : 0;
  const auto other_kind = sent.needs == memory_kind::host ? memory_kind::device : memory_kind::host;
  require(!why.cause.ends_with(cluster::lack_of(other_kind)), sent.what,
          "a request is refused only for the kind of memory that it needs");
  check_blame(sent, why);
  check_loss(caller, why);
  ++shared_.marks["a failure"];
  ++shared_.marks[fmt::format("{} {}", name_of(why.code), name_of(why.effect))];
  if (sent.chain != 0)
    broken_chains_.insert(sent.chain);
}

void client::tell(const event& news) {
  ++shared_.marks[fmt::format("a {}", name_of(news.kind))];
}

void client::check() {
  for (rank_id rank = 0; rank < settings_.ranks; ++rank) {
    if (cluster_.down(rank))
      last_down_[rank] = requests_.size();
  }
  for (; checked_ < requests_.size() && requests_[checked_].owed == 0; ++checked_) {
    const auto& next = requests_[checked_];
    if (next.held)
      return;
    if (next.renews)
      model_.renew(next.what.ranks.front(), next.what.to);
    if (next.wipes)
      model_.lose(next.what.ranks.front(), next.what.to);
    if (next.renews || next.unmodelled)
      continue;
    const auto& reply = next.use ? *next.use : next.reply.value();
    auto group = next.others;
    if (!group.empty())
      group.push_back(next.what);
    if (const auto found =
            group.empty() ? model_.settle(next.what, reply) : model_.settle_group(group, reply))
      throw violation{(found->torn ? "torn: " : "wrong: ") + found->text + history()};
    check_order(checked_);
  }
}

std::string client::history() const {
  std::string text;
  for (auto i = checked_ - std::min<std::size_t>(checked_, 60); i <= checked_; ++i) {
    const auto& [what, reply] = std::tie(requests_[i].what, requests_[i].reply);
    if (requests_[i].started && !requests_[i].unmodelled && reply)
      text += fmt::format("\n  {}{}{}: {}", to_string(what), what.may_shrink ? ", may shrink" : "",
                          what.all_or_nothing ? "" : ", waived",
                          reply->error ? to_string(*reply->error) : "done");
  }
  return text;
}

void client::check_order(std::size_t index) {
  const auto& own = requests_[index];
  const auto& error = own.reply.value().error;
  const bool ran = !error || error->effect != effect::not_started;
  require(!ran || !checked_broken_.contains(own.chain), own.what,
          "nothing runs after its chain has failed");
  if (error && own.chain != 0)
    checked_broken_.insert(own.chain);
  const auto& before = requests_[index - 1];
  if (before.renews || before.unmodelled || before.answered_at <= index || own.what.may_shrink ||
      before.what.may_shrink)
    return;
  const auto& earlier = before.reply.value().error;
  if (earlier && earlier->effect != effect::committed && own.what.reads_output_of(before.what))
    require(!ran, own.what, "a failure reaches those that read its outputs");
}

void client::drain() {
  for (;;) {
    for (bool moved = true; moved;) {
      moved = cluster_.move() || serve_lease();
      if (!moved)
        cluster_.input([&](auto& core) { moved = core.check_spares(); });
    }
    if (!cluster_.ledger().expects_reports())
      break;
    if (cluster_.ledger().next_wakeup() == never)
      throw violation{"the ledger waits for what will never come"};
    cluster_.pass(std::max<duration>(cluster_.ledger().next_wakeup() - cluster_.now(), 1ns));
  }
  check();
  if (checked_ != requests_.size())
    throw violation{to_string(requests_[checked_].what) + ": it was never answered"};
}

void client::read_all() {
  for (rank_id rank = 0; rank < settings_.ranks; ++rank) {
    for (std::size_t buffer = 0; buffer < buffers_per_rank; ++buffer)
      send(chaos::download_all(rank, buffer, size_));
  }
  drain();
}

void client::demand_success(int requests) {
  must_succeed_ = true;
  for (rank_id rank = 0; rank < settings_.ranks; ++rank) {
    for (std::size_t buffer = 0; buffer < buffers_per_rank; ++buffer)
      send(chaos::upload_all(shared_.random, rank, buffer, size_));
  }
  while (requests-- != 0) {
    const auto& [name, ranks] = teams_[below(shared_.random, teams_.size())];
    send(chaos::random_action(shared_.random, ranks, size_), {.team = name});
  }
  drain();
}

void client::release_all() {
  cluster_.input([&](auto& core) { core.release(large_.allocation); });
  for (rank_id rank = 0; rank < settings_.ranks; ++rank) {
    for (const auto& each : buffers_[static_cast<std::size_t>(rank)])
      cluster_.input([&](auto& core) { core.release(each.allocation); });
    if (cluster_.ledger().rank(rank).memory.used() != 0 ||
        cluster_.ledger().rank(rank).scratch_used != 0)
      throw violation{"memory is still taken after all buffers have been freed"};
  }
  if (cluster_.ledger().live_buffers() + cluster_.ledger().staged_bytes() +
          cluster_.ledger().unanswered() + cluster_.ledger().claims() !=
      0)
    throw violation{"the ledger still counts buffers, bytes, requests or claims"};
}

} // namespace regroup::sim
