#include "runtime/service/actor_table.hpp"

#include "runtime/base/names.hpp"

namespace regroup::service {
namespace {

using runtime::actor_role;

std::vector<named_buffer> with_full_names(const load_actor& request) {
  std::vector<named_buffer> all;
  all.reserve(request.restored.size());
  for (const auto& each : request.restored)
    all.push_back({request.name + '/' + each.name, each.buffer, false, {each.buffer.count()}});
  return all;
}

} // namespace

std::optional<failure> actor_table::check(const load_actor& request) const {
  if (workers_ == nullptr || settings_.worker_template.empty())
    return failure{errc::unsupported, no_rank,
                   "actors need the Python package's workers, as processes on this machine"};
  for (auto wrong : {runtime::check_name("name", request.name),
                     runtime::check_rank_list(request.ranks, settings_.ranks)}) {
    if (wrong)
      return wrong;
  }
  for (const auto& [id, other] : actors_) {
    if (other.name == request.name)
      return failure{errc::already_exists, no_rank,
                     "there is an actor named " + runtime::quote(request.name)};
    const auto shared = std::ranges::find_first_of(request.ranks, other.ranks);
    if (request.together && other.together && shared != request.ranks.end() &&
        request.ranks != other.ranks)
      return runtime::invalid(*shared, "rank {} has one process group, which is that of {} on {}",
                              *shared, runtime::quote(other.name),
                              runtime::list_ranks(other.ranks));
  }
  return check_restored(request);
}

std::optional<failure> actor_table::check_restored(const load_actor& request) const {
  const auto& memory = ledger_.allocations();
  std::set<std::uint32_t> slots;
  std::set<std::pair<rank_id, std::string_view>> names;
  for (const auto& each : request.restored) {
    const auto& id = each.buffer.id();
    if (auto wrong = memory.check(id, {"restored"}))
      return wrong;
    if (id != memory.id_of(id.allocation.slot) || !memory[id.allocation.slot].own_arena ||
        std::ranges::count(request.ranks, id.rank) == 0 ||
        !slots.insert(id.allocation.slot).second || !names.emplace(id.rank, each.name).second)
      return runtime::invalid(id.rank,
                              "restored buffer {} is there twice, or is not all of a loaded buffer "
                              "on the actor's ranks",
                              runtime::quote(each.name));
  }
  return names_.check_all(with_full_names(request), false);
}

void actor_table::add(runtime::module_id id, const load_actor& request) {
  auto& owner = actors_[id] = {request.name, request.ranks, request.together};
  const auto restored = with_full_names(request);
  names_.add_all(restored);
  for (const auto& own : restored) {
    const auto name = own.name.substr(request.name.size() + 1);
    const auto written =
        name.starts_with(request.record_prefix) ? actor_role::record : actor_role::state;
    const bool sealed = ledger_.allocations().is_sealed(own.buffer.id().allocation.slot);
    const runtime::actor_buffer what{
        id, own.buffer.count(), static_cast<std::uint32_t>(own.buffer.type()),
        static_cast<std::uint32_t>(sealed ? actor_role::weights : written)};
    adopt(owner, {own.buffer.rank(), what, name}, own);
  }
}

std::size_t actor_table::count_beside(const buffer_id& record) const {
  for (const auto& [id, each] : actors_) {
    const auto is_it = [&](const auto& own) {
      return own.role == actor_role::record && own.buffer == record;
    };
    const auto is_beside = [&](const auto& own) { return own.buffer.rank == record.rank; };
    if (std::ranges::any_of(each.memory, is_it))
      return static_cast<std::size_t>(std::ranges::count_if(each.memory, is_beside));
  }
  return 0;
}

const actor_table::actor* actor_table::find(runtime::module_id id) const {
  const auto known = actors_.find(id);
  return known == actors_.end() ? nullptr : &known->second;
}

void actor_table::note_loaded(runtime::module_id id) {
  const auto* loaded = find(id);
  for (std::size_t i = 0; loaded != nullptr && i < loaded->memory.size(); ++i) {
    if (loaded->memory[i].role == actor_role::weights)
      to_seal_.push_back(loaded->buffers[i].buffer);
  }
}

void actor_table::drop(runtime::module_id id) {
  if (const auto gone = actors_.extract(id)) {
    for (const auto& own : gone.mapped().buffers)
      drop_name(own);
  }
}

/// A client may have dropped the name, and given it to another buffer.
void actor_table::drop_name(const named_buffer& own) {
  if (const auto now = names_.find(own.buffer.rank(), own.name);
      now && now->id() == own.buffer.id())
    names_.drop(own.buffer.rank(), own.name);
}

bool actor_table::serve() {
  if (actors_.empty() && wishes_.empty())
    return false;
  auto wishes = workers_->take_wishes();
  const bool any = !wishes.empty() || !to_seal_.empty();
  for (auto& wish : wishes)
    begin(std::move(wish));
  for (auto& weights : std::exchange(to_seal_, {}))
    ask_.seal({std::move(weights)});
  const auto finished = wishes_.remove_if([this](const open_wish& wish) {
    if (wish.outcome)
      finish(wish, *wish.outcome);
    return wish.outcome.has_value();
  });
  return any || finished != 0;
}

/// A wish may repeat that of a worker which has died, and is then answered with it.
void actor_table::begin(runtime::buffer_wish wish) {
  const auto* owner = find(wish.what.module);
  if (owner == nullptr || std::ranges::count(owner->ranks, wish.rank) == 0)
    return;
  const auto name = owner->name + '/' + wish.name;
  const auto asked = [&](const open_wish& other) {
    return other.what.module == wish.what.module && other.rank == wish.rank &&
           other.name == wish.name;
  };
  const auto made = [&](const named_buffer& own) {
    return own.buffer.rank() == wish.rank && own.name == name;
  };
  if (std::ranges::any_of(wishes_, asked) || std::ranges::any_of(owner->buffers, made))
    return;
  auto& open = wishes_.emplace_back(open_wish{std::move(wish), name});
  if (auto lack = check_backup(*owner, open))
    open.outcome = std::move(*lack);
  else
    ask_.allocate({open.rank,
                   static_cast<dtype>(open.what.type),
                   open.what.count,
                   {.timeout = settings_.run_limit},
                   name},
                  [&open](result<any_buffer> outcome) { open.outcome = std::move(outcome); });
}

/// Calls that are open could otherwise come to need more scratch than they can ever have.
std::optional<failure> actor_table::check_backup(const actor& owner,
                                                 const runtime::buffer_wish& wish) const {
  const auto block = [](std::uint64_t count, dtype type) {
    return is_valid(type) ? runtime::round_up(count * size_of(type), runtime::heap::alignment) : 0;
  };
  auto bytes = block(wish.what.count, static_cast<dtype>(wish.what.type));
  for (const auto& [buffer, role] : owner.memory)
    bytes += buffer.rank == wish.rank && role != actor_role::weights
                 ? block(buffer.count, buffer.type)
                 : 0;
  if (static_cast<actor_role>(wish.what.role) == actor_role::weights ||
      bytes <= settings_.scratch_limit)
    return std::nullopt;
  return failure{errc::out_of_memory, wish.rank,
                 fmt::format("a call would have to back up {} bytes, and scratch_limit is {}",
                             bytes, settings_.scratch_limit)};
}

void actor_table::finish(const open_wish& wish, const result<any_buffer>& outcome) {
  const auto owner = actors_.find(wish.what.module);
  if (!outcome) {
    workers_->refuse_buffer(wish, outcome.error());
    return;
  }
  const auto& id = outcome->id();
  if (owner == actors_.end()) {
    names_.drop(id.rank, wish.full_name);
    return;
  }
  adopt(owner->second, wish, {wish.full_name, *outcome});
}

void actor_table::adopt(actor& owner, const runtime::buffer_wish& wish, const named_buffer& own) {
  const auto& id = own.buffer.id();
  const auto role = static_cast<actor_role>(wish.what.role);
  owner.memory.push_back({id, role});
  owner.buffers.push_back(own);
  ledger_.extend_calls(wish.what.module, id, role);
  workers_->offer_buffer(wish, ledger_.allocations()[id.allocation.slot].memory.arena);
}

} // namespace regroup::service
