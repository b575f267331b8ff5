#include "tools/chaos/name_user.hpp"

#include <algorithm>

namespace regroup::chaos {
namespace {

constexpr const char* name = "chaos";
constexpr std::size_t size = 1021;

class name_user {
public:
  name_user(basic_client world, const config& settings, tally& findings, std::uint64_t seed)
      : world_{std::move(world)}, ranks_{static_cast<std::size_t>(settings.ranks)},
        on_nodes_{!settings.nodes.empty()}, timeout_{settings.timeout}, tally_{findings},
        random_{seed} {}

  void use_a_name() {
    const auto rank = static_cast<rank_id>(below(random_, ranks_));
    const auto made = ask(allocate{rank, dtype::u32, size, {}, name});
    if (made) {
      seal_and_read(*made);
      expect(static_cast<bool>(ask(drop{rank, name})), "a name can be dropped");
    }
    expect(is(ask(find{rank, name}), errc::not_found), "a name is gone with its buffer");
  }

private:
  void seal_and_read(const any_buffer& made) {
    const auto data = upload_all(random_, 0, 0, size).data;
    if (!ask(upload{made, data}) || !ask(seal{made}))
      return;
    const auto found = ask(find{made.rank(), name});
    expect(found && found->id() == made.id(), "a name finds its buffer");
    const auto read = ask(download{made});
    expect(!read || read->to_vector<word>() == data, "a sealed buffer keeps its words");
    // A buffer that is lost with its node is no longer sealed.
    if (on_nodes_)
      return;
    expect(is(ask(fill{made, word{1}}), errc::invalid_argument), "a sealed buffer is not written");
    const auto all = ask(list_buffers{});
    expect(all && all->buffers.size() == 1 && all->buffers.front().sealed, "a buffer is listed");
  }

  template <class Request>
  result<typename Request::reply> ask(Request request) {
    const auto id = tally_.sent(std::chrono::steady_clock::now() + timeout_);
    auto reply = world_.submit(std::move(request)).get();
    tally_.heard(id);
    return reply;
  }

  template <class T>
  static bool is(const result<T>& reply, errc code) {
    return !reply && reply.error().code == code;
  }

  void expect(bool holds, const std::string& promise) {
    if (!holds)
      tally_.found({false, "not so that " + promise});
  }

  basic_client world_;
  std::size_t ranks_;
  bool on_nodes_;
  duration timeout_;
  tally& tally_;
  std::mt19937_64 random_;
};

} // namespace

std::jthread start_name_user(basic_client world, const config& settings, tally& findings,
                             std::uint64_t seed) {
  return std::jthread{[user = name_user{std::move(world), settings, findings, seed}](
                          const std::stop_token& stop) mutable {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds{5}))
      user.use_a_name();
  }};
}

} // namespace regroup::chaos
