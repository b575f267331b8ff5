#include "runtime/worker/actors/python_actor.hpp"

#include "runtime/base/names.hpp"
#include "runtime/base/spin.hpp"
#include "runtime/worker/actors/actor_loader.hpp"
#include "runtime/worker/cuda/cuda.hpp"

#include <fmt/core.h>

namespace regroup::runtime {
namespace {

/// Owns an actor's views of its buffers.
class worker_site final : public actor_site {
public:
  worker_site(actor_loader& loader, const offer_module& what, bool first)
      : loader_{loader}, actor_{what.module}, throwaway_{!first || what.restored} {
    const auto& setup = loader.link().setup();
    const bool on_gpu = setup.backend == backend_kind::cuda;
    std::tie(place_.group, group_file_) = loader.group();
    place_ = {setup.rank,
              what.member,
              what.members,
              on_gpu ? setup.device : -1,
              !throwaway_,
              place_.group,
              group_file_ ? group_file_->get() : -1,
              first,
              what.restored};
    device_ = on_gpu ? make_cuda_actor_device(setup.device) : make_host_actor_device();
  }

  const actor_place& place() const override { return place_; }

  std::optional<seen_buffer> find(const std::string& name) override {
    auto known = views_.find(name);
    if (known == views_.end()) {
      const auto given = loader_.find(actor_, name);
      if (!given)
        return std::nullopt;
      known = views_.emplace(name, open(*given)).first;
    }
    const auto& [what, view] = known->second;
    return seen_buffer{
        {view, view ? view->base() : nullptr}, what.count, static_cast<dtype>(what.type)};
  }

  result<seen_buffer> make(const std::string& name, dtype type, std::uint64_t count,
                           actor_role role) override {
    const auto refuse = [&](errc code, std::string_view problem) {
      return failure{code, place_.rank, fmt::format("buffer {} {}", quote(name), problem)};
    };
    if (auto wrong = check_name("name", name))
      return std::move(*wrong);
    if (!find(name)) {
      if (throwaway_)
        return refuse(errc::mismatch, "was not made by __init__ in the actor's first worker");
      const actor_buffer wish{actor_, count, static_cast<std::uint32_t>(type),
                              static_cast<std::uint32_t>(role)};
      if (auto refusal = loader_.ask_for(wish, name))
        return refuse(refusal->code, "cannot be made: " + refusal->cause);
    }
    auto found = find(name).value();
    if (found.type != type || found.count != count)
      return refuse(errc::mismatch, fmt::format("has {} of {}, and not {} of {}", found.count,
                                                name_of(found.type), count, name_of(type)));
    return found;
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    device_->copy(to, from, bytes);
  }

  void synchronize() override { device_->synchronize(); }
  void check_health() { device_->check_health(); }

  /// Gives the actor the real memory, and takes its right to write the weights.
  void finish_loading() {
    throwaway_ = place_.creates = false;
    for (const auto& [name, each] : views_) {
      if (each.view)
        each.view->settle(is_sealed(each.what));
    }
  }

private:
  struct open_buffer {
    actor_buffer what;
    std::shared_ptr<actor_view> view{};
  };

  static bool is_sealed(const actor_buffer& what) {
    return static_cast<actor_role>(what.role) == actor_role::weights;
  }

  open_buffer open(const actor_loader::given_buffer& given) {
    const auto bytes = given.what.count * size_of(static_cast<dtype>(given.what.type));
    if (bytes == 0)
      return {given.what};
    if (!given.memory)
      throw out_of_memory{"the worker may open no more descriptors"};
    auto view =
        device_->map(given.memory, round_up(bytes, arena_unit), throwaway_, is_sealed(given.what));
    if (place_.creates) // An earlier attempt at the creation may have written to it.
      device_->zero(view->base(), bytes);
    else if (!throwaway_)
      view->settle(is_sealed(given.what));
    return {given.what, std::move(view)};
  }

  actor_loader& loader_;
  module_id actor_;
  bool throwaway_;
  actor_place place_;
  shared_fd group_file_;
  std::unique_ptr<actor_device> device_;
  std::map<std::string, open_buffer> views_;
};

/// Owns the instance of an actor in this worker's interpreter.
class python_actor final : public loaded_module {
public:
  python_actor(actor_loader& loader, const offer_module& what, bool first)
      : loader_{loader}, id_{what.module},
        site_{std::make_shared<worker_site>(loader, what, first)} {}
  python_actor(const python_actor&) = delete;
  python_actor& operator=(const python_actor&) = delete;
  ~python_actor() override { loader_.python().unload(id_); }

  void load(std::string_view image, std::uint64_t creation) {
    enter(creation, [&] { return loader_.python().load(id_, site_, image); });
    site_->finish_loading();
  }

  std::span<const routine> routines() const override { return {&call_, 1}; }

  void run(const bound_item& given, surroundings& around) override {
    const auto start = clock::now();
    expect_end(start + last_call_);
    around.returned = enter(given.item.ticket.attempt, [&] {
      return loader_.python().call(id_, std::exchange(around.message, {}), given.operands);
    });
    last_call_ = clock::now() - start;
    expect_end(start + last_call_);
  }

private:
  using clock = std::chrono::steady_clock;

  /// On the host backend, the call needs the cores that others would poll on.
  void expect_end(time_point due) {
    if (site_->place().device >= 0 && has_cores_to_spare())
      loader_.link().shared().call_due = due;
  }

  /// Runs Python code and waits for its kernels. If the worker ends meanwhile, as it does when they
  /// have faulted, the service sees in which attempt.
  template <class F>
  std::string enter(std::uint64_t attempt, F code) {
    auto& running = loader_.link().shared().running;
    running.number = -1;
    running.attempt = attempt;
    auto reply = code();
    try {
      reply.stuck ? site_->check_health() : site_->synchronize();
    } catch (const std::exception&) {
      // The fault's cause has the last few lines of output, among which CUDA's own must stay.
      if (reply.error)
        fmt::print(stderr, "{}\n", reply.bytes.substr(0, reply.bytes.find('\n')));
      throw;
    }
    running.attempt = 0;
    if (reply.error)
      throw instruction_error{*reply.error, reply.bytes, true, reply.stuck};
    return std::move(reply.bytes);
  }

  actor_loader& loader_;
  module_id id_;
  std::shared_ptr<worker_site> site_;
  routine call_{"call"};
  duration last_call_{};
};

} // namespace

std::unique_ptr<loaded_module> open_python_actor(actor_loader& loader, const offer_module& what,
                                                 std::string_view image, std::uint64_t creation) {
  auto actor = std::make_unique<python_actor>(loader, what, creation != 0);
  actor->load(image, creation);
  return actor;
}

} // namespace regroup::runtime
