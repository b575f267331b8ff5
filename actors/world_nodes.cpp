// The world's start and its children, where its ranks are on nodes.

#include "actors/world.hpp"

namespace regroup::actors {

void world::start_on_nodes() {
  const auto follow = [this](const device_status& now) {
    note_device(now);
    const auto& member = crew_[static_cast<std::size_t>(now.rank)];
    compat::post(caf::actor_cast<device_stand_in>(member.device), now);
  };
  const remote::fleet::observer own{std::bind_front(&world::adopt, this), follow,
                                    std::bind_front(&world::publish, this)};
  auto workers = std::make_unique<remote::fleet>(settings_, lines_, *host_, own);
  fleet_ = workers.get();
  desk_ = std::make_unique<front_desk>(settings_, *host_, std::move(workers));
  fleet_->report_to(desk_->ledger());
  for (rank_id rank = 0; rank < settings_.ranks; ++rank)
    crew_.push_back({make_stand_in({.rank = rank}), {.rank = rank}});
  start_barriers();
  set_alarm(std::chrono::steady_clock::now());
}

device_actor world::make_stand_in(const device_status& last) {
  auto device = spawn_stand_in(system(), address(), settings_.timeout, last);
  compat::monitor(this, device, &world::on_down);
  return device;
}

} // namespace regroup::actors
