#include "tests/support/test_world.hpp"

#include <regroup/regroup.hpp>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <numeric>

namespace regroup::test {

backend_kind tested_backend() {
  static const auto chosen = [] {
    const char* named = ::secure_getenv("REGROUP_TEST_BACKEND");
    config settings;
    for (const auto backend : {backend_kind::cuda, backend_kind::host}) {
      if (named != nullptr && name_of(backend) == named)
        settings.backend = backend;
    }
    if (named != nullptr && name_of(settings.backend) != named)
      throw std::invalid_argument{"REGROUP_TEST_BACKEND must be auto, cuda or host"};
    const auto where = plan_placement(settings, inspect_machine().value()).value();
    std::cout << "testing the " << name_of(where.backend) << " backend: " << where.reason << '\n';
    return where.backend;
  }();
  return chosen;
}

bool is_served() {
  return ::secure_getenv("REGROUP_TEST_SERVED") != nullptr;
}

config test_config(int ranks, engine_kind engine) {
  return {.ranks = ranks,
          .backend = tested_backend(),
          .engine = engine,
          .devices =
              on_gpu() && engine == engine_kind::direct ? std::vector{0} : std::vector<int>{},
          .share_gpus = true,
          .timeout = 80s};
}

config thread_config(int ranks, engine_kind engine) {
  auto settings = isolated_config(engine == engine_kind::nccl ? 1 : ranks, isolation_kind::thread);
  settings.engine = engine;
  return settings;
}

config isolated_config(int ranks, isolation_kind isolation) {
  auto settings = test_config(ranks, engine_kind::direct);
  settings.isolation = isolation;
  return settings;
}

config patient_config(int ranks, engine_kind engine) {
  auto settings = test_config(ranks, engine);
  settings.stop_grace = settings.run_limit = 1h;
  return settings;
}

struct test_world::actors {
  caf::actor_system_config settings;
  caf::actor_system system{settings};
  std::optional<temp_folder> folder;
  std::optional<world_server> serving;
  std::optional<regroup::client> client;
};

test_world::test_world(config settings, const std::function<void(test_world&)>& prepare)
    : ranks_{settings.ranks}, engine_{settings.engine}, random_{std::random_device{}()},
      actors_{std::make_unique<actors>()} {
  if (prepare)
    prepare(*this);
  settings = faults_.admit(std::move(settings));
  if (!is_served()) {
    actors_->client.emplace(spawn_world(actors_->system, settings));
    return;
  }
  const auto socket = actors_->folder.emplace() / "socket";
  actors_->serving.emplace(actors_->system, settings, server_config{socket});
  actors_->client.emplace(connect(actors_->system, socket));
}

// NOLINTNEXTLINE(bugprone-exception-escape)
test_world::~test_world() noexcept(false) {
  // Should a test have failed halfway, this keeps the system's destructor from waiting for it.
  if (actors_->client)
    front().submit(shutdown{0s}).get();
}

caf::actor_system& test_world::system() const {
  return actors_->system;
}

const client& test_world::actor_client() const {
  return actors_->client.value();
}

const basic_client& test_world::front() const {
  return actor_client();
}

template <device_request Request>
pending<device_status> test_world::ask_device(rank_id rank, Request request) const {
  return actor_client().submit(front().call(get_device{rank}), request);
}

template pending<device_status> test_world::ask_device(rank_id, rebuild_context) const;
template pending<device_status> test_world::ask_device(rank_id, revive) const;
template pending<device_status> test_world::ask_device(rank_id, regroup::status) const;

void test_world::drop_handle() {
  actors_->client.reset();
}

filled test_world::fill(dtype type, std::size_t count) {
  filled made;
  for (rank_id rank = 0; rank < ranks_; ++rank) {
    made.buffers.push_back(front().call(allocate{rank, type, count}));
    made.data.push_back(random_data(type, count, random_));
    front().call(upload{made.buffers.back(), made.data.back()});
  }
  return made;
}

void test_world::check_reduced(op reduction, const std::vector<host_data>& inputs,
                               const buffer_list& outputs) const {
  const auto first = read(outputs.front());
  CHECK(reduction_error(reduction, inputs, first) == std::string{});
  for (const auto& other : std::span{outputs}.subspan(1))
    CHECK(same_bits(read(other), first));
}

void test_world::check_unchanged(const filled& original) const {
  for (std::size_t i = 0; i < original.buffers.size(); ++i)
    CHECK(same_bits(read(original.buffers[i]), original.data[i]));
}

std::vector<rank_id> test_world::everyone() const {
  std::vector<rank_id> all(static_cast<std::size_t>(ranks_));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

pending<done> test_world::submit(const collective& request, const options& how) const {
  return std::visit(
      [&](auto held) {
        held.options = how;
        return front().submit(std::move(held));
      },
      request);
}

void test_world::check_working() {
  const auto in = fill(dtype::i32, 1001);
  front().call(all_reduce{in.buffers});
  check_reduced(op::sum, in.data, in.buffers);
}

void test_world::arm(rank_id rank, point where, fault_kind what, int times) {
  while (times-- != 0)
    faults_.inject({what, rank, where});
}

bool test_world::landed(rank_id rank, point where) const {
  return std::ranges::none_of(faults_.waiting(), [&](const testing::fault& armed) {
    return armed.rank == rank && armed.where() == where;
  });
}

std::vector<event> test_world::events(event_kind kind) const {
  auto all = front().call(dump_flight{}).events;
  std::erase_if(all, [&](const event& each) { return each.kind != kind || each.spare; });
  return all;
}

std::vector<std::string> test_world::casualties() const {
  std::vector<std::string> all;
  for (const auto& each : events(event_kind::fault)) {
    if (each.reason != fault_reason::communicator)
      all.push_back("rank " + std::to_string(each.rank) + ' ' + std::string{name_of(each.reason)});
  }
  return all;
}

void test_world::await_spares(int count) const {
  REQUIRE(eventually([&] {
    return std::ranges::count(status().devices, count, &device_status::spares) == ranks_;
  }));
}

void test_world::signal(rank_id rank, int number) const {
  const int pid = device(rank).pid;
  REQUIRE(pid > 0);
  REQUIRE(::kill(pid, number) == 0);
  if (number == SIGSTOP)
    REQUIRE(eventually([&] { return process_state(pid) == 'T' || process_state(pid) == 0; }));
}

} // namespace regroup::test
