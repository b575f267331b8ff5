#include "actors/served/mapped_memory.hpp"

#include "runtime/service/lease_state.hpp"

#include <regroup/error.hpp>

namespace regroup::served {
namespace {

using mapped_ptr = std::shared_ptr<std::byte>;

} // namespace

mapped_memory::mapped_memory(std::shared_ptr<const client_presence> presence)
    : presence_{std::move(presence)},
      mapper_{std::make_shared<runtime::memory_mapper>(
          std::make_shared<runtime::worker_source>(runtime::worker_executable({})))} {}

void mapped_memory::open(const granted_lease& granted, const any_buffer& leased,
                         const std::shared_ptr<channel>& to_server, const delivery& then) {
  using enum runtime::lease_outcome;
  reach(granted.place, [self = shared_from_this(), number = granted.number, leased, to_server,
                        then](const auto& outcome, int device) {
    if (!self->hand_out(number)) {
      then(caf::make_message(
          make_error({errc::world_stopped, no_rank, "the connection is closing"})));
      return;
    }
    if (const auto* problem = std::get_if<failure>(&outcome)) {
      self->end_lease(*to_server, number, untouched);
      then(caf::make_message(make_error({problem->code, leased.rank(), problem->cause})));
      return;
    }
    const auto memory = std::get<mapped_ptr>(outcome);
    auto finish = [=](void* stream, bool now, bool touched) {
      if (to_server->is_inherited())
        return;
      self->begin_ending(number);
      const auto end = [self, number, to_server, touched,
                        kept = memory](const std::optional<failure>& problem) {
        const auto unharmed = touched ? written : untouched;
        self->end_lease(*to_server, number, problem ? lost : unharmed);
      };
      if (device == host_memory)
        end(std::nullopt);
      else
        self->mapper_->await_stream(device, stream, now, end);
    };
    then(caf::make_message(leased_buffer{
        std::make_shared<leased_buffer::state>(leased, memory, device, std::move(finish))}));
    self->note_arrived(number);
  });
}

void mapped_memory::open(const granted_host_buffer& granted, const delivery& then) {
  reach(granted.place, [handle = granted.handle, then](const auto& outcome, int) {
    if (const auto* problem = std::get_if<failure>(&outcome))
      then(caf::make_message(
          make_error({problem->code, handle.rank(), problem->cause, effect::rolled_back})));
    else
      then(caf::make_message(host_buffer{handle, std::get<mapped_ptr>(outcome)}));
  });
}

/// The pointer keeps the server from taking the memory back, even once the connection is over.
void mapped_memory::reach(const memory_place& where, const reached& then) {
  if (where.arena == 0) {
    then(nullptr, host_memory);
    return;
  }
  if (auto descriptor = where.is_new ? presence_->receive() : runtime::unique_fd{})
    arenas_[where.arena] = std::make_shared<runtime::service_arena>(
        std::make_shared<runtime::unique_fd>(std::move(descriptor)), where.arena_bytes);
  auto problem = mapper_->start();
  const auto known = arenas_.find(where.arena);
  if (known == arenas_.end())
    problem = {errc::out_of_memory, no_rank,
               "this process had no descriptor for the memory: raise ulimit -n, and connect again"};
  if (problem) {
    then(*problem, host_memory);
    return;
  }
  mapper_->reach(
      known->second, where.gpu, where.offset,
      [arena = known->second, presence = presence_, then](auto outcome) {
        if (auto* memory = std::get_if<mapped_ptr>(&outcome))
          *memory = {std::make_shared<std::pair<mapped_ptr, decltype(presence)>>(*memory, presence),
                     memory->get()};
        then(outcome, arena->device);
      });
}

bool mapped_memory::hand_out(std::uint64_t lease) {
  const std::scoped_lock lock{mutex_};
  return !leaving_ && leases_.emplace(lease, stage::arriving).second;
}

void mapped_memory::note_arrived(std::uint64_t lease) {
  const std::scoped_lock lock{mutex_};
  if (const auto own = leases_.find(lease); own != leases_.end() && own->second == stage::arriving)
    own->second = stage::held;
  settled_.notify_all();
}

void mapped_memory::begin_ending(std::uint64_t lease) {
  const std::scoped_lock lock{mutex_};
  leases_.at(lease) = stage::ending;
}

void mapped_memory::end_lease(channel& to_server, std::uint64_t lease, runtime::lease_outcome how) {
  const std::scoped_lock lock{mutex_};
  leases_.erase(lease);
  to_server.send(notice(frame_kind::end_lease, {lease, static_cast<std::uint64_t>(how)}), true);
  settled_.notify_all();
}

void mapped_memory::leave(channel& to_server, duration limit) {
  std::unique_lock lock{mutex_};
  leaving_ = true;
  settled_.wait_until(lock, runtime::later(std::chrono::steady_clock::now(), limit), [this] {
    return std::ranges::all_of(leases_,
                               [](const auto& each) { return each.second == stage::held; });
  });
  frame_writer held{frame_kind::last_leases};
  held.put_count(leases_.size(), sizeof(std::uint64_t));
  for (const auto& [number, now] : leases_)
    held.put_number(number);
  to_server.send(held.finish());
}

void mapped_memory::finish() {
  arenas_.clear();
  mapper_->finish();
  presence_.reset();
}

} // namespace regroup::served
