#include "tools/chaos/client.hpp"

#include "tools/code/image.hpp"

#include <regroup/error.hpp>

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>

namespace regroup::chaos {
namespace {

struct answer {
  std::uint64_t id = 0;
  caf::message reply;
};

} // namespace
} // namespace regroup::chaos

REGROUP_BEGIN_MESSAGES(regroup_chaos, 200)
REGROUP_MESSAGE(regroup_chaos, regroup::chaos::answer)
REGROUP_END_MESSAGES(regroup_chaos)
REGROUP_REGISTER_MESSAGES(regroup_chaos)

namespace regroup::chaos {
namespace {

using clock = std::chrono::steady_clock;

class client final : public caf::event_based_actor {
public:
  client(caf::actor_config& cfg, std::shared_ptr<stage> shared, std::uint64_t seed,
         std::size_t size, std::shared_ptr<std::atomic<client_state>> state)
      : event_based_actor{cfg}, stage_{std::move(shared)}, state_{std::move(state)}, random_{seed},
        size_{size}, model_{stage_->ranks, size} {}

  caf::behavior make_behavior() override {
    allocate_next();
    return {[this](const answer& news) {
      if (buffers_.size() < all_buffers())
        take_buffer(news.reply);
      else if (open_ == 0)
        end_round(shaken_ranks(news.reply));
      else
        take_reply(news);
    }};
  }

  /// CAF would drop a second reply unseen, and any reply to an actor that has ended.
  // NOLINTBEGIN(readability-avoid-return-with-void-value): it is void only in CAF 0.17
  compat::enqueued enqueue(caf::mailbox_element_ptr mail, compat::executor* context) override {
    if (!mail->mid.is_response())
      return event_based_actor::enqueue(std::move(mail), context);
    if (const auto id = mail->mid.request_id().integer_value(); stage_->tally.heard(id))
      compat::post(caf::actor_cast<caf::actor>(this), answer{id, compat::take_content(*mail)});
    return static_cast<compat::enqueued>(true);
  }
  // NOLINTEND(readability-avoid-return-with-void-value)

  using event_based_actor::enqueue;

  /// The world hears that sequences have ended when a buffer next goes.
  void on_exit() override {
    sequences_.clear();
    buffers_.clear();
    *state_ = last_round_ && open_ == 0 ? client_state::finished : client_state::killed;
  }

private:
  struct sent_action {
    action what;
    bool chained;
    outcome reply{};
  };

  std::size_t all_buffers() const {
    return static_cast<std::size_t>(stage_->ranks) * buffers_per_rank;
  }

  template <class Request>
  std::uint64_t ask(Request request, options how) {
    const auto deadline = how.deadline.value_or(clock::now() + stage_->timeout);
    request.options = std::move(how);
    request.options.deadline = deadline;
    return send_by(deadline, std::move(request));
  }

  template <class Request>
  std::uint64_t send_by(time_point deadline, Request request) {
    const auto id = stage_->tally.sent(deadline);
    compat::enqueue_request(*caf::actor_cast<caf::abstract_actor*>(stage_->world),
                            caf::actor_cast<caf::actor>(this), id,
                            caf::make_message(std::move(request)));
    return id;
  }

  void allocate_next() {
    ask(allocate{static_cast<rank_id>(buffers_.size() / buffers_per_rank), dtype::u32, size_}, {});
  }

  void take_buffer(const caf::message& reply) {
    if (reply.match_elements<any_buffer>()) {
      buffers_.push_back(reply.get_as<any_buffer>(0));
    } else if (failure_of(reply.get_as<caf::error>(0)).code == errc::world_stopped) {
      quit();
      return;
    }
    buffers_.size() < all_buffers() ? allocate_next() : begin_round();
  }

  void begin_round() {
    last_round_ = stage_->calm;
    round_.clear();
    for (std::size_t i = 0; i < all_buffers(); ++i) {
      if (last_round_ || below(random_, 4) == 0)
        send_action(upload_all(random_, static_cast<rank_id>(i / buffers_per_rank),
                               i % buffers_per_rank, size_),
                    {});
    }
    const auto steps = below(random_, 2) == 0 ? regroup::chain::create() : regroup::chain{};
    for (auto left = 2 + below(random_, 7); left != 0; --left) {
      const auto& on = stage_->teams[below(random_, stage_->teams.size())];
      auto next = random_action(random_, on.ranks, size_);
      next.all_or_nothing |= last_round_;
      next.replayable |= last_round_;
      options how{.chain = steps,
                  .all_or_nothing = next.all_or_nothing,
                  .team = on.name,
                  .replayable = next.replayable,
                  .priority = next.priority};
      if (!last_round_ && below(random_, 8) == 0)
        how.deadline = clock::now() + std::chrono::microseconds{1 << below(random_, 19)};
      send_action(std::move(next), how);
    }
    for (std::size_t i = 0; i < all_buffers(); ++i)
      send_action(
          download_all(static_cast<rank_id>(i / buffers_per_rank), i % buffers_per_rank, size_),
          {});
    open_ = round_.size();
  }

