#include "runtime/pool/remote/remote_rank.hpp"

#include "runtime/base/available_memory.hpp"

#include <fmt/core.h>

#include <system_error>

namespace regroup::remote {
namespace {

using runtime::memory_kind;

void expect(bool holds, const char* otherwise) {
  if (!holds)
    throw runtime::link_corrupt{otherwise};
}

} // namespace

void remote_rank::pass(const runtime::command& what, runtime::byte_view tail) {
  out_.add(world_record{pass_command{worker_, what, tail}});
}

void remote_rank::tell(const runtime::report& what, std::string_view tail) {
  ledger_.receive(worker_.rank, worker_.generation, what, runtime::bytes_of(tail));
}

void remote_rank::send(const runtime::command& what, runtime::byte_view tail) {
  const auto* copied = std::get_if<runtime::segment>(&what);
  const auto* wanted = std::get_if<runtime::create_arena>(&what);
  const auto* mapped = std::get_if<runtime::map_arena>(&what);
  const auto* dropped = std::get_if<runtime::drop_arena>(&what);
  if (dropped != nullptr &&
      missing_.erase(dropped->arena) + host_arenas_.all().erase(dropped->arena) != 0)
    return;
  if (copied != nullptr && (copied->from == memory_kind::host || copied->to == memory_kind::host))
    copy_on_host(*copied, tail);
  else if (wanted != nullptr && wanted->kind == memory_kind::host)
    wanted_on_host_ = *wanted;
  else if (mapped == nullptr || mapped->kind == memory_kind::device)
    pass(what, tail);
}

/// The tail holds the source, unless this only zeroes, and the destination.
void remote_rank::copy_on_host(const runtime::segment& head, runtime::byte_view tail) {
  using enum runtime::work_kind;
  runtime::work_item whole{.ticket = head.ticket, .what = {.kind = copy}, .tag = head.tag};
  std::memcpy(&whole.input, tail.data(), sizeof whole.input);
  std::memcpy(&whole.output, tail.last(sizeof whole.output).data(), sizeof whole.output);
  const auto address = [&](memory_kind kind, runtime::place where) {
    return kind == memory_kind::host ? host_arenas_.host_address(where) : nullptr;
  };
  const auto from = head.what.sources != 0 ? address(head.from, whole.input) : nullptr;
  const auto to = address(head.to, whole.output);
  if (head.from != head.to)
    whole.what.kind = from ? upload : download;
  // The worker knows no host arena. The ledger keeps those until the copy is fenced.
  whole.input = from ? runtime::place{} : whole.input;
  whole.output = to ? runtime::place{} : whole.output;
  transfers_.add(whole, {{}, from.get(), to.get(), head.what.bytes});
}

void remote_rank::create_on_host(const runtime::create_arena& wanted) try {
  if (const auto room = runtime::available_memory(); wanted.bytes > room) {
    tell(runtime::arena_refused{wanted.arena},
         fmt::format("the service's machine has {} bytes available", room));
    return;
  }
  const auto refusal = host_arenas_.keep(
      wanted, worker_.rank, runtime::create_memory_file("regroup-arena", wanted.bytes));
  refusal ? tell(runtime::arena_refused{wanted.arena}, *refusal)
          : tell(runtime::arena_created{wanted.arena});
} catch (const std::system_error& error) {
  tell(runtime::arena_refused{wanted.arena}, error.what());
}

transfer_queue* remote_rank::transfers_of(worker_id worker) {
  if (worker == worker_)
    return &transfers_;
  const auto old = retired_.find(worker.generation);
  return old == retired_.end() ? nullptr : &old->second;
}

void remote_rank::kill(worker_id worker, runtime::exit_cause why) {
  out_.add(world_record{kill_worker{worker, std::move(why)}});
  if (auto* open = transfers_of(worker))
    *open = {};
  if (worker == worker_)
    worker_.generation = 0;
}

void remote_rank::take(const worker_ready& news) {
  expect((announced_ == 0 || (news.standby != 0 && restoring_ == 0)) &&
             news.from.generation > last_ready_ && !is_standby(news.from),
         "a worker is ready out of turn");
  if (announced_ != 0)
    retired_[announced_] = std::exchange(transfers_, {});
  worker_ = news.from;
  standby_ = news.standby;
  announced_ = worker_.generation;
  restore_next();
}

void remote_rank::restore_next() {
  restoring_ = missing_.empty() ? 0 : missing_.begin()->first;
  if (restoring_ != 0)
    pass(runtime::create_arena{restoring_, missing_.begin()->second});
  else
    ledger_.worker_ready(worker_.rank, last_ready_ = worker_.generation, standby_);
}

void remote_rank::take(const standby_ready& news) {
  expect(is_standby(news.from), "a standby worker has a generation");
  ledger_.standby_ready(news.from);
}

void remote_rank::take(const worker_lost& news) {
  if (retired_.erase(news.from.generation) != 0) {
    dying_.insert(news.from.generation);
  } else if (!is_standby(news.from)) {
    expect(announced_ != 0 && news.from.generation == announced_, "an unknown worker is lost");
    dying_.insert(std::exchange(announced_, 0));
    worker_.generation = restoring_ = 0;
    transfers_ = {};
  }
  ledger_.worker_lost(worker_.rank, news.from.generation, news.reason);
}

void remote_rank::take(const worker_exited& news) {
  expect(dying_.erase(news.from.generation) != 0, "a worker has exited that was not lost");
  ledger_.worker_exited(worker_.rank, news.from.generation, news.end);
}

void remote_rank::take(const pass_report& news) {
  const auto* created = std::get_if<runtime::arena_created>(&news.what);
  const auto* refusal = std::get_if<runtime::arena_refused>(&news.what);
  const auto* done = std::get_if<runtime::finished>(&news.what);
  expect(created == nullptr || !wanted_on_host_ || wanted_on_host_->arena != created->arena,
         "it claims to have made an arena of the service's");
  auto* open = transfers_of(news.from);
  if (created != nullptr && !ledger_.awaits_arena(worker_.rank, created->arena)) {
    on_created(created->arena);
  } else if (open == nullptr && !is_standby(news.from)) {
    return;
  } else if (std::holds_alternative<runtime::rendezvous>(news.what) && !fits_command(news.tail)) {
    // The other nodes would refuse it, and so lose their buffers.
    kill(news.from, {"its address for the other members is too long", fault_reason::garbled});
    ledger_.worker_lost(worker_.rank, news.from.generation, fault_reason::garbled);
  } else if (refusal != nullptr && restoring_ != 0 && news.from == worker_) {
    kill(worker_, {fmt::format("there was no room for the buffers that the rank had before: {}",
                               runtime::text_of(news.tail)),
                   fault_reason::start_failed});
  } else if (done != nullptr && open != nullptr &&
             open->take(*done, news.tail) == transfer_queue::outcome::more_to_come) {
    ledger_.transfer_moved(news.from);
  } else {
    ledger_.receive(worker_.rank, news.from.generation, news.what, news.tail);
  }
}

/// The node keeps each arena that it has made, even one that the ledger has given up meanwhile.
void remote_rank::on_created(runtime::arena_id arena) {
  if (missing_.erase(arena) == 0)
    pass(runtime::drop_arena{arena});
  if (arena == restoring_ && worker_.generation != 0)
    restore_next();
}

void remote_rank::wipe() {
  worker_.generation = restoring_ = 0;
  transfers_ = {};
  retired_.clear();
  gauges_ = {};
  announced_ = 0;
  dying_.clear();
  missing_ = ledger_.device_arenas(worker_.rank);
}

bool remote_rank::poll() {
  bool moved = wanted_on_host_.has_value();
  if (const auto wanted = std::exchange(wanted_on_host_, {});
      wanted && ledger_.awaits_arena(worker_.rank, wanted->arena))
    create_on_host(*wanted);
  for (auto& [generation, open] : retired_)
    moved |= move_transfers({worker_.rank, generation}, open);
  return move_transfers(worker_, transfers_) || moved;
}

bool remote_rank::move_transfers(worker_id worker, transfer_queue& open) {
  const bool works = open.has_local_work();
  if (const auto done = works ? open.work_locally() : std::nullopt)
    ledger_.receive(worker.rank, worker.generation, runtime::finished{*done}, {});
  else if (works)
    ledger_.transfer_moved(worker);
  return open.send(worker, out_) || works;
}

} // namespace regroup::remote
