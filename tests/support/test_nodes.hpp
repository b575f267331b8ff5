#pragma once

#include "tests/support/test_world.hpp"

#include <deque>

namespace regroup::test {

/// `regroup node` in a process of its own.
class test_node {
public:
  explicit test_node(std::vector<std::string> command_line) : words_{std::move(command_line)} {
    start();
  }

  /// Returns once it listens.
  void start();
  void kill() { process_.reset(); }
  void signal(int number) const;
  subprocess::outcome wait() { return process_.value().wait(); }

  int pid() const { return process_.value().pid(); }
  std::string log() const { return process_.value().err_so_far(); }
  std::vector<int> workers() const { return children_of(pid()); }

private:
  std::vector<std::string> words_;
  std::optional<subprocess> process_;
};

/// Nodes with certificates of their own. Each has a loopback address that no other test run has.
class test_nodes {
public:
  /// They load libraries from `folders`, or else those of the command and the tests.
  explicit test_nodes(int count, std::vector<std::string> folders = {});

  /// `launcher` comes before the command.
  void add(const std::string& address, const std::string& listen,
           std::vector<std::string> launcher = {});

  /// The same, at an address of its own on loopback.
  void add(std::vector<std::string> launcher = {});

  test_node& operator[](std::size_t index) { return nodes_.at(index); }
  const std::string& address(std::size_t index) const { return addresses_.at(index); }
  std::string certs() const { return certs_.path(); }

  config settings(int ranks) const;

  /// `regroup ARGUMENTS...` on them.
  std::vector<std::string> command(std::vector<std::string> arguments) const;

private:
  temp_folder certs_;
  std::vector<std::string> folders_;
  std::vector<std::string> addresses_;
  std::deque<test_node> nodes_;
};

} // namespace regroup::test
