// A world with an actor system of its own, and the replies that are on their way from it.

#include "python/src/conversions.hpp"
#include "python/src/inbox.hpp"
#include "runtime/base/spin.hpp"

#include <regroup/client.hpp>
#include <regroup/served.hpp>
#include <regroup/world.hpp>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>

#include <unistd.h>

#include <thread>

namespace regroup::python {
namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;

/// How long a world's last reply that a thread waited for has taken.
using last_time = std::shared_ptr<std::atomic<duration>>;

/// Gives Python one reply of any type.
class reply {
public:
  /// The inbox gets `number` when the reply comes, unless a thread is in `wait` then.
  template <class T>
  reply(const pending<T>& coming, std::shared_ptr<inbox> news, std::uint64_t number, last_time last)
      : wait_{[coming](duration limit) { return coming.wait_for(limit); }},
        take_{[coming] { return convert(coming.get()); }}, last_{std::move(last)} {
    coming.then([waiters = waiters_, to = std::move(news), number](const result<T>&) {
      if (*waiters == 0)
        to->add(number);
    });
  }

  bool ready() const { return wait_(0s); }

  /// Returns whether the reply has come.
  bool wait(double seconds) const {
    const nb::gil_scoped_release unlocked;
    const auto now = clock::now();
    const auto end = now + std::chrono::round<duration>(std::chrono::duration<double>{seconds});
    ++*waiters_;
    poll_until(std::min(end, now + 100us)); // Being woken takes longer than a small request.
    const auto due = sent_ + last_->load();
    if (const auto start = runtime::start_of_polling(due, now);
        runtime::has_cores_to_spare() && start < end && !wait_(start - clock::now()))
      poll_until(std::min(end, due + runtime::poll_after_due));
    if (wait_(end - clock::now())) {
      *last_ = clock::now() - sent_;
      return true; // It still counts, or the callback would wake Python's thread for nothing.
    }
    --*waiters_;
    return wait_(0s);
  }

  /// Returns the result, or a `regroup.Error`.
  nb::object take() const { return take_(); }

private:
  void poll_until(time_point end) const {
    while (!ready() && clock::now() < end)
      std::this_thread::yield();
  }

  template <class T>
  static nb::object convert(const result<T>& outcome) {
    if (!outcome)
      return to_python(outcome.error());
    if constexpr (requires { to_python(*outcome); })
      return to_python(*outcome);
    else
      return nb::cast(*outcome, nb::rv_policy::copy);
  }

  std::function<bool(duration)> wait_;
  std::function<nb::object()> take_;
  last_time last_;
  time_point sent_ = clock::now();
  std::shared_ptr<std::atomic<int>> waiters_ = std::make_shared<std::atomic<int>>(0);
};

/// Puts a world's events into an inbox.
class event_listener final : public caf::event_based_actor {
public:
  event_listener(caf::actor_config& cfg, std::shared_ptr<inbox> news)
      : event_based_actor{cfg}, news_{std::move(news)} {}

  caf::behavior make_behavior() override {
    return {[this](const event& told) {
      auto brief = told;
      brief.flight.reset();
      news_->add(std::move(brief));
    }};
  }

private:
  std::shared_ptr<inbox> news_;
};

/// Owns a world, or a connection to one, and an actor system. The interpreter's lock guards it.
class world {
public:
  world(const nb::dict& fields, nb::handle faults) {
    config settings;
    read(fields, settings);
    settings.log = [news = news_](const log_record& record) { news->add(record); };
    parts_ = std::make_unique<parts>(faults.is_none() ? settings : admit(faults, settings));
  }

  /// Connects to a served world, or raises `regroup.Error`.
  world(nb::handle address, nb::handle certs, double timeout) try {
    std::string where;
    connect_options how{.timeout =
                            std::chrono::round<duration>(std::chrono::duration<double>{timeout})};
    read(address, where);
    read(certs, how.certs);
    const nb::gil_scoped_release unlocked;
    parts_ = std::make_unique<parts>(where, how);
  } catch (const request_failed& problem) {
    const auto error = to_python(problem.error());
    PyErr_SetObject(error.type().ptr(), error.ptr());
    throw nb::python_error{};
  }

