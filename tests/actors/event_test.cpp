#include "tests/support/test_world.hpp"

#include <regroup/regroup.hpp>

#include <caf/scoped_actor.hpp>
#include <nlohmann/json.hpp>

#include <csignal>

namespace regroup::test {
namespace {

request_record record_of(const flight_record& flight, std::uint64_t tag) {
  const auto found = std::ranges::find(flight.requests, tag, &request_record::tag);
  REQUIRE(found != flight.requests.end());
  return *found;
}

TEST_CASE("a subscriber hears of a fault, the generation, the rebuild and the replay", "[events]") {
  test_world world{2, engine_kind::direct};
  const auto in = world.fill(dtype::u32, 5000);
  const caf::scoped_actor listener{world.system()};
  world->call(subscribe{listener->address()});
  world.arm(0, point::in_flight, fault_kind::kill);
  world->call(all_reduce{in.buffers, op::sum, {}, {.tag = 7}});

  std::vector<event> heard;
  std::vector<std::string> lines;
  while (heard.size() < 4)
    listener->receive(
        [&](const event& news) { lines.push_back(to_string(heard.emplace_back(news))); });
  CHECK(lines == std::vector<std::string>{
                     "fault rank 0 generation 1 (died): it was killed by SIGKILL",
                     "generation rank 0 generation 2", "rebuild epoch 2", "replay epoch 2 tag 7"});
  REQUIRE(heard[0].flight);
  const auto cut = record_of(*heard[0].flight, 7);
  CHECK(cut.ranks.at(0).state == progress::cut_off);
  CHECK(cut.ranks.at(1).state == progress::passive);

  world->call(unsubscribe{listener->address()});
  world.ask_device(1, rebuild_context{}).get().value();
  CHECK(world.events(event_kind::fault).back().reason == fault_reason::requested);
  CHECK(listener->mailbox().empty());
  CHECK(world.refusal(subscribe{}).code == errc::invalid_argument);
}

TEST_CASE("the flight recorder shows which rank the others wait for", "[events]") {
  test_world world{patient_config(2)};
  const auto in = world.fill(dtype::u32, 5000);
  world.check_working();
  world.signal(1, SIGSTOP);
  const auto stuck = world->submit(all_reduce{in.buffers, op::sum, {}, {.tag = 1}});
  world->submit(download{in.buffers[0], {.tag = 2}});
  const auto now = [&](std::uint64_t tag) { return record_of(world->call(dump_flight{}), tag); };
  REQUIRE(eventually([&] { return now(1).ranks.at(0).state == progress::taken; }));
  CHECK(now(1).ranks.at(1).state == progress::sent);
  CHECK(now(1).stage == "running");
  CHECK(now(2).stage == "waiting");
  CHECK(now(2).operation == "download");

  world.signal(1, SIGKILL);
  CHECK(stuck.get());
  const auto over = now(1);
  CHECK(over.stage == "answered");
  CHECK(over.ranks.at(1).state == progress::finished);
  CHECK(over.attempts == 2);
  CHECK(over.started < over.fenced);
  CHECK(over.fenced < over.answered);
}

TEST_CASE("the flight recorder keeps the last requests only", "[events]") {
  auto settings = test_config(1, engine_kind::direct);
  settings.flight_records = GENERATE(0U, 3U);
  test_world world{settings};
  for (std::uint64_t tag = 1; tag <= 8; ++tag)
    world->call(allocate{0, dtype::u8, 1, {.tag = tag}});
  std::vector<std::uint64_t> tags;
  for (const auto& each : world->call(dump_flight{}).requests)
    tags.push_back(each.tag);
  CHECK(tags == (settings.flight_records == 0 ? std::vector<std::uint64_t>{}
                                              : std::vector<std::uint64_t>{6, 7, 8}));
}

TEST_CASE("a fault writes the flight recorder to its file", "[events]") {
  const temp_folder folder;
  auto settings = test_config(1, engine_kind::direct);
  settings.flight_file = folder / "flight.json";
  const std::string team = "a \"team\"\n\xff";
  {
    test_world world{settings};
    const auto in = world.fill(dtype::u32, 5000);
    world->call(create_team{team, {0}});
    CHECK(count_entries(folder.path()) == 0);
    world.arm(0, point::in_flight, fault_kind::crash);
    world->call(all_reduce{in.buffers, op::sum, {}, {.team = team}});
  }
  const auto flight = nlohmann::json::parse(read_file(settings.flight_file));
  CHECK(flight.at("version") == 1);
  CHECK(flight.at("events").back().at("cause") == "it was killed by SIGSEGV");
  CHECK(flight.at("requests").back().at("team") == "a \"team\"\n\ufffd");
  CHECK(flight.at("requests").back().at("ranks").at("0") == "cut_off");
  CHECK(count_entries(folder.path()) == 1);

  std::filesystem::create_symlink(settings.flight_file, folder / "link");
  for (const char* name : {"nowhere/flight.json", "link", "."}) {
    settings.flight_file = folder / name;
    CHECK(mentions(test_world{settings}.refusal(await_ready{}).cause, "flight_file"));
  }
}

} // namespace
} // namespace regroup::test
