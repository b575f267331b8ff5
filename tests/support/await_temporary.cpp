// Awaits a request that is built in the same expression. `tests/consumers` builds this.

#include <regroup/pending.hpp>
#include <regroup/requests.hpp>

namespace {

struct started {
  // NOLINTBEGIN(readability-convert-member-functions-to-static): the compiler calls them so
  struct promise_type {
    started get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
  // NOLINTEND(readability-convert-member-functions-to-static)
};

regroup::pending<std::size_t> count_buffers(const regroup::all_reduce& request) {
  std::promise<regroup::result<std::size_t>> reply;
  reply.set_value(request.inputs.size());
  return regroup::pending<std::size_t>{reply.get_future().share()};
}

started await_count(regroup::buffer_list buffers, std::size_t* count) {
  *count = (co_await count_buffers(regroup::all_reduce{buffers})).value();
}

} // namespace

int main() {
  std::size_t count = 0;
  await_count({regroup::any_buffer{}, regroup::any_buffer{}}, &count);
  return count == 2 ? 0 : 1;
}
