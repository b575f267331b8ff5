#include "actors/served/connection.hpp"

#include "actors/served/requests.hpp"
#include "runtime/base/overloaded.hpp"

namespace regroup::served {
namespace {

using steady = std::chrono::steady_clock;

/// The server's own answer at a deadline says more, so it gets this long to arrive.
constexpr std::chrono::milliseconds reply_grace{500};

caf::message as_error(failure why) {
  return caf::make_message(make_error(std::move(why)));
}

} // namespace

connection::connection(std::shared_ptr<channel> link, std::shared_ptr<mapped_memory> memory,
                       hooks owner)
    : link_{std::move(link)}, memory_{std::move(memory)}, owner_{std::move(owner)} {}

void connection::submit(const asker& who, rank_id device, caf::message request) {
  std::unique_lock lock{mutex_};
  auto refusal = send(who, device, request);
  const auto due = open_.first_due().first;
  const bool sooner = due < alarm_;
  alarm_ = sooner ? time_point::min() : alarm_;
  lock.unlock();
  if (sooner)
    link_->run_in_broker(owner_.keep_time);
  if (refusal)
    who.answer(as_error(std::move(*refusal)));
}

std::optional<failure> connection::send(const asker& who, rank_id device, caf::message& request) {
  if (auto refusal = listeners_.note(request, device))
    return refusal;
  const auto now = steady::now();
  const auto& world = terms_.value();
  auto [made, own_cost, in_chain, deadline, defines, refusal] = write_request(
      request, {{++last_id_, device}, world, *handles_, memory_ != nullptr, clock_offset_, now});
  refusal = refusal ? refusal : allowance_.add(own_cost);
  if (!refusal && defines.steps())
    handles_->add_sequence(defines, made.head.size());
  if (!refusal && !link_->send(std::move(made), open_.empty())) {
    allowance_.remove(own_cost);
    refusal = {errc::world_stopped, no_rank, lost_because_};
  }
  if (refusal) {
    in_chain.break_with(*refusal);
    return refusal;
  }
  const bool patient = request.match_elements<wait_at_barrier>();
  open_.add(last_id_,
            {who, own_cost, in_chain, now,
             patient ? runtime::later(now, world.timeout / 2)
                     : runtime::later(std::max(deadline, now), reply_grace),
             request.match_elements<lease>() ? request.get_as<lease>(0).buffer : any_buffer{},
             patient});
  return std::nullopt;
}

void connection::take(const frame& next) {
  heard_ = steady::now();
  if (!std::exchange(greeted_, true)) {
    if (auto problem = check_hello(next, "server"))
      throw request_failed{{errc::start_failed, no_rank, std::move(*problem)}};
    link_->arriving().allow(largest_reply, std::numeric_limits<std::size_t>::max());
    return;
  }
  frame_reader from{next};
  if (from.kind() == frame_kind::arena_gone && memory_) {
    memory_->forget_arena(from.take_number());
    return;
  }
  if (from.kind() != frame_kind::reply)
    throw bad_frame{"it has sent a kind of frame that is not for a client"};
  auto read = take_reply(next, *handles_, clock_offset_);
  if (const auto* welcome = std::get_if<world_terms>(&read.reply); welcome != nullptr && !terms_) {
    const std::scoped_lock lock{mutex_};
    allowance_ = allowance{terms_.emplace(*welcome)};
    note_clock(began_, read.written, heard_);
  } else if (read.id == 0) {
    take_news(read.reply);
  } else {
    take_answer(read);
  }
}

/// On one machine the offset stays 0, and elsewhere within a round trip of the truth.
void connection::note_clock(time_point sent, time_point written, time_point received) {
  clock_offset_ = std::min(std::max(clock_offset_, written - received), written - sent);
}

void connection::take_answer(read_reply& read) {
  std::unique_lock lock{mutex_};
  const auto& request = open_.at(read.id);
  note_clock(request.sent, read.written, heard_);
  const auto leased = request.leased;
  lock.unlock();
  const auto id = read.id;
  const auto later = [&] {
    if (!memory_)
      throw bad_frame{"it has sent memory to another machine"};
    return std::bind_front(&connection::answer, shared_from_this(), id);
  };
  std::visit(runtime::overloaded{
                 [&](failure& why) { answer(id, as_error(std::move(why))); },
                 [&](granted_lease& granted) {
                   const auto then = later();
                   memory_->open(granted, leased, link_, then);
                 },
                 [&](granted_host_buffer& granted) {
                   const auto then = later();
                   memory_->open(granted, then);
                 },
                 [&](granted_device& granted) {
                   answer(id, caf::make_message(
                                  caf::actor_cast<device_actor>(owner_.device(granted.rank))));
                 },
                 [](world_terms&) { throw bad_frame{"it has welcomed this client twice"}; },
                 [&](auto& plain) { answer(id, caf::make_message(std::move(plain))); },
             },
             read.reply);
}

void connection::take_news(const any_reply& news) {
  const auto tell = [&](rank_id device, const auto& what) {
    std::unique_lock lock{mutex_};
    const auto all = listeners_.of(device);
    lock.unlock();
    for (const auto& each : all)
      actors::notify<caf::actor>(each, what);
  };
  if (const auto* happened = std::get_if<event>(&news))
    tell(no_rank, *happened);
  else if (const auto* device = std::get_if<device_status>(&news))
    tell(device->rank, *device);
  else if (const auto* refusal = std::get_if<failure>(&news))
    throw request_failed{*refusal};
}

void connection::answer(std::uint64_t id, caf::message reply) {
  std::unique_lock lock{mutex_};
  if (!open_.has(id))
    return; // the server was lost while memory was being mapped
  const auto over = open_.remove(id);
  allowance_.remove(over.cost);
  if (over.chain && reply.match_elements<caf::error>())
    over.chain.break_with(failure_of(reply.get_as<caf::error>(0)));
  if (over.chain.broken_by() && !open_.has_chain(over.chain))
    link_->send(notice(frame_kind::release_chain, {over.chain.id()}));
  lock.unlock();
  over.who.answer(std::move(reply));
}

time_point connection::expire() {
  const failure why{errc::deadline_exceeded, no_rank,
                    "the deadline passed, and the server has not answered", effect::unknown};
  const auto now = steady::now();
  std::vector<asker> overdue;
  std::unique_lock lock{mutex_};
  for (bool probed = false; open_.first_due().first <= now;) {
    const auto id = open_.first_due().second;
    const auto timeout = terms_.value().timeout;
    auto& request = open_.at(id);
    if (request.patient && now - std::max(heard_, request.sent) - reply_grace < timeout) {
      open_.postpone(id, runtime::later(now, std::max<duration>(timeout / 4, reply_grace / 10)));
      if (auto probe = caf::make_message(health{}); !std::exchange(probed, true))
        send({}, no_rank, probe);
      continue;
    }
    open_.postpone(id, std::nullopt);
    request.chain.break_with(why);
    overdue.push_back(std::exchange(request.who, {}));
  }
  const auto next = alarm_ = open_.first_due().first;
  lock.unlock();
  for (const auto& each : overdue)
    each.answer(as_error(why));
  return next;
}

void connection::lose(const std::string& cause) {
  const failure why{errc::world_stopped, no_rank, cause, effect::unknown};
  std::vector<open_requests::request> all;
  std::unique_lock lock{mutex_};
  lost_because_ = cause;
  lock.unlock();
  link_->close();
  lock.lock();
  while (!open_.empty())
    all.emplace_back(open_.remove(open_.any())).chain.break_with(why);
  allowance_ = allowance{};
  lock.unlock();
  std::ranges::sort(all, {}, &open_requests::request::sent);
  for (const auto& each : all)
    each.who.answer(as_error(why));
}

} // namespace regroup::served
