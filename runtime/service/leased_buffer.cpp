#include "runtime/service/lease_state.hpp"

#include <mutex>

namespace regroup {

const any_buffer& leased_buffer::buffer() const {
  static const any_buffer none;
  return state_ ? state_->buffer : none;
}

void* leased_buffer::data() const {
  if (!state_)
    return nullptr;
  state_->touched = true;
  return state_->memory.get();
}

int leased_buffer::device() const {
  return state_ ? state_->device : host_memory;
}

void leased_buffer::end(void* stream) const {
  if (state_)
    state_->end(stream, true);
}

struct loan::state {
  std::mutex mutex;
  std::shared_ptr<void> memory;
};

loan::loan(void* address, std::function<void()> release) : state_{std::make_shared<state>()} {
  state_->memory = {address, [give_back = std::move(release)](void*) {
                      if (give_back)
                        give_back();
                    }};
}

std::shared_ptr<void> loan::take() const {
  if (!state_)
    return nullptr;
  const std::scoped_lock lock{state_->mutex};
  return std::move(state_->memory);
}

} // namespace regroup
