#include "runtime/worker/comm_thread.hpp"

#include "runtime/base/overloaded.hpp"
#include "runtime/base/spin.hpp"
#include "runtime/worker/actors/actor_loader.hpp"
#include "runtime/worker/binding.hpp"

#include <algorithm>
#include <thread>

namespace regroup::runtime {
namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;

/// For this long after progress, the thread polls without any system call. Then it offers its core
/// to others between polls.
constexpr duration busy_spin = 20us;
/// The thread spins longer while the device has work, whose end no doorbell announces.
constexpr duration polling_spin = 10ms;

/// The device starts on a long program while the rest of it arrives.
constexpr std::size_t steps_in_part = 8;

/// How old the figures of memory may get while there is work.
constexpr duration measuring_interval = 1s;

} // namespace

comm_thread::comm_thread(port& link, arena_table& arenas, backend& device, modules& code,
                         processor& computer, engine& mover)
    : port_{link}, arenas_{arenas}, backend_{device}, modules_{code}, processor_{computer},
      engine_{mover} {
  measure();
}

void comm_thread::run() {
  const auto idle_spin = port_.idle_spin();
  auto last_progress = clock::now();
  for (;;) {
    const auto state = turn();
    const auto now = clock::now();
    if (state == activity::busy) {
      last_progress = now;
      if (now - measured_ > measuring_interval)
        measure();
      continue;
    }
    const auto quiet = now - last_progress;
    const auto for_call = start_of_polling(port_.shared().call_due, now);
    if (quiet < (state == activity::polling ? polling_spin : idle_spin) || for_call <= now) {
      if (quiet >= busy_spin)
        std::this_thread::yield();
      continue;
    }
    port_.end().request_wakeup();
    const auto again = turn();
    // Naps grow with the wait, so that they add about 0.25% to it.
    if (again == activity::polling)
      port_.sleep(std::min<duration>(quiet / 200, 1ms));
    else if (again == activity::idle)
      port_.sleep(for_call == never ? std::nullopt : std::optional{for_call - now});
    else
      last_progress = clock::now();
    port_.end().cancel_wakeup();
  }
}

void comm_thread::send(const report& what, byte_view tail) {
  if (const auto* done = std::get_if<finished>(&what);
      done != nullptr && commits_.commits(done->ticket))
    return;
  if (const auto* failed = std::get_if<comm_failed>(&what);
      failed != nullptr && failed->lacks == shortage::none) [[unlikely]] {
    // Neither engine says reliably that it has met a limit, so the limits are tried.
    try {
      require_headroom();
    } catch (const std::system_error& error) {
      port_.end().send(report{comm_failed{failed->comm, shortage::system_limit}},
                       bytes_of(std::string{text_of(tail)} + ", at a limit: " + explain(error)));
      return;
    }
  }
  port_.end().send(what, tail);
}

activity comm_thread::turn() {
  constexpr int most_commands = 256;
  port_.heed_dismissal();
  for (int i = 0; i < most_commands; ++i) {
    auto next = port_.end().receive<command>();
    if (!next)
      break;
    ++commands_taken_;
    execute(*next);
  }
  move_chunks();
  if (auto* actors = modules_.actors())
    actors->poll(*this);
  const auto local = poll_backend();
  const auto computing = processor_.poll(*this);
  const auto collective = engine_.poll(*this);
  if (local == activity::idle && !within_ticket_) {
    arenas_.note_idle();
    if (computing == activity::idle && collective == activity::idle)
      port_.shared().idle_after.store(commands_taken_, std::memory_order_release);
  }
  return port_.end().flush() ? activity::busy : std::max({local, computing, collective});
}

activity comm_thread::poll_backend() {
  auto state = backend_.poll(*this);
  while (commits_.any_due() && !within_ticket_) {
    for (const auto& [head, tail] : commits_.take_due())
      accept(head, tail);
    state = backend_.poll(*this);
  }
  return state;
}

