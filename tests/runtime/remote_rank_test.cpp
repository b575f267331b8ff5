// What a world makes of a node that says what no working one would.

#include "runtime/ledger/ledger.hpp"
#include "runtime/pool/remote/remote_rank.hpp"
#include "tests/support/catch.hpp"

namespace regroup::remote {
namespace {

using runtime::link_corrupt;

/// A ledger of two ranks on nodes, whose workers are ready and are played by the test.
class rank_rig final : private runtime::command_sink, private runtime::reply_sink {
public:
  rank_rig() {
    ledger.know_hardware({backend_kind::host, engine_kind::gloo}, {});
    for (rank_id rank = 0; rank < 2; ++rank)
      ranks_.emplace_back(rank, ledger, arenas_, out_).take(worker_ready{{rank, 1}});
  }

  remote_rank& first() { return ranks_.front(); }

  void say(const runtime::report& what, runtime::byte_view tail = {}) {
    first().take(pass_report{{0, 1}, what, tail});
  }

  /// Those of this kind that have been sent since the last call.
  template <class Record>
  std::vector<Record> sent() {
    first().poll();
    out_.flush();
    std::vector<Record> found;
    batch_reader{batches_}.for_each<world_record>([&]<class Any>(const Any& record) {
      if constexpr (std::same_as<Any, Record>)
        found.push_back(record);
    });
    batches_.clear();
    return found;
  }

  buffer_id allocate(std::size_t bytes) {
    ledger.allocate({}, 0, dtype::u8, bytes);
    say(runtime::arena_created{ledger.rank(0).growing.arena});
    say(runtime::finished{std::get<runtime::segment>(sent<pass_command>().back().what).ticket});
    return successes.at(0);
  }

  runtime::ledger ledger{{.ranks = 2}, 1, *this, *this};
  std::vector<buffer_id> successes;

private:
  remote_rank& at(rank_id rank) { return ranks_.at(static_cast<std::size_t>(rank)); }

  void send(rank_id rank, const runtime::command& what, runtime::byte_view tail) override {
    at(rank).send(what, tail);
  }
  void transfer(rank_id rank, const runtime::work_item& what,
                const runtime::payload& data) override {
    at(rank).transfer(what, data);
  }
  void kill(worker_id worker, runtime::exit_cause why) override {
    at(worker.rank).kill(worker, std::move(why));
  }
  void succeed(runtime::caller_id /*caller*/, const runtime::success& result) override {
    successes.push_back(result.buffer);
  }
  void fail(runtime::caller_id /*caller*/, failure why) override { FAIL(to_string(why)); }

  std::string batches_;
  batch_writer out_{[this](const std::string& batch) { batches_ += batch; }};
  runtime::arena_keeper arenas_;
  std::deque<remote_rank> ranks_;
};

TEST_CASE("a transfer has only its credit under way, and its pieces finish in turn", "[nodes]") {
  constexpr auto window = transfer_credit / piece_bytes;
  rank_rig rig;
  std::vector<std::byte> room(transfer_credit + piece_bytes);
  const auto buffer = rig.allocate(room.size());
  for (int i = 0; i < 2; ++i)
    rig.ledger.download({}, buffer, {{}, nullptr, room.data(), room.size()});
  const auto pieces = rig.sent<pass_piece>();
  REQUIRE(pieces.size() == window);

  const std::vector piece(piece_bytes, std::byte{7});
  const runtime::finished done{pieces.front().what.ticket};
  CHECK_THROWS_AS(rig.say(done, std::span{piece}.first(1)), link_corrupt);
  for (int i = 0; i < 2; ++i)
    rig.say(done, piece);
  const auto more = rig.sent<pass_piece>();
  REQUIRE(more.size() == 2);
  CHECK_THROWS_AS(rig.say(runtime::finished{more.back().what.ticket}, piece), link_corrupt);
  CHECK(rig.successes.size() == 1);
  CHECK(std::ranges::count(room, std::byte{7}) == 2 * piece_bytes);
}

TEST_CASE("a worker's life is believed only in its order", "[nodes]") {
  rank_rig rig;
  CHECK_THROWS_AS(rig.first().take(worker_ready{{0, 2}}), link_corrupt);
  CHECK_THROWS_AS(rig.first().take(worker_exited{{0, 1}, {}}), link_corrupt);
  CHECK_THROWS_AS(rig.first().take(worker_lost{{0, 2}}), link_corrupt);
  rig.ledger.allocate({}, 0, dtype::u8, 1, runtime::memory_kind::host);
  CHECK_THROWS_AS(rig.say(runtime::arena_created{rig.ledger.rank(0).growing.arena}), link_corrupt);
  rig.first().take(worker_lost{{0, 1}});
  CHECK_THROWS_AS(rig.first().take(worker_ready{{0, 1}}), link_corrupt);
}

TEST_CASE("set-up data that other nodes would refuse costs only its worker", "[nodes]") {
  rank_rig rig;
  rig.say(runtime::rendezvous{{0, 1}}, std::vector<std::byte>(runtime::longest_record));
  CHECK(rig.sent<kill_worker>().size() == 1);
  CHECK_FALSE(rig.ledger.rank(0).up());
  CHECK(rig.ledger.rank(1).up());
}

TEST_CASE("a rank that is back gets its arenas before any work, or loses its worker", "[nodes]") {
  rank_rig rig;
  rig.allocate(1);
  const auto arena = rig.ledger.rank(0).memory.arenas().begin()->first;
  rig.first().wipe();
  rig.ledger.node_lost(std::array{0}, "it is a test");
  for (const generation_id generation : {2U, 3U}) {
    rig.sent<pass_command>();
    rig.first().take(worker_ready{{0, generation}});
    CHECK(std::get<runtime::create_arena>(rig.sent<pass_command>().at(0).what).arena == arena);
    CHECK_FALSE(rig.ledger.rank(0).up());
    if (generation == 3)
      break;
    rig.first().take(pass_report{{0, 2}, runtime::arena_refused{arena}, {}});
    CHECK(rig.sent<kill_worker>().size() == 1);
    rig.first().take(worker_lost{{0, 2}});
  }
  rig.first().take(pass_report{{0, 3}, runtime::arena_created{arena}, {}});
  CHECK(rig.ledger.rank(0).up());
}

} // namespace
} // namespace regroup::remote
