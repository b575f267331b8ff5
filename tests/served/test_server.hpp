#pragma once

#include "tests/support/test_world.hpp"

#include <regroup/regroup.hpp>

#include <caf/actor_system.hpp>

namespace regroup::test {

/// Owns an actor system for clients.
class client_system {
public:
  caf::actor_system& system() { return system_; }

  client open(const std::string& address, const connect_options& how = {.timeout = 80s}) {
    return client{regroup::connect(system_, address, how)};
  }

  /// The failure of a `connect` that must fail.
  failure turned_away(const std::string& address,
                      const connect_options& how = {.timeout = 80s}) try {
    open(address, how);
    FAIL("it has connected");
    return {};
  } catch (const request_failed& problem) {
    return problem.error();
  }

private:
  caf::actor_system_config settings_;
  caf::actor_system system_{settings_};
};

/// Owns a server in this process, whose log it keeps.
class test_server : public client_system {
public:
  /// The server has a socket of its own, unless `access` names one.
  explicit test_server(config settings = test_config(2, direct), server_config access = {}) {
    settings.log = [this](const log_record& record) {
      const std::scoped_lock lock{mutex_};
      log_ += record.text + '\n';
    };
    access.socket = access.socket.empty() ? folder_ / "socket" : access.socket;
    serving_ = std::make_unique<world_server>(system(), settings, access);
  }

  std::string socket() const { return serving_->addresses().front(); }
  std::string port_address() const { return serving_->addresses().back(); }
  client another() { return open(socket()); }

  bool logs(std::string_view part) {
    return eventually([&] {
      const std::scoped_lock lock{mutex_};
      return log_.find(part) != std::string::npos;
    });
  }

private:
  temp_folder folder_;
  std::mutex mutex_;
  std::string log_;
  std::unique_ptr<world_server> serving_;
};

/// Checks that this client's requests work.
inline void check_served(const basic_client& world) {
  std::mt19937_64 random{std::random_device{}()};
  const auto data = random_data(dtype::i32, 300'001, random);
  const auto own = world.call(allocate{0, dtype::i32, data.count()});
  world.submit(upload{own, data});
  CHECK(same_bits(world.call(download{own}), data));
}

} // namespace regroup::test