void comm_thread::execute(delivery<command>& next) {
  std::visit(
      overloaded{
          [&](const work_item& c) { accept(c, next.tail); },
          [&](const start_batch&) {
            engine_.run(gathered_);
            gathered_.clear();
          },
          [&](const segment& c) {
            port_.shared().last_taken.store(c.ticket.attempt, std::memory_order_relaxed);
            c.gated ? commits_.keep(c, next.tail) : accept(c, next.tail);
          },
          [&](const create_arena& c) { create(c); },
          [&](const map_arena& c) {
            arenas_.add(backend_, c, std::make_shared<unique_fd>(std::move(next.descriptor)));
          },
          [&](const drop_arena& c) {
            arenas_.remove(c.arena);
            measure();
            send(arena_dropped{c.arena}, {});
          },
          [&](const seal_arena& c) { arenas_.seal(c.arena); },
          [&](const actor_buffer& c) {
            modules_.actors()->take(c, text_of(next.tail), std::move(next.descriptor));
          },
          [&](const actor_buffer_refused& c) { modules_.actors()->take(c, text_of(next.tail)); },
          [&](const join_group& c) { modules_.actors()->take(c, std::move(next.descriptor)); },
          [&](const connect& c) { engine_.connect(c); },
          [&](const rendezvous& c) { engine_.rendezvous(c.comm, next.tail); },
          [&](const disconnect& c) {
            engine_.disconnect(c.comm);
            commits_.drop(c.comm);
          },
          [&](const offer_module& c) {
            modules_.offer(c, text_of(next.tail), std::move(next.descriptor));
          },
      },
      next.message);
}

void comm_thread::accept(const work_item& next, byte_view tail) {
  if (next.ticket.attempt != 0)
    port_.shared().last_taken.store(next.ticket.attempt, std::memory_order_relaxed);
  alone_ = next.may_reside;
  auto bound = bind_item(next, tail, arenas_);
  if (bound.code.code == opcode::sequence || bound.code.code == opcode::prepare)
    bound.stored = modules_.sequence(bound.code.module, arenas_);

  if (next.comm.number != 0) {
    gathered_.push_back(std::move(bound));
    if (next.in_order && !next.last && gathered_.size() == steps_in_part) {
      engine_.run(gathered_);
      gathered_.clear();
      engine_.poll(*this);
    }
  } else if (next.what.kind != work_kind::instruction) {
    (next.what.kind == work_kind::upload ? uploads_ : downloads_).push_back(std::move(bound));
  } else if (instructions_.push_back(std::move(bound)); next.last) {
    processor_.run(instructions_);
    instructions_.clear();
  }
}

void comm_thread::measure() {
  const auto memory = backend_.measure();
  port_.shared().gauges.device_total = memory.total;
  port_.shared().gauges.device_free = memory.free;
  measured_ = clock::now();
}

void comm_thread::accept(const segment& next, byte_view tail) {
  if (next.ticket.attempt != refused_attempt_)
    bind_or_refuse(next, tail);
  within_ticket_ = !next.last;
  if (next.ticket.attempt != refused_attempt_) {
    backend_.run(next, {next.what, addresses_, factors_, commit_addresses_});
  } else if (next.last) {
    auto nothing = next;
    nothing.what = {};
    backend_.run(nothing, {});
  }
}

void comm_thread::bind_places(const segment& next, byte_view tail) {
  addresses_.clear();
  factors_.clear();
  for (std::size_t i = 0; !tail.empty(); ++i) {
    const auto where = take<place>(tail);
    if (i < std::size_t{next.what.sources} + next.what.destinations)
      addresses_.push_back(arenas_.address_of(where, next.what.bytes));
    else
      factors_.push_back({arenas_.address_of(where, size_of(next.what.type)), where.offset});
  }
  bind_commit(next);
}

