#include "runtime/ledger/containers/claim_graph.hpp"
#include "runtime/ledger/containers/deadline_queue.hpp"
#include "runtime/ledger/containers/range_set.hpp"
#include "runtime/ledger/containers/wait_queue.hpp"
#include "tests/support/catch.hpp"

#include <algorithm>
#include <bitset>
#include <random>
#include <set>

namespace regroup::runtime {
namespace {

constexpr std::uint64_t buffer_bytes = 16;

byte_range random_range(std::mt19937& random) {
  if (random() % 4 == 0)
    return {0, buffer_bytes};
  const auto begin = random() % buffer_bytes;
  return {begin, begin + 1 + (random() % (buffer_bytes - begin))};
}

/// The definition of the order, on a plain list of the claims that are held.
struct plain_order {
  struct claim {
    claim_graph::claim_id id;
    claim_graph::owner_id owner;
    byte_range range;
    access mode;
  };

  bool must_wait(std::size_t i) const {
    return std::any_of(held.begin(), held.begin() + static_cast<long>(i),
                       [&](const claim& earlier) {
                         return !(earlier.range & held[i].range).empty() &&
                                (earlier.mode != access::read || held[i].mode != access::read);
                       });
  }

  std::set<claim_graph::owner_id> readers_of(std::size_t i) const {
    std::set<claim_graph::owner_id> readers;
    for (auto byte = held[i].range.begin; byte < held[i].range.end; ++byte) {
      for (std::size_t later = i + 1; later < held.size(); ++later) {
        if (!held[later].range.contains({byte, byte + 1}))
          continue;
        if (held[later].mode != access::write)
          readers.insert(held[later].owner);
        if (held[later].mode != access::read)
          break;
      }
    }
    return readers;
  }

  std::vector<claim> held;
};

TEST_CASE("claims wait for exactly what a plain list says, however they are given up", "[order]") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 random{seed};
    const bool give_up_early = seed % 2 == 1;
    claim_graph claims;
    plain_order model;
    std::set<claim_graph::owner_id> waiting;
    std::set<claim_graph::owner_id> told;
    bool right = true;
    for (claim_graph::owner_id turn = 0; turn < 200 || !model.held.empty(); ++turn) {
      if (turn < 200 && model.held.size() < 1 + (random() % (seed % 3 == 0 ? 48 : 12))) {
        const auto range = random_range(random);
        const auto mode = static_cast<access>(random() % 3);
        model.held.push_back({claims.claim(turn, 3, range, mode), turn, range, mode});
        if (claims.blocked(model.held.back().id))
          waiting.insert(turn);
      } else if (const auto i = random() % model.held.size();
                 give_up_early || !claims.blocked(model.held[i].id)) {
        if (model.held[i].mode != access::read) {
          std::vector<claim_graph::owner_id> found;
          claims.find_readers(model.held[i].id, found);
          const auto readers = model.readers_of(i);
          told.insert(found.begin(), found.end());
          right &= std::ranges::includes(readers, std::set(found.begin(), found.end())) &&
                   std::ranges::includes(told, readers);
        }
        claims.release(model.held[i].id);
        waiting.erase(model.held[i].owner);
        model.held.erase(model.held.begin() + static_cast<long>(i));
      }
      for (const auto owner : std::exchange(claims.unblocked(), {}))
        right &= waiting.erase(owner) == 1;
      for (std::size_t i = 0; i < model.held.size(); ++i) {
        // A claim that stays without an owner may hold others back for longer, but the first always
        // goes ahead.
        const bool blocked = waiting.contains(model.held[i].owner);
        right &= blocked == model.must_wait(i) || (give_up_early && blocked && i != 0);
      }
    }
    REQUIRE(right);
    REQUIRE(claims.size() == 0);
  }
}

TEST_CASE("an allocation that is closed is vacated with its last claim", "[order]") {
  claim_graph claims;
  const auto first = claims.claim(1, 0, {0, 8}, access::write);
  const auto second = claims.claim(2, 0, {0, 8}, access::read);
  claims.close(0);
  claims.release(second);
  CHECK(claims.vacated().empty());
  claims.release(first);
  CHECK(claims.vacated() == std::vector{0U});
}

