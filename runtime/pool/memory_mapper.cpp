#include "runtime/pool/memory_mapper.hpp"

#include "runtime/base/limits.hpp"
#include "runtime/pool/process/worker_files.hpp"

namespace regroup::runtime {

const gpu_access& memory_mapper::gpus() const {
  if (gpus_ == nullptr) {
    require_headroom(); // a driver that fails to start is never tried again in its process
    gpus_ = &source_->load_in_service().gpus();
  }
  return *gpus_;
}

std::optional<failure> memory_mapper::start() try {
  thread_.start();
  return std::nullopt;
} catch (const std::system_error& error) {
  return failure{errc::out_of_memory, no_rank,
                 "the service cannot start a thread for leases: " + explain(error)};
}

failure memory_mapper::failure_from(int device, errc otherwise, const std::exception& error) const {
  if (device != no_gpu && gpus_ != nullptr && gpus().has_faulted(device))
    return {errc::context_lost, no_rank, error.what()};
  return {is_limit(error) ? errc::out_of_memory : otherwise, no_rank, explain(error)};
}

void memory_mapper::reach(std::shared_ptr<service_arena> arena, std::string gpu,
                          std::uint64_t offset, std::function<void(outcome)> then) {
  thread_.post([this, kept = std::move(arena), uuid = std::move(gpu), offset,
                next = std::move(then)] {
    outcome result;
    try {
      if (!kept->base && uuid.empty()) {
        const auto memory = std::make_shared<mapping>(*kept->descriptor, kept->bytes);
        kept->base = {memory, memory->bytes().data()};
      } else if (!kept->base) {
        kept->device = gpus().find(uuid);
        kept->base = released_on_thread(gpus().map(kept->device, *kept->descriptor, kept->bytes));
      }
      result = std::shared_ptr<std::byte>{kept->base, kept->base.get() + offset};
    } catch (const std::exception& error) {
      result = failure_from(kept->device, errc::unsupported, error);
    }
    next(std::move(result));
  });
}

void memory_mapper::inspect(int device, byte_view memory, std::function<void(outcome)> then) {
  thread_.post([this, device, memory, next = std::move(then)] {
    outcome result;
    try {
      if (device != no_gpu && !memory.empty())
        gpus().check_memory(device, memory);
    } catch (const std::exception& error) {
      result = failure_from(device, errc::invalid_argument, error);
    }
    next(std::move(result));
  });
}

void memory_mapper::await_event(int device, std::shared_ptr<void> event, waiter then) {
  thread_.poll([this, device, awaited = std::move(event), next = std::move(then)] {
    std::optional<failure> problem;
    try {
      if (!gpus().has_happened(device, awaited.get()))
        return false;
    } catch (const std::exception& error) {
      problem = failure_from(device, errc::invalid_argument, error);
    }
    next(std::move(problem));
    return true;
  });
}

void memory_mapper::await_stream(int device, void* stream, bool now, waiter then) {
  const auto record = [this, device, stream, next = std::move(then)] {
    try {
      // If the world ends first, what `next` holds must still outlast the service's work.
      auto event = gpus().record(device, stream);
      auto* handle = event.get();
      await_event(device,
                  {handle, [owned = std::move(event), next](void*) mutable { owned.reset(); }},
                  next);
    } catch (const std::exception& error) {
      next(failure_from(device, errc::invalid_argument, error));
    }
  };
  now ? record() : thread_.post(record);
}

void memory_mapper::keep(std::uint32_t slot, std::shared_ptr<void> memory) {
  const std::scoped_lock lock{mutex_};
  loans_->emplace(slot, std::move(memory));
}

std::shared_ptr<std::byte> memory_mapper::borrowed(std::uint32_t slot, std::uint64_t address) {
  const std::scoped_lock lock{mutex_};
  const auto& whole = loans_->at(slot);
  const auto offset = address - reinterpret_cast<std::uintptr_t>(whole.get());
  return released_on_thread({whole, static_cast<std::byte*>(whole.get()) + offset});
}

/// The last user may be an actor, or a callback of CUDA's own.
std::shared_ptr<std::byte> memory_mapper::released_on_thread(std::shared_ptr<std::byte> memory) {
  auto* address = memory.get();
  return {address, [self = weak_from_this(), kept = std::move(memory)](std::byte*) mutable {
            auto last = std::move(kept);
            if (const auto alive = self.lock())
              alive->let_go(std::move(last));
          }};
}

void memory_mapper::give_back(std::uint32_t slot) {
  std::unique_lock lock{mutex_};
  auto kept = loans_->extract(slot);
  lock.unlock();
  if (kept)
    let_go(std::move(kept.mapped()));
}

void memory_mapper::let_go(std::shared_ptr<void> memory) {
  thread_.post([gone = std::move(memory)] {});
}

void memory_mapper::give_all_back(std::function<void()> then) {
  std::unique_lock lock{mutex_};
  auto all = std::exchange(loans_, std::make_shared<loan_table>());
  lock.unlock();
  let_go(std::move(all));
  thread_.post(std::move(then));
}

std::shared_ptr<const void> memory_mapper::loans() const {
  const std::scoped_lock lock{mutex_};
  return loans_;
}

} // namespace regroup::runtime
