#include "actors/served/session.hpp"

#include "actors/messages.hpp"

#include <caf/actor_companion.hpp>
#include <caf/actor_system.hpp>

namespace regroup::served {

session::session(served_world served, client_status who, std::shared_ptr<channel> link,
                 std::unique_ptr<lent_memory> memory)
    : served_{std::move(served)}, link_{std::move(link)}, who_{std::move(who)},
      memory_{std::move(memory)} {}

void session::start() {
  sender_ = served_.world.home_system().spawn<caf::actor_companion>();
  caf::actor_cast<caf::actor_companion*>(sender_)->on_enqueue(
      [self = shared_from_this()](caf::mailbox_element_ptr mail) {
        self->answer(mail->mid.is_response() ? mail->mid.request_id().integer_value() : 0,
                     compat::take_content(*mail));
      });
  link_->arriving().allow(largest_request, served_.terms.max_staged_bytes);
  const std::scoped_lock lock{mutex_};
  send_reply(0, served_.terms);
}

void session::take(const frame& next) {
  if (frame_reader from{next}; from.kind() == frame_kind::request) {
    read_request(next);
  } else {
    pass_on();
    take_notice(from);
  }
}

/// An actor that has ended answers at once, so no lock is held.
void session::pass_on() {
  for (auto& [receiver, id, request] : std::exchange(arrived_, {}))
    compat::enqueue_request(*caf::actor_cast<caf::abstract_actor*>(receiver), sender_, id,
                            std::move(request));
}

void session::read_request(const frame& next) {
  constexpr std::uint64_t most_ids = std::uint64_t{1} << 56U;
  auto [about, request, own_cost, wanted_device] =
      take_request(next, {handles_, sender_.address(), std::bind_front(&session::chain_for, this),
                          memory_ != nullptr});
  if (about.id <= std::exchange(last_id_, about.id) || about.id > most_ids)
    throw bad_frame{"its requests are not numbered in order"};
  const std::scoped_lock lock{mutex_};
  if (about.device != no_rank && !devices_.contains(about.device))
    throw bad_frame{"it has asked a device that it has no handle to"};
  if (const auto refusal = allowance_.add(own_cost)) {
    leave_chain(about.chain, &*refusal);
    send_reply(about.id, *refusal);
    return;
  }
  open_[about.id] = {own_cost, about.chain, wanted_device};
  arrived_.push_back({about.device == no_rank ? served_.world : devices_.at(about.device), about.id,
                      std::move(request)});
}

chain session::chain_for(const envelope& about) {
  if (about.chain == 0)
    return {};
  const std::scoped_lock lock{mutex_};
  // Each chain has an open request, or a reply on its way.
  if (constexpr std::size_t joins = 65536;
      chains_.size() > joins && chains_.size() - joins > served_.terms.max_open_requests)
    throw bad_frame{"it holds too many chains"};
  auto& own = chains_[about.chain];
  ++own.requests;
  if (!own.broken_by && !about.broken_by)
    return own.chain;
  auto broken = chain::create();
  broken.break_with(own.broken_by ? *own.broken_by : *about.broken_by);
  return broken;
}

void session::leave_chain(std::uint64_t id, const failure* problem) {
  const auto own = chains_.find(id);
  if (own == chains_.end())
    return;
  if (problem != nullptr && !own->second.broken_by)
    own->second.broken_by = *problem;
  if (--own->second.requests == 0 && !own->second.broken_by)
    chains_.erase(own);
}

void session::take_notice(frame_reader& from) {
  using enum frame_kind;
  const auto kind = from.kind();
  const auto number = from.take_number();
  const std::scoped_lock lock{mutex_};
  if (kind == release_buffer || kind == release_code || kind == release_sequence) {
    handles_.release(kind, number);
    if (memory_ && kind == release_buffer)
      memory_->release_buffer(number);
  } else if (kind == release_chain) {
    if (const auto own = chains_.find(number); own != chains_.end() && own->second.requests == 0)
      chains_.erase(own);
  } else if (kind == end_lease && memory_) {
    memory_->end_lease(number, from.take_number());
  } else if (kind == last_leases && memory_ && number <= memory_->leases()) {
    std::set<std::uint64_t> held;
    for (auto left = number; left != 0; --left)
      held.insert(from.take_number());
    memory_->keep_only(held);
  } else {
    throw bad_frame{"it has sent a kind of frame that is not for a server"};
  }
  from.finish();
}

void session::answer(std::uint64_t id, const caf::message& message) {
  auto reply = plain_reply(message);
  if (auto* now = reply ? std::get_if<world_status>(&*reply) : nullptr)
    now->clients = served_.list_clients();
  if (auto* all = reply ? std::get_if<world_metrics>(&*reply) : nullptr)
    all->status.clients = served_.list_clients();
  const std::scoped_lock lock{mutex_};
  const auto request = open_.extract(id);
  if (!who_.connected || (!reply && !request))
    return;
  if (!reply)
    reply = special_reply(message, request.mapped().wanted_device);
  if (request) {
    allowance_.remove(request.mapped().cost);
    leave_chain(request.mapped().chain, std::get_if<failure>(&*reply));
  }
  send_reply(id, *reply);
}

any_reply session::special_reply(const caf::message& message, rank_id wanted_device) {
  if (message.match_elements<service::exported_lease>())
    return memory_->lend(message.get_as<service::exported_lease>(0));
  if (message.match_elements<host_buffer>())
    return memory_->lend(message.get_as<host_buffer>(0));
  devices_[wanted_device] = caf::actor_cast<caf::actor>(message.get_as<device_actor>(0));
  return granted_device{wanted_device};
}

/// A client that keeps to its allowance and reads at all never has this much waiting.
void session::send_reply(std::uint64_t id, const any_reply& reply) try {
  link_->send(write_reply(id, reply, handles_), open_.empty());
  const auto backlog = link_->backlog();
  if (backlog - std::min(backlog, served_.terms.max_staged_bytes) > 2 * largest_request)
    link_->hang_up();
} catch (const std::exception&) {
  link_->hang_up(); // this may be the world's thread, which must go on
}

void session::disconnect() {
  pass_on();
  std::unique_lock lock{mutex_};
  who_.connected = false;
  handles_.release_all();
  chains_.clear();
  const auto devices = std::exchange(devices_, {});
  lock.unlock();
  served_.world = sender_ = nullptr;
}

bool session::tend() {
  const std::scoped_lock lock{mutex_};
  if (memory_ && !who_.connected && !memory_->is_in_use())
    memory_.reset();
  if (!memory_)
    return false;
  for (const auto number : memory_->take_gone_arenas())
    link_->send(notice(frame_kind::arena_gone, {number}));
  return !who_.connected || memory_->has_arenas() || !open_.empty();
}

client_status session::describe() const {
  const std::scoped_lock lock{mutex_};
  auto now = who_;
  now.open_requests = open_.size();
  now.buffers = handles_.buffers();
  now.leases = memory_ ? memory_->leases() : 0;
  return now;
}

} // namespace regroup::served
