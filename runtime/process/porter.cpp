#include "runtime/process/porter.hpp"

#include "runtime/process/worker_files.hpp"

namespace regroup::runtime {

const gpu_access& porter::gpus() const {
  if (gpus_ == nullptr)
    gpus_ = &load_in_service(worker_).gpus();
  return *gpus_;
}

failure porter::explain(int device, errc otherwise, const std::exception& error) const {
  const bool dead = device != no_gpu && gpus_ != nullptr && gpus().has_faulted(device);
  return {dead ? errc::context_lost : otherwise, no_rank, error.what()};
}

void porter::attempt(int device, errc otherwise, std::function<std::shared_ptr<std::byte>()> work,
                     std::function<void(outcome)> then) {
  thread_.post([this, device, otherwise, job = std::move(work), next = std::move(then)] {
    outcome result;
    try {
      result = job();
    } catch (const std::exception& error) {
      result = explain(device, otherwise, error);
    }
    next(std::move(result));
  });
}

void porter::reach(std::shared_ptr<service_arena> arena, int device, std::uint64_t offset,
                   std::function<void(outcome)> then) {
  const auto map = [this, device](const service_arena& what) -> std::shared_ptr<std::byte> {
    if (device == no_gpu) {
      const auto memory = std::make_shared<mapping>(*what.descriptor, what.bytes);
      return {memory, memory->bytes().data()};
    }
    return through_porter(gpus().map(device, *what.descriptor, what.bytes));
  };
  attempt(
      device, errc::unsupported,
      [map, offset, kept = std::move(arena)] {
        if (!kept->base)
          kept->base = map(*kept);
        return std::shared_ptr<std::byte>{kept->base, kept->base.get() + offset};
      },
      std::move(then));
}

void porter::inspect(int device, byte_view memory, std::function<void(outcome)> then) {
  attempt(
      device, errc::invalid_argument,
      [this, device, memory] {
        if (device != no_gpu && !memory.empty())
          gpus().check_memory(device, memory);
        return nullptr;
      },
      std::move(then));
}

void porter::await_event(int device, std::shared_ptr<void> event, waiter then) {
  thread_.poll([this, device, awaited = std::move(event), next = std::move(then)] {
    std::optional<failure> problem;
    try {
      if (!gpus().has_happened(device, awaited.get()))
        return false;
    } catch (const std::exception& error) {
      problem = explain(device, errc::invalid_argument, error);
    }
    next(std::move(problem));
    return true;
  });
}

void porter::await_stream(int device, void* stream, bool now, waiter then) {
  const auto record = [this, device, stream, next = std::move(then)] {
    try {
      // If the world ends first, what `next` holds must still outlast the service's work.
      auto event = gpus().record(device, stream);
      auto* handle = event.get();
      await_event(device,
                  {handle, [owned = std::move(event), next](void*) mutable { owned.reset(); }},
                  next);
    } catch (const std::exception& error) {
      next(explain(device, errc::invalid_argument, error));
    }
  };
  now ? record() : thread_.post(record);
}

void porter::keep(std::uint32_t slot, std::shared_ptr<void> memory) {
  const std::scoped_lock lock{mutex_};
  loans_->emplace(slot, std::move(memory));
}

std::shared_ptr<std::byte> porter::borrowed(std::uint32_t slot, std::uint64_t address) {
  const std::scoped_lock lock{mutex_};
  const auto& whole = loans_->at(slot);
  const auto offset = address - reinterpret_cast<std::uintptr_t>(whole.get());
  return through_porter({whole, static_cast<std::byte*>(whole.get()) + offset});
}

/// The last user may be an actor, or a callback of CUDA's own.
std::shared_ptr<std::byte> porter::through_porter(std::shared_ptr<std::byte> memory) {
  auto* address = memory.get();
  return {address, [self = weak_from_this(), kept = std::move(memory)](std::byte*) mutable {
            auto last = std::move(kept);
            if (const auto alive = self.lock())
              alive->let_go(std::move(last));
          }};
}

void porter::give_back(std::uint32_t slot) {
  std::unique_lock lock{mutex_};
  auto kept = loans_->extract(slot);
  lock.unlock();
  if (kept)
    let_go(std::move(kept.mapped()));
}

void porter::let_go(std::shared_ptr<void> memory) {
  thread_.post([gone = std::move(memory)] {});
}

void porter::give_all_back(std::function<void()> then) {
  std::unique_lock lock{mutex_};
  auto all = std::exchange(loans_, std::make_shared<loan_table>());
  lock.unlock();
  if (!thread_.has_started()) { // then nothing was ever borrowed
    then();
    return;
  }
  let_go(std::move(all));
  thread_.post(std::move(then));
}

std::shared_ptr<const void> porter::loans() const {
  const std::scoped_lock lock{mutex_};
  return loans_;
}

} // namespace regroup::runtime
