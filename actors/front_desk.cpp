#include "actors/front_desk.hpp"

#include <regroup/error.hpp>

#include <fmt/core.h>

#include <new>
#include <random>

namespace regroup::actors {
namespace {

/// Random, so that no other world, in this process or another, takes this one's buffers for its
/// own.
std::uint64_t new_world_id() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>{1}(source);
}

/// Not initialised, so that its pages are touched only as the data arrives. Null if there is no
/// room.
std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) {
  auto* memory = static_cast<std::byte*>(::operator new(bytes, std::nothrow));
  return {memory, [](std::byte* unused) { ::operator delete(unused); }};
}

} // namespace

front_desk::front_desk(const config& settings)
    : settings_{settings}, dispatcher_{settings, new_world_id(), *this} {}

time_point front_desk::catch_up() {
  now_ = std::chrono::steady_clock::now();
  ledger().advance(now_);
  for (const auto id : releases_->take())
    ledger().release(id);
  return now_;
}

void front_desk::halt(const failure& why) {
  ledger().halt(why);
  // If an exception is ending the world, the ledger may have lost track of one.
  for (auto& request : open_) {
    if (request.promise.pending())
      request.promise.deliver(make_error({why.code, why.rank, why.cause, effect::outputs_lost}));
  }
}

world_status front_desk::describe() const {
  const auto& books = dispatcher_.ledger();
  const auto& everyone = books.team(runtime::whole_world);
  world_status report{.state =
                          everyone.builds == 0 ? world_state::starting : world_state::rebuilding,
                      .epoch = everyone.epoch,
                      .rebuilds = std::max<std::uint64_t>(everyone.builds, 1) - 1,
                      .replays = books.replays(),
                      .open_requests = books.unanswered(),
                      .in_flight = books.in_flight(),
                      .live_buffers = books.live_buffers(),
                      .staged_bytes = books.staged_bytes()};
  if (everyone.state == runtime::team_record::phase::connected)
    report.state = world_state::ready;
  for (rank_id id = 0; id < settings_.ranks; ++id) {
    const auto& rank = books.rank(id);
    report.memory.push_back({rank.memory.capacity(), rank.memory.used()});
    if (rank.state == runtime::rank_record::phase::down)
      report.state = world_state::degraded;
  }
  return report;
}

void front_desk::submit(const allocate& request, caf::response_promise promise) {
  if (const auto terms = open(request.options, std::move(promise)))
    ledger().allocate(*terms, request.rank, request.type, request.count);
}

void front_desk::submit(const upload& request, caf::response_promise promise) {
  const auto& data = request.data;
  if (const auto terms = open(request.options, std::move(promise)))
    ledger().upload(
        *terms, request.to.id(), data.type(),
        {.owner = data.owner(), .source = data.bytes().data(), .bytes = data.bytes().size()});
}

void front_desk::submit(const download& request, caf::response_promise promise) {
  const auto terms = open(request.options, std::move(promise));
  if (!terms)
    return;
  runtime::payload sink{.bytes = request.from.bytes()};
  // The ledger refuses what is larger.
  if (sink.bytes <= settings_.max_staged_bytes) {
    const auto memory = allocate_bytes(sink.bytes);
    if (!memory) {
      fail(terms->caller, {errc::out_of_memory, request.from.rank(),
                           fmt::format("the service has no room for {} bytes", sink.bytes)});
      return;
    }
    sink.owner = memory;
    sink.destination = memory.get();
    open_[terms->caller].data = host_data{request.from.type(), {memory.get(), sink.bytes}, memory};
  }
  ledger().download(*terms, request.from.id(), std::move(sink));
}

void front_desk::submit(const all_reduce& request, caf::response_promise promise) {
  const auto terms = open(request.options, std::move(promise));
  if (!terms)
    return;
  operands_.clear();
  for (const auto* list : {&request.inputs, &request.outputs}) {
    for (const auto& buffer : *list)
      operands_.push_back(buffer.id());
  }
  const std::span ids{operands_};
  const runtime::collective_call call{runtime::step_kind::all_reduce, request.op,
                                      ids.first(request.inputs.size()),
                                      ids.last(request.outputs.size())};
  ledger().collective(*terms, runtime::whole_world, {&call, 1});
}

void front_desk::submit(const await_ready& request, caf::response_promise promise) {
  if (const auto terms = open(request.options, std::move(promise)))
    ledger().collective(*terms, runtime::whole_world, {});
}

std::optional<runtime::terms> front_desk::open(const options& how, caf::response_promise promise) {
  const auto caller = open_.acquire();
  open_[caller] = {std::move(promise), how.chain, {}};
  if (const auto earlier = how.chain.broken_by()) {
    fail(caller, runtime::dependency_failure(*earlier));
    return std::nullopt;
  }
  auto deadline = how.deadline.value_or(runtime::never);
  if (how.timeout || !how.deadline)
    deadline = std::min(deadline, runtime::later(now_, how.timeout.value_or(settings_.timeout)));
  return runtime::terms{caller, deadline, how.chain.id(), how.all_or_nothing};
}

front_desk::open_request front_desk::close(runtime::caller_id caller) {
  open_.recycle(caller);
  return std::exchange(open_[caller], {});
}

void front_desk::succeed(runtime::caller_id caller, const runtime::success& result) {
  auto request = close(caller);
  if (request.data)
    request.promise.deliver(std::move(*request.data));
  else if (result.buffer.world != 0)
    request.promise.deliver(releases_->make_handle(result.buffer));
  else
    request.promise.deliver(done{result.epoch, result.attempts});
}

void front_desk::fail(runtime::caller_id caller, failure why) {
  auto request = close(caller);
  request.chain.break_with(why);
  request.promise.deliver(make_error(std::move(why)));
}

} // namespace regroup::actors
