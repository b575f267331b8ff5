// Ranks that send joins in orders of their own. A plain graph says which arrivals close a cycle.

#include "tests/simulator/client.hpp"

#include <algorithm>

namespace regroup::sim {
namespace {

using runtime::caller_id;

/// Who waits for whom, among requests that each write the first word of a buffer on their ranks.
class wait_graph {
public:
  explicit wait_graph(std::function<bool(caller_id)> is_open) : is_open_{std::move(is_open)} {}

  void add(caller_id request, rank_id rank, std::size_t buffer, bool chained) {
    auto& earlier = writers_[{rank, buffer}];
    waits_[request].insert(earlier.begin(), earlier.end());
    earlier.push_back(request);
    if (!chained)
      return;
    if (const auto [last, first] = chains_.try_emplace(rank, request); !first)
      waits_[request].insert(std::exchange(last->second, request));
  }

  bool waits_for_younger(caller_id request) {
    return std::any_of(waits_[request].upper_bound(request), waits_[request].end(), is_open_);
  }

  bool waits_for_itself(caller_id request) {
    std::set<caller_id> reached;
    for (std::vector open{request}; !open.empty();) {
      const auto& next = waits_[open.back()];
      open.pop_back();
      std::ranges::copy_if(next, std::back_inserter(open), [&](caller_id each) {
        return is_open_(each) && reached.insert(each).second;
      });
    }
    return reached.contains(request);
  }

private:
  std::function<bool(caller_id)> is_open_;
  std::map<std::pair<rank_id, std::size_t>, std::vector<caller_id>> writers_;
  std::map<rank_id, caller_id> chains_;
  std::map<caller_id, std::set<caller_id>> waits_;
};

} // namespace

void client::cross_joins() {
  using chaos::below;
  constexpr std::size_t joins = 10;
  auto& random = shared_.random;
  must_succeed_ = false;
  const auto new_request = [&] { return open({.unmodelled = true}, manner{}.timeout); };

  // Each rank's joins, with their teams. The last is sent first.
  std::vector<std::vector<std::pair<runtime::terms, std::string>>> scripts(buffers_.size());
  for (std::size_t i = 0; i < joins; ++i) {
    const auto& [team, ranks] = teams_[below(random, teams_.size())];
    const auto terms = new_request();
    requests_.back().owed = ranks.size();
    for (const auto rank : ranks) {
      auto& script = scripts[static_cast<std::size_t>(rank)];
      const auto place = shared_.one_in(4) ? below(random, script.size() + 1) : 0;
      script.emplace(script.begin() + static_cast<std::ptrdiff_t>(place), terms, team);
    }
  }

  wait_graph graph{[&](caller_id caller) { return !requests_[caller].reply; }};
  for (std::size_t sender = 0; !std::ranges::all_of(scripts, [](auto& s) { return s.empty(); });) {
    if (shared_.one_in(4))
      sender = below(random, scripts.size());
    cluster_.move();
    if (scripts[sender].empty())
      continue;
    const auto rank = static_cast<rank_id>(sender);
    const bool joins_now = shared_.one_in(2);
    auto [terms, team] =
        joins_now ? scripts[sender].back() : std::pair{new_request(), std::string{}};
    const auto buffer = below(random, chaos::buffers_per_rank);
    const std::array own{id_of({rank, buffer, 0, 1})};
    const auto& sent = requests_[terms.caller];
    const bool counts = !sent.reply;
    terms.chain = shared_.one_in(4) ? chain_ + 1 + sender : 0;
    if (counts)
      graph.add(terms.caller, rank, buffer, terms.chain != 0);
    if (!joins_now) {
      requests_.back().what.what = chaos::verb::fill;
      cluster_.input([&](auto& core) {
        core.compute(terms, {"fill", {}, false, {}, [&](runtime::program_writer& to) {
                               return to.add(runtime::built_in_call{
                                   runtime::opcode::fill, {}, own.front(), {dtype::u32, 1}});
                             }});
      });
      cluster_.input([&](auto& core) { core.cancel(terms.tag - below(random, 16)); });
      continue;
    }
    scripts[sender].pop_back();
    const bool cycle = graph.waits_for_itself(terms.caller);
    shared_.marks["a join behind a younger request"] +=
        graph.waits_for_younger(terms.caller) && !cycle ? 1 : 0;
    cluster_.input([&](auto& core) {
      core.join(terms, team, std::to_string(terms.caller), rank,
                runtime::collective_call{.inputs = own});
    });
    const bool refused =
        sent.reply && sent.reply->error && sent.reply->error->code == errc::would_deadlock;
    if (counts && refused != cycle)
      throw violation{cycle ? "a cycle of joins was missed" : "a join in no cycle was refused"};
  }
  drain();
}

} // namespace regroup::sim
