// The loops that stand beside a world on nodes.

#include "actors/remote/caf_io_compat.hpp"
#include "tools/baseline/loop.hpp"
#include "tools/baseline/ranks.hpp"
#include "tools/code/scratch_folder.hpp"

#include <regroup/node.hpp>

#include <caf/event_based_actor.hpp>
#include <caf/openssl/publish.hpp>
#include <caf/openssl/remote_actor.hpp>
#include <gloo/allreduce.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <sys/wait.h>

#include <future>

namespace regroup::baseline {
namespace {

using clock = std::chrono::steady_clock;

/// The quickest settings that CAF has for this.
struct tls_settings : caf::actor_system_config {
  tls_settings(const std::string& folder, const std::string& role) {
    load<caf::io::middleman>();
    load<caf::openssl::manager>();
    compat::use_credentials(*this, folder + "/ca.pem", folder + '/' + role + ".pem",
                            folder + '/' + role + ".key");
    compat::use_shared_queue(*this);
    compat::limit_scheduler(*this, 1);
    compat::set_option(*this, "middleman.workers", 0);
  }
};

template <class T>
T or_throw(caf::expected<T> outcome) {
  if (!outcome)
    throw std::runtime_error{"CAF has failed: " + to_string(outcome.error())};
  return std::move(*outcome);
}

/// CAF 0.17 cannot start a function that has no arguments.
caf::behavior echo(caf::event_based_actor* /*self*/, int /*unused*/) {
  return {[](const std::string& message) { return message; }};
}

class pinger final : public caf::event_based_actor {
public:
  pinger(caf::actor_config& cfg, caf::actor peer, std::size_t bytes, std::uint64_t count,
         std::promise<std::vector<double>>* result)
      : event_based_actor{cfg}, peer_{std::move(peer)}, bytes_{bytes}, count_{count},
        result_{result} {}

  caf::behavior make_behavior() override {
    ping(std::string(bytes_, 'x'));
    return {[this](std::string& message) {
      times_.push_back(std::chrono::duration<double, std::micro>{clock::now() - sent_}.count());
      if (times_.size() != count_) {
        ping(std::move(message));
        return;
      }
      std::exchange(*result_, {}).set_value(times_);
      quit();
    }};
  }

private:
  void ping(std::string message) {
    sent_ = clock::now();
    compat::send_parts(this, peer_, std::move(message));
  }

  caf::actor peer_;
  std::size_t bytes_;
  std::uint64_t count_;
  std::promise<std::vector<double>>* result_;
  std::vector<double> times_;
  clock::time_point sent_;
};

} // namespace

void run_gloo(const arguments& given) {
  const code::scratch_folder folder;
  const ranks both{2};
  gloo::rendezvous::FileStore store{folder.path()};
  auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
  const auto context = std::make_shared<gloo::rendezvous::Context>(static_cast<int>(both.own()), 2);
  context->connectFullMesh(store, device);
  auto input = random_floats(given.at(0));
  std::vector<float> output(input.size());
  const auto once = [&] {
    gloo::AllreduceOptions options{context};
    options.setInput(input.data(), input.size());
    options.setOutput(output.data(), output.size());
    options.setReduceFunction(
        static_cast<void (*)(void*, const void*, const void*, std::size_t)>(gloo::sum<float>));
    gloo::allreduce(options);
  };
  const auto share = [&](std::uint64_t count) { return both.share(count); };
  both.own() == 0 ? serve(once, share) : follow(once, share);
}

void run_round_trip(const arguments& given) {
  const code::scratch_folder folder;
  if (const auto problem = make_certificates(folder.path()))
    throw request_failed{*problem};
  const ranks both{2};
  tls_settings settings{folder.path(), both.own() == 0 ? "node" : "world"};
  caf::actor_system system{settings};
  constexpr auto loopback = "127.0.0.1";
  if (both.own() == 0) {
    const auto server = system.spawn(echo, 0);
    both.share(or_throw(caf::openssl::publish(server, 0, loopback)));
    ::wait(nullptr);
    caf::anon_send_exit(server, caf::exit_reason::user_shutdown);
    return;
  }
  const auto peer =
      or_throw(caf::openssl::remote_actor(system, loopback, both.share(std::uint16_t{})));
  serve_times([&](std::uint64_t count) {
    std::promise<std::vector<double>> result;
    auto times = result.get_future();
    system.spawn<pinger>(peer, given.at(0), count, &result);
    return times.get();
  });
}

} // namespace regroup::baseline