  world(const world&) = delete;
  world& operator=(const world&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory can throw here
  ~world() { close(); }

  reply submit(nb::handle request, std::uint64_t number) const {
    return std::visit(
        [&](auto&& read) {
          return reply{connection().submit(std::forward<decltype(read)>(read)), news_, number,
                       last_};
        },
        read_request(request));
  }

  /// Sends `revive`, or else `rebuild_context`. The world gives out a device's handle at once.
  reply ask_device(rank_id rank, bool revives, double timeout, std::uint64_t number) const {
    const auto limit = std::chrono::round<duration>(std::chrono::duration<double>{timeout});
    const auto device = connection().submit(get_device{rank}).get();
    if (!device) {
      std::promise<result<device_status>> refused;
      refused.set_value(device.error());
      return {pending{refused.get_future().share()}, news_, number, last_};
    }
    return {revives ? connection().submit(*device, revive{limit})
                    : connection().submit(*device, rebuild_context{limit}),
            news_, number, last_};
  }

  void listen() {
    const auto& asker = connection();
    if (parts_->listener)
      return;
    parts_->listener = parts_->system.spawn<event_listener>(news_);
    asker.submit(subscribe{parts_->listener.address()});
  }

  /// Waits for numbers of answered requests, events and log records. Returns none after `close`.
  nb::list news() const {
    std::deque<inbox::item> items;
    {
      const nb::gil_scoped_release unlocked;
      items = news_->take();
    }
    nb::list all;
    for (const auto& item : items) {
      if (const auto* number = std::get_if<std::uint64_t>(&item))
        all.append(*number);
      else
        all.append(item.index() == 1 ? to_python(std::get<1>(item)) : to_python(std::get<2>(item)));
    }
    return all;
  }

  /// Fails what is open, and waits until every worker has been reaped or the connection is over. A
  /// forked child has none of the threads, and leaves it all as it is.
  void close() {
    auto last = std::move(parts_);
    if (::getpid() != process_) {
      std::ignore = last.release();
      return;
    }
    if (!last)
      return;
    const nb::gil_scoped_release unlocked;
    if (last->served)
      caf::anon_send_exit(last->asker.world(), caf::exit_reason::user_shutdown);
    else
      last->asker.submit(shutdown{0s}).get();
    last.reset();
    news_->close();
  }

private:
  struct tuned_settings : caf::actor_system_config {
    tuned_settings() { tune_scheduler(*this); }
  };

  struct parts {
    explicit parts(const config& settings) : asker{spawn_world(system, settings)} {}
    parts(const std::string& address, const connect_options& how)
        : asker{connect(system, address, how)}, served{true} {}

    tuned_settings tuned;
    caf::actor_system system{tuned};
    client asker;
    bool served = false;
    caf::actor listener;
  };

  const client& connection() const {
    if (!parts_ || ::getpid() != process_)
      throw std::runtime_error{"the world has been closed, or belongs to another process"};
    return parts_->asker;
  }

  int process_ = ::getpid();
  std::shared_ptr<inbox> news_ = std::make_shared<inbox>();
  last_time last_ = std::make_shared<std::atomic<duration>>();
  std::unique_ptr<parts> parts_;
};

} // namespace

void bind_world(nb::module_& to) {
  using namespace nb::literals;
  nb::class_<reply>(to, "Reply")
      .def("ready", &reply::ready)
      .def("wait", &reply::wait)
      .def("take", &reply::take);
  nb::class_<world>(to, "World")
      .def(nb::init<const nb::dict&, nb::handle>(), "fields"_a, "faults"_a.none())
      .def(nb::init<nb::handle, nb::handle, double>())
      .def("submit", &world::submit)
      .def("ask_device", &world::ask_device)
      .def("listen", &world::listen)
      .def("news", &world::news)
      .def("close", &world::close);
  const config defaults;
  nb::dict limits;
  for (const auto& [name, limit] : {std::pair{"timeout", defaults.timeout},
                                    {"run_limit", defaults.run_limit},
                                    {"start_limit", defaults.start_limit},
                                    {"fence_grace", defaults.fence_grace}})
    limits[name] = std::chrono::duration<double>{limit}.count();
  limits["max_open_requests"] = defaults.max_open_requests;
  to.attr("default_limits") = limits;
}

} // namespace regroup::python