  void send_action(action next, const options& how) {
    const auto id = send_request(next, how);
    round_.emplace(id, sent_action{std::move(next), static_cast<bool>(how.chain)});
  }

  std::uint64_t send_request(const action& a, const options& how) {
    std::vector<any_buffer> in;
    std::vector<any_buffer> out;
    for (std::size_t member = 0; member < a.ranks.size(); ++member) {
      for (const auto& [list, side] : {std::pair{&in, a.input(member)}, {&out, a.output(member)}}) {
        if (side)
          list->push_back(buffer_of(side->rank, side->buffer).slice(side->offset, side->count));
      }
    }
    const auto root = a.ranks[a.root];
    switch (a.what) {
    case verb::upload: return ask(upload{out[0], a.data}, how);
    case verb::download: return ask(download{in[0]}, how);
    case verb::copy: return ask(regroup::copy{in[0], out[0]}, how);
    case verb::fill: return ask(fill{out[0], a.key}, how);
    case verb::mix:
      return std::visit([&](auto one) { return ask(std::move(one), how); },
                        stage_->code.mix(in[0], out[0], a.key));
    case verb::step: return send_step(a, how);
    case verb::send_recv: return ask(send_recv{in[0], out[0]}, how);
    case verb::all_reduce: return ask(all_reduce{in, a.reduction, out}, how);
    case verb::reduce: return ask(reduce{in, root, a.reduction, out[0]}, how);
    case verb::broadcast: return ask(broadcast{out, root, in[0]}, how);
    case verb::reduce_scatter: return ask(reduce_scatter{in, a.reduction, out}, how);
    case verb::all_gather: return ask(all_gather{in, out}, how);
    case verb::gather: return ask(gather{in, root, out[0]}, how);
    case verb::scatter: return ask(scatter{out, root, in[0]}, how);
    case verb::all_to_all: break;
    }
    return ask(all_to_all{in, out}, how);
  }

  const any_buffer& buffer_of(rank_id rank, std::size_t number) const {
    return buffers_[(static_cast<std::size_t>(rank) * buffers_per_rank) + number];
  }

  /// A few sequences serve all steps, so most runs are of one that the workers have stored. The key
  /// decides whether the all-reduce names the team or the request does, and how the ranks mix.
  std::uint64_t send_step(const action& a, options how) {
    std::vector<any_buffer> given;
    for (const auto rank : a.ranks)
      given.insert(given.end(), {buffer_of(rank, a.from), buffer_of(rank, a.to)});
    const bool by_kernel = stage_->code.has_kernels() && a.key % 2 == 0;
    const auto own_team = a.key % 3 == 0 ? std::exchange(how.team, {}) : "";
    auto& known = sequences_[{a.ranks, a.reduction, by_kernel, own_team}];
    if (!known.steps())
      known = make_step(buffer_parameters(0, given), a.reduction, by_kernel, own_team);
    return ask(run_sequence{known,
                            given,
                            {a.key, a.key + 1, std::uint64_t{a.offset}, std::uint64_t{a.block}}},
               how);
  }

  sequence make_step(const buffer_list& wholes, op reduction, bool by_kernel,
                     const std::string& team) const {
    const value_parameter count{3};
    const auto parts = slice(wholes, value_parameter{2}, count);
    const auto mix = [&](const any_buffer& from, const any_buffer& to,
                         std::size_t key) -> sequence::step {
      if (!by_kernel)
        return stage_->code.mix_task(from, to, value_parameter{key});
      auto made = stage_->code.mix_kernel(from, to, value_parameter{key});
      made.grid = code::blocks_for(size_);
      made.arguments[2] = count;
      return made;
    };
    std::vector<sequence::step> steps;
    std::vector<any_buffer> results;
    for (std::size_t i = 0; i < parts.size(); i += 2)
      steps.push_back(mix(parts[i], results.emplace_back(parts[i + 1]), 0));
    steps.emplace_back(all_reduce{results, reduction, {}, {.team = team}});
    for (const auto& each : results)
      steps.insert(steps.end(), {mix(each, each, 1), into_reply(each.slice(0, 1))});
    return sequence{std::move(steps)};
  }

  /// A step leaves all its ranks with the same words, and brings back the first of each.
  void check_returned(const action& a, const task_done& reply) {
    auto words = reply.returned;
    std::erase(words, "");
    if (a.what == verb::step &&
        (words.size() != a.ranks.size() ||
         std::ranges::adjacent_find(words, std::not_equal_to{}) != words.end()))
      stage_->tally.found({false, to_string(a) + ": its ranks have returned different words"});
  }