TEST_CASE("claims that are given up leave nothing behind a write that stays", "[order]") {
  claim_graph claims;
  const auto first = claims.claim(0, 0, {0, buffer_bytes}, access::write);
  std::vector<claim_graph::claim_id> given_up;
  const unsigned readers_between = GENERATE(0U, 20U);
  for (claim_graph::owner_id owner = 1; owner <= 100; ++owner) {
    given_up.push_back(claims.claim(owner, 0, {0, buffer_bytes}, static_cast<access>(owner % 4)));
    for (unsigned i = 0; i < readers_between; ++i)
      given_up.push_back(claims.claim((1000 * owner) + i, 0, {0, buffer_bytes}, access::read));
  }
  std::ranges::shuffle(given_up, std::mt19937{std::random_device{}()});
  for (const auto id : given_up)
    claims.release(id);
  CHECK(claims.size() == 1);
  const auto reader = claims.claim(101, 0, {3, 4}, access::read);
  CHECK(claims.blocked(reader));
  claims.release(first);
  CHECK(claims.unblocked() == std::vector{101U});
}

TEST_CASE("a wait queue keeps the order of a sorted list, whoever leaves it", "[order]") {
  std::mt19937 random{std::random_device{}()};
  wait_queue waiting;
  std::multimap<std::uint64_t, wait_queue::position> sorted;
  for (std::uint32_t entry = 0; entry < 2000; ++entry) {
    const auto turn = wait_queue::last_turn - (random() % 4);
    sorted.emplace(turn, waiting.add({entry, 0, turn}));
    while (sorted.size() > random() % 32) {
      const auto leaving = std::next(sorted.begin(), static_cast<long>(random() % sorted.size()));
      waiting.remove(sorted.extract(leaving).mapped());
    }
    REQUIRE(std::ranges::equal(waiting, sorted, [](const wait_queue::item& item, const auto& due) {
      return item.entry == due.second->entry;
    }));
  }
}

TEST_CASE("deadlines keep the order of a sorted list, whichever leaves", "[order]") {
  std::mt19937 random{std::random_device{}()};
  const auto drift = GENERATE(0U, 20U);
  deadline_queue queue;
  std::multimap<time_point, std::uint32_t> sorted;
  for (std::uint32_t entry = 0; entry < 4000; ++entry) {
    const time_point when{duration{(drift * entry) + (random() % 50)}};
    queue.add(entry, when);
    sorted.emplace(when, entry);
    while (sorted.size() > 1 + (random() % 2000)) {
      const auto choices = random() % 2 == 0 ? 1 : sorted.size();
      const auto leaving = std::next(sorted.begin(), static_cast<long>(random() % choices));
      REQUIRE(queue.deadline_of(leaving->second) == leaving->first);
      queue.remove(sorted.extract(leaving).mapped());
    }
    REQUIRE(queue.front().entry == sorted.begin()->second);
  }
  CHECK(std::ranges::equal(queue.in_order(), sorted, [](const auto& item, const auto& due) {
    return item.entry == due.second;
  }));
}

TEST_CASE("a range set holds the bytes that a bitmap does", "[order]") {
  std::mt19937 random{std::random_device{}()};
  range_set set;
  std::bitset<buffer_bytes> bitmap;
  for (int turn = 0; turn < 2000; ++turn) {
    const auto range = random_range(random);
    const bool adding = random() % 2 == 0;
    adding ? set.insert(range) : set.erase(range);
    for (auto byte = range.begin; byte < range.end; ++byte)
      bitmap[byte] = adding;
    std::bitset<buffer_bytes> found;
    for (std::uint64_t byte = 0; byte < buffer_bytes; ++byte)
      found[byte] = !set.first_in({byte, byte + 1}).empty();
    REQUIRE(found == bitmap);
  }
}

} // namespace
} // namespace regroup::runtime
