#include "tools/chaos/name_user.hpp"

#include "tools/code/own_code.hpp"
#include "tools/code/scratch_folder.hpp"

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
    if (below(random_, 32) == 0)
      name_some_code();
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
    if (below(random_, 8) == 0)
      save_and_load(made.rank(), data);
    // A buffer that is lost with its node is no longer sealed.
    if (on_nodes_)
      return;
    expect(is(ask(fill{made, word{1}}), errc::invalid_argument), "a sealed buffer is not written");
    const auto all = ask(list_buffers{});
    const auto is_it = [](const named_buffer& each) { return each.name == name && each.sealed; };
    expect(all && std::ranges::count_if(all->buffers, is_it) == 1, "a buffer is listed");
  }

  /// A save that fails leaves the file of the last one that has not.
  void save_and_load(rank_id rank, const std::vector<word>& data) {
    const auto path = folder_->path() + "/chaos.safetensors";
    const auto saved = ask(save{.path = path, .names = {name}});
    if (saved || saved.error().effect == effect::unknown)
      saved_ = saved ? data : std::vector<word>{};
    const auto loaded = ask(load{.path = path, .prefix = "loaded ", .ranks = {rank}});
    const auto copy_name = std::string{"loaded "} + name;
    if (!loaded) {
      expect(is(ask(find{rank, copy_name}), errc::not_found), "a load that fails names nothing");
      return;
    }
    const auto read = ask(download{loaded->buffers.at(0).buffer});
    expect(!read || saved_.empty() || read->to_vector<word>() == saved_,
           "a checkpoint has the words that were saved");
    expect(static_cast<bool>(ask(drop{rank, copy_name})), "a load names its buffers");
  }

  void name_some_code() {
    if (ask(load_library{.path = code::task_library_for(on_nodes_), .name = name})) {
      expect(static_cast<bool>(ask(find_library{name})), "a name finds its library");
      expect(is(ask(find_module{name}), errc::not_found), "a library is no module");
      expect(static_cast<bool>(ask(drop_code{name})), "a library's name can be dropped");
    }
    expect(is(ask(find_library{name}), errc::not_found), "a name is gone with its code");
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
  std::shared_ptr<code::scratch_folder> folder_ = std::make_shared<code::scratch_folder>();
  /// The file holds these words, unless there are none.
  std::vector<word> saved_;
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