  void take_reply(const answer& news) {
    auto& reply = round_.at(news.id).reply;
    if (news.reply.match_elements<regroup::done>()) {
      reply.ranks = news.reply.get_as<regroup::done>(0).ranks.to_vector();
    } else if (news.reply.match_elements<task_done>()) {
      const auto& given = news.reply.get_as<task_done>(0);
      reply.ranks = given.ranks.to_vector();
      stage_->graph_steps += given.graph_steps;
      check_returned(round_.at(news.id).what, given);
    } else if (news.reply.match_elements<host_data>()) {
      reply.data = news.reply.get_as<host_data>(0).to_vector<word>();
    } else {
      reply.ranks =
          reply.error.emplace(failure_of(news.reply.get_as<caf::error>(0))).ranks.to_vector();
      stage_->tally.failed(reply.error->code);
    }
    if (--open_ != 0)
      return;
    if (stage_->on_nodes)
      send_by(clock::now() + stage_->timeout, status{});
    else
      end_round({});
  }

  /// Those whose nodes have been away at any time since the last call.
  std::vector<rank_id> shaken_ranks(const caf::message& reply) {
    std::vector<rank_id> shaken;
    if (!reply.match_elements<world_status>())
      return shaken;
    const auto& now = reply.get_as<world_status>(0);
    incarnations_.resize(now.placement.nodes.size(), 1);
    for (rank_id rank = 0; const int index : now.placement.nodes) {
      const auto& node = now.nodes.at(static_cast<std::size_t>(index));
      if (std::exchange(incarnations_.at(static_cast<std::size_t>(rank)), node.incarnation) !=
              node.incarnation ||
          !node.connected)
        shaken.push_back(rank);
      ++rank;
    }
    return shaken;
  }

  void end_round(const std::vector<rank_id>& shaken) {
    last_round_ &= shaken.empty();
    check_round(shaken);
    last_round_ ? quit() : begin_round();
  }

  /// The `shaken` may have lost their buffers between any two requests. No other rank may have.
  void check_round(const std::vector<rank_id>& shaken) {
    const auto doubt = [&] { std::ranges::for_each(shaken, [&](rank_id r) { model_.doubt(r); }); };
    bool chain_broken = false;
    doubt();
    for (const auto& [id, sent] : round_) {
      const auto& error = sent.reply.error;
      // A server that is held up has left the request to run or not, in its place in the order.
      if (error && error->effect == effect::unknown && error->code == errc::deadline_exceeded) {
        std::ranges::for_each(sent.what.ranks, [&](rank_id r) { model_.doubt(r); });
        continue;
      }
      if (auto problem = model_.settle(sent.what, sent.reply))
        stage_->tally.found(std::move(*problem));
      doubt();
      if (sent.chained && chain_broken && (!error || error->effect != effect::not_started))
        stage_->tally.found({false, to_string(sent.what) + ": it ran after its chain had failed"});
      // No budget runs out here and nothing is cancelled, so faults must be absorbed.
      constexpr std::array causeless{errc::rank_down, errc::poisoned, errc::cancelled,
                                     errc::overloaded};
      if (error && std::ranges::count(causeless, error->code) != 0 &&
          (error->code != errc::rank_down || std::ranges::count(shaken, error->rank) == 0))
        stage_->tally.found({false, "a request failed with " + to_string(*error)});
      if (last_round_ && error)
        stage_->tally.found(
            {false, "with the faults over, a request failed: " + to_string(*error)});
      chain_broken |= sent.chained && error;
    }
  }

  std::shared_ptr<stage> stage_;
  std::shared_ptr<std::atomic<client_state>> state_;
  std::mt19937_64 random_;
  std::size_t size_;
  model model_;
  /// Rank by rank.
  std::vector<any_buffer> buffers_;
  std::map<std::tuple<std::vector<rank_id>, op, bool, std::string>, sequence> sequences_;
  /// The key is the id, so these are in the order sent.
  std::map<std::uint64_t, sent_action> round_;
  /// For each rank, this is its node's incarnation after the last round.
  std::vector<std::uint64_t> incarnations_;
  std::size_t open_ = 0;
  bool last_round_ = false;
};

} // namespace

client_handle spawn_client(caf::actor_system& system, std::shared_ptr<stage> shared,
                           std::uint64_t seed, std::size_t size) {
  const auto state = std::make_shared<std::atomic<client_state>>(client_state::running);
  return {system.spawn<client>(std::move(shared), seed, size, state), state};
}

} // namespace regroup::chaos
