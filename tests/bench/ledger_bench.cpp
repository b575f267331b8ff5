// The cost of the ledger alone, from a request's arrival to its reply, with workers that finish at
// once. The baseline is the least that any tracker does: a hash map entry and a deadline in a tree.

#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <unordered_map>

namespace regroup::runtime {
namespace {

using clock = std::chrono::steady_clock;

constexpr std::size_t requests = 200'000;
constexpr int runs = 7;

struct scenario {
  const char* name;
  int ranks;
  /// Per rank.
  std::size_t buffers;
  std::size_t open;
  bool in_place;
  /// Requests pick at random among this many buffers, or slices of one.
  std::size_t used = 64;
  bool slices = false;
};

class instant_workers final : public command_sink, public reply_sink {
public:
  void send(rank_id rank, const command& what, byte_view /*tail*/) override {
    if (const auto* work = std::get_if<step>(&what))
      answers.emplace_back(rank, finished{work->ticket});
    else if (const auto* piece = std::get_if<segment>(&what))
      answers.emplace_back(rank, finished{piece->ticket});
    else if (const auto* join = std::get_if<connect>(&what))
      answers.emplace_back(rank, connected{join->comm});
    else if (const auto* grow = std::get_if<create_arena>(&what))
      answers.emplace_back(rank, arena_created{grow->arena});
  }
  void transfer(rank_id /*rank*/, const step& /*what*/, const payload& /*data*/) override {}
  void kill(rank_id /*rank*/, epitaph why) override { throw std::runtime_error{why.cause}; }
  void succeed(caller_id /*caller*/, const success& result) override { last = result.buffer; }
  void fail(caller_id /*caller*/, failure why) override { throw std::runtime_error{why.cause}; }

  void answer_until(ledger& books, std::size_t open) {
    while (books.unanswered() > open) {
      const auto [rank, answer] = answers.front();
      answers.pop_front();
      books.receive(rank, 1, answer, {});
    }
  }

  std::deque<std::pair<rank_id, report>> answers;
  buffer_id last;
};

template <class F>
double median_nanoseconds(std::size_t count, F run) {
  std::array<double, runs> times{};
  for (auto& time : times) {
    const auto start = clock::now();
    run();
    time = std::chrono::duration<double, std::nano>{clock::now() - start}.count() /
           static_cast<double>(count);
  }
  std::ranges::sort(times);
  return times[runs / 2];
}

time_point deadline_of(std::size_t request) {
  return time_point{} + duration{request + 1};
}

double baseline() {
  std::unordered_map<std::size_t, deadlines::iterator> open;
  deadlines by_time;
  return median_nanoseconds(requests, [&] {
    for (std::size_t i = 0; i < requests + 100; ++i) {
      if (i < requests)
        open[i] = by_time.emplace(deadline_of(i), 0);
      if (i >= 100)
        by_time.erase(open.extract(i - 100).mapped());
    }
  });
}

double measure(const scenario& what, engine_kind engine) {
  instant_workers workers;
  ledger books{{.ranks = what.ranks}, 1, workers, workers};
  books.know_hardware({backend_kind::cuda, engine}, {});
  for (rank_id rank = 0; rank < what.ranks; ++rank)
    books.worker_ready(rank, 1);
  std::vector<std::vector<buffer_id>> buffers(std::max(what.buffers, what.used));
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    for (rank_id rank = 0; rank < what.ranks; ++rank) {
      if (i < what.buffers) {
        books.allocate({}, rank, dtype::f32, 1024 * (what.slices ? what.used : 1));
        workers.answer_until(books, 0);
      }
      auto id = what.slices && i != 0 ? buffers[0][static_cast<std::size_t>(rank)] : workers.last;
      id.offset = what.slices ? 1024 * i : 0;
      id.count = 1024;
      buffers[i].push_back(id);
    }
  }
  std::mt19937 random{std::random_device{}()};
  std::ranges::shuffle(buffers, random);
  std::vector<collective_call> calls(
      std::min(requests, 16 * requests / static_cast<std::size_t>(what.ranks)));
  for (auto& call : calls) {
    const auto from = random() % what.used;
    call.inputs = buffers[from];
    if (!what.in_place)
      call.outputs = buffers[(from + 1 + (random() % (what.used - 1))) % what.used];
  }
  return median_nanoseconds(calls.size(), [&] {
    for (std::size_t i = 0; i < calls.size(); ++i) {
      books.collective({.deadline = deadline_of(i)}, {}, {&calls[i], 1});
      workers.answer_until(books, what.open - 1);
    }
    workers.answer_until(books, 0);
  });
}

} // namespace
} // namespace regroup::runtime

int main() try {
  using namespace regroup::runtime;
  const double floor = baseline();
  fmt::print("baseline, a hash map and a tree: {:.0f} ns\n{:<52}{:>16}{:>16}\n", floor,
             "all_reduce: ns, and x baseline", "direct", "nccl");
  for (const auto& what : std::initializer_list<scenario>{
           {"1 rank, out of place, 1 open", 1, 100, 1, false},
           {"4 ranks, out of place, 1 open", 4, 100, 1, false},
           {"4 ranks, in place, 1 open", 4, 100, 1, true},
           {"4 ranks, in place, 100 open", 4, 100, 100, true},
           {"4 ranks, in place, 10,000 open", 4, 100, 10'000, true},
           {"4 ranks, in place, 100 open, 100,000 live buffers", 4, 25'000, 100, true},
           {"4 ranks, in place, 100 open, slices of one buffer", 4, 1, 100, true, 1000, true},
           {"16 ranks, in place, 100 open", 16, 100, 100, true},
           {"16 ranks, in place, 1 open, 2 buffers", 16, 2, 1, true, 2},
           {"128 ranks, the same", 128, 2, 1, true, 2},
           {"1,024 ranks, the same", 1024, 2, 1, true, 2},
       }) {
    fmt::print("{:<52}", what.name);
    for (const auto engine : {regroup::engine_kind::direct, regroup::engine_kind::nccl}) {
      const double time = measure(what, engine);
      fmt::print("{:>9.0f}{:>7.1f}", time, time / floor);
    }
    fmt::print("\n");
  }
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  return 1;
}