/// A ticket of one segment may take its commit with it to the resident kernel.
void comm_thread::bind_commit(const segment& next) {
  commit_addresses_.clear();
  const bool alone = next.may_reside && next.last && !within_ticket_;
  const auto* commit = alone ? commits_.only_segment(next.ticket) : nullptr;
  if (commit == nullptr || commit->head.what.bytes != next.what.bytes)
    return;
  for (byte_view tail{commit->tail}; !tail.empty();)
    commit_addresses_.push_back(arenas_.address_of(take<place>(tail), next.what.bytes));
}

/// Earlier segments may hold the room, so a lack of it counts only once they have finished.
void comm_thread::bind_or_refuse(const segment& next, byte_view tail) {
  // A GPU reports only whole tickets.
  const bool can_wait = !within_ticket_ || port_.setup().backend != backend_kind::cuda;
  for (bool last_try = !can_wait;; last_try = true) {
    try {
      bind_places(next, tail);
      return;
    } catch (const out_of_memory& error) {
      if (last_try && next.restores)
        throw; // what has committed must take effect, so another worker has to try
      if (last_try) {
        refuse(next, error);
        return;
      }
    }
    // If this throws, earlier segments have not run, and the worker must end.
    while (backend_.poll(*this) != activity::idle)
      port_.heed_dismissal();
    arenas_.note_idle();
  }
}

void comm_thread::refuse(const segment& next, const out_of_memory& error) {
  refused_attempt_ = next.ticket.attempt;
  commits_.drop(next.ticket);
  if (const auto* missing = dynamic_cast<const arena_table::descriptor_missing*>(&error))
    send(arena_refused{missing->arena}, {});
  send(instruction_failed{next.ticket, static_cast<std::uint32_t>(errc::out_of_memory), 1},
       bytes_of(std::string{"its worker cannot map another rank's memory: "} + error.what()));
}

void comm_thread::create(const create_arena& wanted) {
  try {
    auto memory = std::make_shared<unique_fd>(backend_.create(wanted));
    arenas_.add(backend_,
                {.arena = wanted.arena,
                 .bytes = wanted.bytes,
                 .kind = wanted.kind,
                 .address = wanted.address},
                memory);
    measure();
    port_.end().send(report{arena_created{wanted.arena}}, {}, std::move(memory));
  } catch (const out_of_memory& error) {
    const bool for_good =
        dynamic_cast<const never_fits*>(&error) != nullptr ||
        (wanted.kind == memory_kind::device && wanted.bytes > port_.shared().gauges.device_total);
    send(arena_refused{wanted.arena, for_good ? 1U : 0U}, bytes_of(error.what()));
  }
}

/// Moves at most a chunk's worth each way, so that a long transfer delays no command.
void comm_thread::move_chunks() {
  auto& link = port_.end();
  for (std::size_t moved = 0; !uploads_.empty() && moved < chunk_bytes;) {
    auto& next = uploads_.front();
    const auto bytes = std::min(chunk_bytes, next.item.what.count);
    const auto* chunk = link.peek_chunk(bytes);
    if (chunk == nullptr)
      break;
    next.item.may_reside &= alone_;
    backend_.write(next.item, next.output, {chunk, bytes});
    link.pop_chunk();
    moved += bytes;
    next.output += bytes;
    next.item.what.count -= bytes;
    if (next.item.what.count == 0) {
      send(finished{next.item.ticket}, {});
      uploads_.pop_front();
    }
  }
  for (std::size_t moved = 0; !downloads_.empty() && moved < chunk_bytes;) {
    auto& next = downloads_.front();
    const auto bytes = std::min(chunk_bytes, next.item.what.count);
    auto* chunk = link.reserve_chunk(bytes);
    if (chunk == nullptr)
      break;
    next.item.may_reside &= alone_;
    backend_.read(next.item, {chunk, bytes}, next.input);
    link.commit_chunk();
    moved += bytes;
    next.input += bytes;
    next.item.what.count -= bytes;
    if (next.item.what.count == 0)
      downloads_.pop_front();
  }
}

} // namespace regroup::runtime
