#include "runtime/service/checkpoints/job_table.hpp"

#include "runtime/base/limits.hpp"
#include "runtime/service/request_broker.hpp"
#include "runtime/storage/refuse.hpp"

#include <climits>

namespace regroup::service::checkpoints {
namespace {

constexpr std::size_t most_jobs = 16;

/// Whatever has gone wrong within, no named buffer and no checkpoint has changed.
template <class T, class Action>
result<T> attempt(Action action) try {
  return action();
} catch (const request_failed& problem) {
  const auto& inner = problem.error();
  const bool refused = inner.code == errc::not_found || inner.code == errc::already_exists;
  return failure{inner.code, inner.rank, inner.cause,
                 refused ? effect::not_started : effect::rolled_back};
} catch (const storage::bad_input& problem) {
  return failure{errc::invalid_argument, no_rank, problem.what()};
} catch (const std::exception& problem) {
  return failure{runtime::is_limit(problem) ? errc::out_of_memory : errc::file_failed, no_rank,
                 runtime::explain(problem), effect::rolled_back};
}

} // namespace

template <class Request>
void job_table::start(const Request& request, completion<typename Request::reply> reply) {
  const auto& ledger = world_.broker.ledger();
  const auto id = ++last_id_;
  const auto limit = request.timeout.value_or(world_.settings.timeout);
  const auto state =
      std::make_shared<job_state>(world_, errands_, runtime::later(ledger.now(), limit));
  open_.emplace(id, open_job{std::move(reply), state, &counts_.of<Request>(), ledger.now()});
  const auto body = attempt<job_body>([&]() -> result<job_body> {
    if (auto closed = ledger.check_open())
      return std::move(*closed);
    if (open_.size() > most_jobs)
      return failure{errc::overloaded, no_rank,
                     fmt::format("{} saves and loads are open, which is the limit", most_jobs)};
    if (limit <= duration::zero())
      return failure{errc::deadline_exceeded, no_rank,
                     "the deadline passed before the request arrived"};
    if (request.path.empty() || request.path.size() > PATH_MAX ||
        request.path.find('\0') != std::string::npos)
      storage::refuse("path is {}, which no file can have", storage::in_quotes(request.path));
    thread_.start();
    return begin_job(request, *state);
  });
  if (!body) {
    finish(id, body.error());
    return;
  }
  thread_.post([this, id, state, run = *body] {
    const auto outcome = attempt<job_result>([&] {
      state->check_wanted();
      return run(*state);
    });
    state->in_world([this, id, outcome](const world_parts&) { finish(id, outcome); });
  });
}

template void job_table::start(const save&, completion<done>);
template void job_table::start(const load&, completion<buffer_listing>);

void job_table::finish(std::uint64_t id, result<job_result> outcome) {
  auto known = open_.extract(id);
  if (!known)
    return;
  auto& job = known.mapped();
  if (outcome && !outcome->unnamed) {
    if (const auto taken = world_.names.check_all(outcome->buffers, outcome->replace))
      outcome = failure{taken->code, taken->rank, taken->cause, effect::rolled_back};
    else
      world_.names.add_all(outcome->buffers);
  }
  job.totals->latency.add(world_.broker.ledger().now() - job.since);
  if (!outcome) {
    ++job.totals->errors[outcome.error().code];
    std::visit([&](auto& reply) { reply(outcome.error()); }, job.reply);
    return;
  }
  job.totals->bytes += outcome->bytes;
  if (auto* loaded = std::get_if<completion<buffer_listing>>(&job.reply))
    (*loaded)(buffer_listing{outcome->buffers});
  else
    std::get<completion<done>>(job.reply)(done{.attempts = 1});
}

void job_table::give_up(std::uint64_t id, failure why) {
  const bool in_time = open_.at(id).state->enter(job_state::phase::given_up);
  why.effect = in_time ? effect::rolled_back : effect::unknown;
  finish(id, std::move(why));
}

void job_table::expire(time_point now) {
  for (auto next = open_.begin(); next != open_.end();) {
    if (const auto& [id, job] = *next++; job.state->deadline <= now)
      give_up(id, {errc::deadline_exceeded, no_rank, "the deadline passed before all was copied"});
  }
}

void job_table::halt(const failure& why) {
  while (!open_.empty())
    give_up(open_.begin()->first, why);
}

time_point job_table::next_deadline() const {
  auto first = runtime::never;
  for (const auto& [id, job] : open_)
    first = std::min(first, job.state->deadline);
  return first;
}

} // namespace regroup::service::checkpoints
