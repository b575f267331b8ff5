#pragma once

// What the subcommands share.

#include "runtime/storage/refuse.hpp"

#include <regroup/config.hpp>
#include <regroup/dtype.hpp>
#include <regroup/node.hpp>
#include <regroup/server_config.hpp>

#include <nlohmann/json_fwd.hpp>

#include <cstdio>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace regroup::cli {

using json = nlohmann::ordered_json;

// `bad_input` is for exit status 2. Any other exception is a failure, for status 1.
using storage::bad_input;
using storage::in_quotes;
using storage::refuse;

/// The flags that all subcommands take.
struct shared_flags {
  config world;
  bool ranks_given = false;
  bool json = false;

  /// Where text for people goes.
  std::FILE* text() const { return json ? stderr : stdout; }
};

struct allreduce_flags {
  op reduction = op::sum;
  /// One weight for each input, as the user wrote it, or none.
  std::vector<std::string> premul;
  std::string output;
  std::vector<std::string> inputs;
  std::uint64_t repeat = 1;
};

struct bench_flags {
  /// A collective, "overhead" or "recovery".
  std::string subject;
  std::string min_bytes = "1K";
  std::string max_bytes = "32M";
  std::uint64_t factor = 2;
  std::size_t iterations = 20;
  std::size_t warmups = 5;
  std::string type = "float";
  std::string reduction = "sum";
  int root = 0;
  /// "overhead" makes these measurements, or all if there are none.
  std::vector<std::string> only;
  /// "recovery" kills this many workers.
  std::size_t kills = 20;
};

struct chaos_flags {
  std::optional<std::uint64_t> seed;
  std::size_t faults = 100;
  /// Unless 0, this takes the place of `faults`.
  double seconds = 0;
  std::string plan;
  /// Unless 0, the world is served, and this often a client of it is killed or stopped.
  std::size_t clients = 0;
  /// The command is such a client, of the server with this socket.
  std::string victim_of;
};

struct serve_flags {
  server_config access;
  std::string http;
  /// This is in seconds.
  double grace = 30;
};

struct status_flags {
  std::string address;
  bool watch = false;
  /// This is in seconds.
  double interval = 1;
};

struct certs_flags {
  std::string folder;
  std::vector<std::string> hosts;
};

// Each fills in `report` for --json, and returns whether it succeeded.

bool run_allreduce(shared_flags shared, const allreduce_flags& flags, json& report);
bool run_sweep(shared_flags shared, const bench_flags& flags, json& report);
bool run_overhead(const shared_flags& shared, const bench_flags& flags, json& report);
bool run_recovery(shared_flags shared, const bench_flags& flags, json& report);
bool run_chaos(shared_flags shared, const chaos_flags& flags, json& report);
bool run_check(shared_flags shared, json& report);
bool run_demo(shared_flags shared, json& report);
bool run_doctor(const shared_flags& shared, json& report);
bool run_node(const shared_flags& shared, node_config settings, json& report);
bool run_certs(const shared_flags& shared, const certs_flags& flags, json& report);
bool run_serve(shared_flags shared, serve_flags flags, json& report);
bool run_status(const shared_flags& shared, const status_flags& flags, json& report);

/// Joins the names with commas.
template <class Names>
std::string listed(const Names& names) {
  std::string text;
  for (const auto& name : names)
    (text += text.empty() ? "" : ", ") += name;
  return text;
}

/// Prints a line for people. It is no reason to fail if that cannot be done.
void print_line(std::FILE* to, const std::string& line);

} // namespace regroup::cli
