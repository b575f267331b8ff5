#include "tests/support/catch.hpp"
#include "tests/support/ledger_rig.hpp"

namespace regroup::runtime {
namespace {

using namespace std::chrono_literals;
using test::ledger_rig;

buffer_id slice(buffer_id whole, std::uint64_t offset, std::uint64_t count) {
  whole.offset += offset;
  whole.count = count;
  return whole;
}

TEST_CASE("a request waits for conflicts to be confirmed on all ranks, and for nothing else",
          "[ledger]") {
  ledger_rig rig{{.ranks = 2}};
  const auto in = rig.allocate_everywhere(100);
  const auto out = rig.allocate_everywhere(100);
  const auto first = rig.all_reduce(rig.terms(), in, out);
  rig.download(rig.terms(), in[0]);
  const auto reader = rig.download(rig.terms(), slice(out[0], 99, 1));
  CHECK(rig.steps(0).size() == 2);
  rig.finish(0);
  CHECK(rig.outcome(first) == "open");
  CHECK(rig.steps(0).size() == 1);
  rig.finish(1);
  CHECK(rig.outcome(first) == "done");
  CHECK(rig.steps(0).size() == 2);
  rig.finish_all();
  CHECK(rig.outcome(reader) == "done");
}

TEST_CASE("no in-place buffer is touched before every rank has its result", "[ledger]") {
  ledger_rig rig{{.ranks = 2}};
  const auto request = rig.all_reduce(rig.terms(), rig.allocate_everywhere(100));
  const auto staged = rig.steps(0).front();
  CHECK(staged.output != staged.input);
  rig.finish(0);
  CHECK(rig.steps(0).empty());
  rig.finish(1);
  REQUIRE(rig.steps(0).size() == 1);
  CHECK(rig.steps(0).front().input == staged.output);
  CHECK(rig.steps(0).front().output == staged.input);
  rig.finish(0);
  CHECK(rig.outcome(request) == "open");
  rig.finish(1);
  CHECK(rig.outcome(request) == "done");
  CHECK(rig.ledger().rank(0).scratch_used == 0);
}

TEST_CASE("a replay out of place waits for the dead's exit and the survivors' drain", "[ledger]") {
  const bool exit_first = GENERATE(false, true);
  ledger_rig rig{{.ranks = 2}};
  const auto inputs = rig.allocate_everywhere(100);
  const auto request = rig.all_reduce(rig.terms(), inputs, rig.allocate_everywhere(100));
  const auto old_ticket = rig.steps(0).front().ticket;
  rig.replace(1);
  CHECK(rig.ledger().team(whole_world).builds == 2);

  // What an aborted stream reports is not believed, and is no fence.
  rig.report(0, finished{old_ticket});
  exit_first ? rig.ledger().worker_exited(1, 1) : rig.drain(0);
  CHECK(rig.steps(1).empty());
  exit_first ? rig.drain(0) : rig.ledger().worker_exited(1, 1);
  REQUIRE(rig.steps(1).size() == 1);

  rig.report(0, finished{old_ticket});
  rig.ledger().receive(1, 1, finished{rig.steps(1).front().ticket}, {});
  rig.finish(1);
  CHECK(rig.steps(1).empty());
  rig.finish_all();
  CHECK(rig.success_of(request).attempts == 2);
  CHECK(rig.success_of(request).epoch == 2);
}

TEST_CASE("a survivor that does not drain is killed after the grace", "[ledger]") {
  ledger_rig rig{{.ranks = 3, .fence_grace = 5s}};
  rig.all_reduce(rig.terms(), rig.allocate_everywhere(100));
  rig.replace(2);
  rig.drain(0);
  rig.pass(5s - 1ns);
  CHECK(rig.killed().empty());
  rig.pass(1ns);
  CHECK(rig.killed() == std::vector{1});
}

TEST_CASE("a deadline answers on time, and memory is not reused before the fence", "[ledger]") {
  ledger_rig rig{{.ranks = 1}};
  const auto in = rig.allocate(0, 100);
  const auto out = rig.allocate(0, 100);
  const auto request = rig.all_reduce(rig.terms(1s), {&in, 1}, {&out, 1});
  rig.ledger().release(out.allocation);
  rig.replace(0);
  rig.pass(1s - 1ns);
  CHECK(rig.outcome(request) == "open");
  rig.pass(1ns);
  CHECK(rig.outcome(request) == "deadline_exceeded outputs_lost");
  CHECK(rig.ledger().live_buffers() == 2);
  CHECK(rig.killed().empty());
  rig.ledger().worker_exited(0, 1);
  CHECK(rig.steps(0).empty());
  CHECK(rig.ledger().live_buffers() == 1);
  CHECK(rig.ledger().open_entries() == 0);
}

TEST_CASE("a failure reaches those that read what it would have written, and no others",
          "[ledger]") {
  ledger_rig rig{{.ranks = 1}};
  const auto buffer = rig.allocate(0, 100);
  const auto blocker = rig.download(rig.terms(), buffer);
  const auto failing = rig.upload(rig.terms(1s), slice(buffer, 0, 60));
  const auto overwrite = rig.upload(rig.terms(), slice(buffer, 0, 30));
  const auto reads_overwritten = rig.download(rig.terms(), slice(buffer, 0, 30));
  const auto reads_beside = rig.download(rig.terms(), slice(buffer, 60, 10));
  const auto tail = slice(buffer, 59, 41);
  const auto reads_it = rig.all_reduce(rig.terms(), {&tail, 1});
  const auto reads_that = rig.download(rig.terms(), slice(buffer, 99, 1));
  rig.pass(1s);
  CHECK(rig.outcome(failing) == "deadline_exceeded not_started");
  CHECK(rig.outcome(reads_it) == "dependency_failed not_started");
  CHECK(rig.outcome(reads_that) == "dependency_failed not_started");
  CHECK(rig.steps(0).size() == 2); // the overwrite still waits for the first download
  rig.finish_all();
  for (const auto caller : {blocker, overwrite, reads_overwritten, reads_beside})
    CHECK(rig.outcome(caller) == "done");
}

TEST_CASE("a chain runs one request at a time, and none after a failure", "[ledger]") {
  ledger_rig rig{{.ranks = 2}};
  const auto buffers = rig.allocate_everywhere(100);
  const auto first = rig.download(rig.terms(9s, 7), buffers[0]);
  const auto second = rig.download(rig.terms(1s, 7), buffers[1]);
  std::vector<caller_id> later(50'000);
  for (auto& caller : later)
    caller = rig.upload(rig.terms(9s, 7), buffers[1]);
  CHECK(rig.steps(1).empty());
  rig.pass(1s);
  rig.finish_all();
  CHECK(rig.outcome(first) == "done");
  CHECK(rig.outcome(second) == "deadline_exceeded not_started");
  CHECK(rig.outcome(later.back()) == "dependency_failed not_started");
  CHECK(rig.ledger().open_entries() == 0);
}

TEST_CASE("scratch is waited for in turn, or refused if it can never fit", "[ledger]") {
  ledger_rig rig{{.ranks = 2, .scratch_limit = 1024}};
  const auto large = rig.allocate_everywhere(1025);
  const auto a = rig.allocate_everywhere(1000);
  const auto b = rig.allocate_everywhere(1000);
  const auto c = rig.allocate_everywhere(10);
  CHECK(rig.outcome(rig.all_reduce(rig.terms(), large)) == "out_of_memory not_started");
  rig.all_reduce(rig.terms(), a);
  const auto impatient = rig.all_reduce(rig.terms(1s), b);
  const auto patient = rig.all_reduce(rig.terms(), c);
  rig.pass(1s);
  CHECK(rig.outcome(impatient) == "deadline_exceeded not_started");
  CHECK(rig.steps(0).size() == 1);
  rig.finish_all();
  CHECK(rig.outcome(patient) == "done");
}

TEST_CASE("what can never fit a limit is refused at once, and holds nothing up", "[ledger]") {
  ledger_rig rig{{.ranks = 1,
                  .max_staged_bytes = 32 * mib,
                  .memory_limit = 64 * mib,
                  .host_buffer_limit = 63 * mib}};
  const auto allocate = [&](std::uint64_t bytes, memory_kind kind) {
    const auto how = rig.terms();
    rig.ledger().allocate(how, 0, dtype::u8, bytes, kind);
    return how.caller;
  };
  const std::vector large{rig.allocate(0, 40 * mib)};
  const auto running = rig.all_reduce(rig.terms(), rig.allocate_everywhere(1000));
  REQUIRE(rig.ledger().rank(0).scratch_used != 0);
  // Memory comes in units of 2 MiB, and the 40 MiB stay while their scratch is needed.
  for (const auto refused :
       {allocate(gib, memory_kind::device), allocate((62 * mib) + 1, memory_kind::host),
        rig.all_reduce(rig.terms(), large), rig.upload(rig.terms(), large.front())})
    CHECK(rig.outcome(refused) == "out_of_memory not_started");
  allocate(16, memory_kind::device);
  CHECK(rig.ledger().in_flight() == 2);

  const auto fits = {running, allocate(62 * mib, memory_kind::host),
                     rig.all_reduce(rig.terms(), std::vector{slice(large.front(), 0, 4 * mib)})};
  rig.finish_all();
  for (const auto request : fits)
    CHECK(rig.outcome(request) == "done");
}

TEST_CASE("a refusal waits for scratch only if that could make room", "[ledger]") {
  ledger_rig rig{{.ranks = 1}};
  rig.all_reduce(rig.terms(), rig.allocate_everywhere(1000));
  REQUIRE(rig.ledger().rank(0).scratch_used != 0);
  const auto kind = GENERATE(memory_kind::device, memory_kind::host);
  const bool for_good = GENERATE(false, true);
  const auto how = rig.terms();
  rig.ledger().allocate(how, 0, dtype::u8, gib, kind);
  rig.ledger().receive(0, 1, arena_refused{rig.ledger().rank(0).growing.arena, for_good ? 1U : 0U},
                       {});
  CHECK(rig.outcome(how.caller) ==
        (kind == memory_kind::device && !for_good ? "open" : "out_of_memory not_started"));
}

TEST_CASE("a refusal of one kind of memory fails no request for the other", "[ledger]") {
  ledger_rig rig{{.ranks = 1}};
  const bool host_first = GENERATE(false, true);
  const auto gone = rig.terms(1s);
  const auto next = rig.terms(9s);
  rig.ledger().allocate(gone, 0, dtype::u8, 64 * mib,
                        host_first ? memory_kind::host : memory_kind::device);
  rig.ledger().allocate(next, 0, dtype::u8, 64 * mib,
                        host_first ? memory_kind::device : memory_kind::host);
  rig.pass(2s);
  REQUIRE(rig.outcome(gone.caller) == "deadline_exceeded not_started");
  rig.ledger().receive(0, 1, arena_refused{rig.ledger().rank(0).growing.arena, 1}, {});
  CHECK(rig.outcome(next.caller) == "open");
  rig.finish_all();
  CHECK(rig.outcome(next.caller) == "done");
}

TEST_CASE("a refused arena is asked for again at the size that is needed", "[ledger]") {
  ledger_rig rig{{.ranks = 1}};
  rig.largest_arena = 4 * mib;
  rig.allocate(0, 3 * mib);
  CHECK(rig.ledger().rank(0).memory.capacity() == 4 * mib);
  const auto how = rig.terms();
  rig.ledger().allocate(how, 0, dtype::u8, 5 * mib);
  rig.finish_all();
  CHECK(rig.outcome(how.caller) == "out_of_memory not_started");
  CHECK(rig.ledger().live_buffers() == 1);
}

TEST_CASE("a failure reaches readers through an await, whose own failure does not", "[ledger]") {
  ledger_rig rig{{.ranks = 1}};
  const auto buffers = rig.allocate_everywhere(8);
  const bool writer_fails = GENERATE(true, false);
  rig.all_reduce(rig.terms(writer_fails ? 1s : 9s), buffers);
  const auto await = rig.terms(writer_fails ? 9s : 1s);
  rig.ledger().await_buffer(await, buffers[0]);
  const auto reader = rig.download(rig.terms(), buffers[0]);
  rig.pass(2s);
  rig.finish_all();
  CHECK(rig.outcome(await.caller) ==
        (writer_fails ? "dependency_failed not_started" : "deadline_exceeded not_started"));
  CHECK(rig.outcome(reader) == (writer_fails ? "dependency_failed not_started" : "done"));
}

TEST_CASE("a type that the hardware cannot reduce reaches no worker", "[ledger]") {
  ledger_rig rig{{.ranks = 2}};
  rig.ledger().know_hardware({}, {{dtype::f8e4m3, "no fp8"}});
  const auto buffers = rig.allocate_everywhere(8, dtype::f8e4m3);
  CHECK(rig.outcome(rig.all_reduce(rig.terms(), buffers)) == "unsupported not_started");
  // The step itself is refused, so no sequence is stored with it.
  const auto step = [&](runtime::program_writer& to) {
    auto problem = to.add(runtime::collective_call{.inputs = buffers});
    CHECK(problem);
    return problem;
  };
  const auto terms = rig.terms();
  rig.ledger().compute(terms, {"sequence", {}, true, {}, step});
  CHECK(rig.outcome(terms.caller) == "unsupported not_started");
  CHECK(rig.steps(0).empty());
}

TEST_CASE("local work that makes no progress costs its worker at run_limit", "[ledger]") {
  ledger_rig rig{{.ranks = 2, .run_limit = 100s}};
  const auto request = rig.upload(rig.terms(1s), rig.allocate(1, 8));
  rig.pass(99s);
  CHECK(rig.outcome(request) == "deadline_exceeded committed");
  CHECK(rig.killed().empty());
  rig.pass(1s);
  CHECK(rig.killed() == std::vector{1});
  rig.ledger().worker_exited(1, 1);
  rig.replace(1);
  REQUIRE(rig.steps(1).size() == 1);
  CHECK(rig.steps(1).front().what.kind == work_kind::upload);
}

TEST_CASE("work that expires behind a full window never starts", "[ledger]") {
  ledger_rig rig{{.ranks = 1}};
  const auto large = rig.allocate(0, gib);
  const auto other = rig.allocate(0, gib);
  const auto small = rig.allocate(0, 8);
  const auto tiny = rig.allocate(0, 8);
  rig.upload(rig.terms(), large);
  rig.all_reduce(rig.terms(), {&other, 1});
  const auto upload = rig.upload(rig.terms(1s), small);
  const auto reduce = rig.all_reduce(rig.terms(1s), {&tiny, 1});
  rig.pass(1s);
  CHECK(rig.outcome(upload) == "deadline_exceeded not_started");
  CHECK(rig.outcome(reduce) == "deadline_exceeded not_started");
  const auto patient = rig.upload(rig.terms(), small);
  CHECK(rig.steps(0).size() == 2);
  rig.finish_all();
  CHECK(rig.outcome(patient) == "done");
}

TEST_CASE("a transfer that keeps moving may outlast run_limit", "[ledger]") {
  ledger_rig rig{{.ranks = 1, .run_limit = 2s}};
  rig.upload(rig.terms(), rig.allocate(0, gib));
  for (int second = 0; second < 5; ++second) {
    rig.pass(1s);
    rig.ledger().transfer_moved({0, 1});
  }
  CHECK(rig.killed().empty());
}

TEST_CASE("workers that hang one after another are not replaced for ever", "[ledger]") {
  ledger_rig rig{{.ranks = 1, .run_limit = 2s, .fence_grace = 1s}};
  const auto request = rig.all_reduce(rig.terms(), rig.allocate_everywhere(8));
  for (generation_id hung = 1; hung <= 3; ++hung) {
    CHECK(rig.outcome(request) == "open");
    rig.pass(2s);
    rig.pass(1s);
    rig.ledger().worker_exited(0, hung);
    rig.replace(0);
  }
  CHECK(rig.outcome(request) == "communicator_failed rolled_back");
  CHECK(rig.killed().size() == 3);
  CHECK(rig.steps(0).empty());
}

TEST_CASE("overlaps between open requests are bounded", "[ledger]") {
  ledger_rig rig{{.ranks = 1}};
  const auto buffer = rig.allocate(0, 4096);
  for (std::uint64_t i = 0; i < buffer.count; ++i)
    rig.upload(rig.terms(), slice(buffer, i, 1));
  caller_id last = 0;
  for (int i = 0; i < 2100; ++i)
    last = rig.download(rig.terms(), buffer);
  CHECK(rig.outcome(last) == "overloaded not_started");
}

TEST_CASE("reports that match nothing are ignored", "[ledger]") {
  ledger_rig rig{{.ranks = 2}};
  const auto request = rig.all_reduce(rig.terms(), rig.allocate_everywhere(100));
  const auto others = rig.steps(1).front().ticket;
  for (const report& nonsense : std::initializer_list<report>{
           finished{{~0U, 0, 1}}, finished{{others.entry, ~0U, 1}}, finished{others},
           arena_created{0}, arena_refused{99}, connected{{9, 1}}, connected{{0, 1}},
           rendezvous{{0, 7}}, comm_failed{{0, 0}}, drained{{0, 1}}})
    rig.report(0, nonsense);
  rig.finish_all();
  CHECK(rig.success_of(request).attempts == 1);
  CHECK(rig.ledger().team(whole_world).epoch == 1);
}

} // namespace
} // namespace regroup::runtime
