#include "tests/support/test_nodes.hpp"

#include "tests/support/command.hpp"

#include <fmt/core.h>

#include <unistd.h>

#include <csignal>

namespace regroup::test {

void test_node::start() {
  process_.emplace(words_);
  eventually([&] { return !log().empty(); });
  REQUIRE(mentions(log(), "listening at"));
}

void test_node::signal(int number) const {
  REQUIRE(::kill(pid(), number) == 0);
  if (number == SIGSTOP)
    REQUIRE(eventually([&] { return process_state(pid()) == 'T'; }));
}

test_nodes::test_nodes(int count, std::vector<std::string> folders) : folders_{std::move(folders)} {
  REQUIRE_FALSE(make_certificates(certs_.path()));
  if (folders_.empty()) {
    for (const char* library : {"regroup-tasks.so", "regroup-test-tasks.so"})
      folders_.push_back(std::filesystem::path{program_path(library)}.parent_path());
  }
  while (count-- != 0)
    add();
}

void test_nodes::add(std::vector<std::string> launcher) {
  // Below the ports that the kernel hands out, so that one stays free while its node is away.
  static int port = 7600;
  const auto id = static_cast<unsigned>(::getpid());
  const auto at =
      fmt::format("127.{}.{}.{}:{}", 64 + (id >> 16U), (id >> 8U) & 255U, id & 255U, ++port);
  add(at, at, std::move(launcher));
}

void test_nodes::add(const std::string& address, const std::string& listen,
                     std::vector<std::string> launcher) {
  launcher.insert(launcher.end(),
                  {program_path("regroup"), "node", "--listen", listen, "--certs", certs()});
  for (const auto& folder : folders_)
    launcher.insert(launcher.end(), {"--libraries", folder});
  nodes_.emplace_back(std::move(launcher));
  addresses_.push_back(address);
}

config test_nodes::settings(int ranks) const {
  auto made = test_config(ranks);
  made.nodes = addresses_;
  made.certs = certs();
  return made;
}

std::vector<std::string> test_nodes::command(std::vector<std::string> arguments) const {
  arguments.insert(arguments.end(), {"--certs", certs()});
  for (const auto& each : addresses_)
    arguments.insert(arguments.end(), {"--nodes", each});
  return command_line(std::move(arguments));
}

} // namespace regroup::test
