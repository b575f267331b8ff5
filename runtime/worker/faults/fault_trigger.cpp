#include "runtime/worker/faults/fault_trigger.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <random>
#include <thread>

namespace regroup::runtime {
namespace {

using clock = std::chrono::steady_clock;

void write_to_nowhere() {
  *static_cast<volatile int*>(::mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0)) = 1;
}

} // namespace

fault_trigger::fault_trigger(port& link)
    : link_{link}, board_{link.take_descriptor(), sizeof(fault_board)} {
  if (on_gpu())
    kernels_ = load_bad_kernels();
  if (link.on_thread())
    return;
  const rlimit no_core_files{};
  ::setrlimit(RLIMIT_CORE, &no_core_files);
  static_cast<void>(std::signal(SIGSEGV, SIG_DFL)); // a sanitizer would turn it into an exit
}

void fault_trigger::nap() {
  link_.heed_dismissal();
  std::this_thread::sleep_for(std::chrono::microseconds{200});
}

void fault_trigger::hang() {
  for (;;)
    nap();
}

void fault_trigger::await_release(const fault_claim& held) {
  while (!held.released())
    nap();
}

/// What would end the service ends only the thread. A GPU's kernels still fault for real.
void fault_trigger::spare_service(fault_kind what) {
  const bool in_kernel = what == fault_kind::illegal_address || what == fault_kind::trap;
  if (in_kernel && !on_gpu())
    link_.shared().context_lost = 1;
  if (in_kernel ? !on_gpu()
                : what == fault_kind::kill || what == fault_kind::stop || what == fault_kind::crash)
    throw std::runtime_error{"an injected " + std::string{name_of(what)}};
}

std::optional<fault_claim> fault_trigger::pass(point at, std::uint64_t tag, std::uint32_t entry,
                                               void* stream) {
  return strike(board().pass({at, link_.setup().rank, tag, entry}), stream);
}

std::optional<fault_claim> fault_trigger::pass_alone(point at, const work_item& head,
                                                     void* stream) {
  return strike(board().pass({at, link_.setup().rank, head.tag, head.ticket.entry, false}), stream);
}

std::optional<fault_claim> fault_trigger::strike(const std::optional<fault_claim>& claimed,
                                                 void* stream) {
  if (!claimed)
    return std::nullopt;
  link_.wake_service();
  if (link_.on_thread())
    spare_service(claimed->fault.what);
  switch (const auto& fault = claimed->fault; fault.what) {
  case fault_kind::kill: ::kill(::getpid(), SIGKILL); hang();
  case fault_kind::stop: static_cast<void>(std::raise(SIGSTOP)); break;
  case fault_kind::crash: write_to_nowhere(); break;
  case fault_kind::illegal_address: on_gpu() ? kernels_->write_wildly() : write_to_nowhere(); break;
  case fault_kind::trap: on_gpu() ? kernels_->trap() : __builtin_trap(); break;
  case fault_kind::slow: std::this_thread::sleep_for(fault.length); break;
  case fault_kind::stall:
    stalls_until_ = std::max(stalls_until_, clock::now() + fault.length);
    if (on_gpu())
      kernels_->spin(stream, fault.length);
    while (!on_gpu() && stalls()) {
    }
    break;
  case fault_kind::client_exit: await_release(*claimed); break;
  case fault_kind::ring_garbage: write_garbage(); hang();
  case fault_kind::actor_crash: // the actor takes this worker with it
  case fault_kind::hang: hang();
  default: return claimed;
  }
  return std::nullopt;
}

std::optional<fault_kind> fault_trigger::pass_blocking(point at, std::uint64_t tag,
                                                       std::uint32_t entry) {
  const auto claimed = pass(at, tag, entry);
  if (claimed && claimed->fault.what == fault_kind::hold)
    await_release(*claimed);
  else if (claimed)
    return claimed->fault.what;
  return std::nullopt;
}

/// Random bytes over the whole ring, what has not been read included, and a position past them.
void fault_trigger::write_garbage() {
  auto& side = link_.shared().worker;
  std::minstd_rand random{std::random_device{}()};
  for (auto& each : side.messages)
    each = static_cast<std::byte>(random() | 0x80U);
  side.message_positions.written += 64;
  link_.wake_service();
}

} // namespace regroup::runtime
