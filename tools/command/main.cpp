#include "runtime/storage/files.hpp"
#include "tools/command/command.hpp"

#include <regroup/config_file.hpp>
#include <regroup/inspect.hpp>
#include <regroup/testing/plan.hpp>

#include <CLI/CLI.hpp>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <csignal>
#include <span>

namespace regroup::cli {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_bad_input = 2;

std::string dump(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

/// An option whose values are the names of `choices`.
template <class Enum, std::size_t Count>
CLI::Option* add_choice(CLI::App& app, const std::string& flag, Enum& chosen,
                        const std::array<Enum, Count>& choices, const std::string& help) {
  std::vector<std::string> names;
  names.reserve(Count);
  for (const auto choice : choices)
    names.emplace_back(name_of(choice));
  const auto store = [&chosen, choices](const std::string& name) {
    chosen = *std::ranges::find_if(choices, [&](Enum choice) { return name_of(choice) == name; });
  };
  return app.add_option_function<std::string>(flag, store, help)->check(CLI::IsMember(names));
}

/// `CLI::Range` would take "nan".
CLI::Validator finite_seconds(double least) {
  return {[least](const std::string& text) {
            const auto seconds = std::strtod(text.c_str(), nullptr);
            return seconds >= least && seconds <= 1e8
                       ? std::string{}
                       : fmt::format("must be from {} to 1e8 seconds", least);
          },
          ""};
}

/// It runs while the line is parsed, and so before the other flags take effect.
void apply_config(const std::string& file, shared_flags& shared) {
  auto other = shared.world;
  other.ranks = 2;
  const auto loaded = load_config(file, shared.world);
  if (!loaded)
    throw bad_input{"--config " + loaded.error().cause};
  shared.world = *loaded;
  shared.ranks_given = load_config(file, other)->ranks == loaded->ranks;
}

void print_from_afar(const log_record& record) {
  if (record.from_worker)
    print_line(stderr, fmt::format("regroup: rank {}: {}", record.rank, record.text));
  else if (!record.node.empty())
    print_line(stderr, "regroup: " + record.text);
}

void add_shared_flags(CLI::App& app, shared_flags& shared) {
  auto& world = shared.world;
  add_choice(app, "--backend", world.backend,
             std::array{backend_kind::automatic, backend_kind::cuda, backend_kind::host},
             "Where memory lives. auto takes the GPU if there is one");
  add_choice(
      app, "--engine", world.engine,
      std::array{engine_kind::automatic, engine_kind::direct, engine_kind::nccl, engine_kind::gloo},
      "What moves data between ranks");
  add_choice(app, "--isolation", world.isolation,
             std::array{isolation_kind::process, isolation_kind::thread},
             "What a worker is (default process)");
  app.add_option("--ranks", world.ranks, "How many ranks")
      ->check(CLI::Range(1, max_ranks))
      ->each([&](const std::string&) { shared.ranks_given = true; });
  app.add_option("--devices", world.devices, "GPUs to deal out to the ranks, such as 0,1")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--nodes", world.nodes, "Machines to deal the ranks out to, such as a:7600,b:7600")
      ->type_name("HOST:PORT")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--certs", world.certs, "The certificates, as regroup certs makes them")
      ->type_name("DIR");
  app.add_option_function<double>(
      "--timeout",
      [&](double limit) {
        if (!std::isfinite(limit) || limit <= 0 || limit > 1e8)
          throw CLI::ValidationError{"--timeout", "must be above 0 and at most 1e8 seconds"};
        world.timeout = std::chrono::ceil<duration>(std::chrono::duration<double>{limit});
        world.run_limit = std::max(world.run_limit, 2 * world.timeout);
      },
      "Deadline of each request, in seconds (default 30)");
  app.add_option("--max-restarts", world.max_restarts, "Restarts of a rank a minute (default 10)");
  app.add_option("--spares", world.spares, "Workers that each rank keeps ready (default 1)");
  add_choice(app, "--recovery", world.recovery,
             std::array{recovery_policy::rebuild, recovery_policy::standby},
             "With standby, the spares connect beforehand (default rebuild)");
  app.add_option("--trace", world.trace_file, "Write the last requests to this file, for Perfetto")
      ->type_name("FILE");
  app.add_option_function<std::string>(
         "--config", [&](const std::string& file) { apply_config(file, shared); },
         "Take what no flag sets from this file's regroup section")
      ->type_name("FILE")
      ->trigger_on_parse();
  app.add_flag("--json", shared.json, "Print one JSON object on stdout, and all else on stderr");
}

/// The short flags are those of nccl-tests.
void add_bench_flags(CLI::App& app, bench_flags& flags) {
  app.add_option("subject", flags.subject,
                 "A collective, such as all_reduce, or overhead or recovery")
      ->required();
  app.add_option("-b,--minbytes", flags.min_bytes, "The first size, such as 8 or 4K (default 1K)");
  app.add_option("-e,--maxbytes", flags.max_bytes, "The last size (default 32M)");
  app.add_option("-f,--stepfactor", flags.factor, "From one size to the next (default 2)")
      ->check(CLI::Range(2, 1 << 30));
  app.add_option("-n,--iters", flags.iterations, "Timed runs of each size (default 20)")
      ->check(CLI::Range(1, 100'000'000));
  app.add_option("-w,--warmup_iters", flags.warmups, "Runs before those (default 5)")
      ->check(CLI::Range(0, 100'000'000));
  app.add_option("-d,--datatype", flags.type, "Such as float or f32, or all (default float)");
  app.add_option("-o,--op", flags.reduction, "sum, prod, min, max, avg or all (default sum)");
  app.add_option("-r,--root", flags.root, "The root's rank (default 0)");
  app.add_option("--only", flags.only,
                 "For overhead or recovery: what to measure, such as latency,rate or reply,queued")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--kills", flags.kills, "For recovery: kills of each sort (default 20)")
      ->check(CLI::Range(1, 100'000));
}

void add_chaos_flags(CLI::App& app, chaos_flags& flags) {
  auto* seed = app.add_option_function<std::string>(
      "--seed",
      [&](const std::string& text) {
        const auto* end = std::to_address(text.end());
        const auto read = std::from_chars(text.data(), end, flags.seed.emplace());
        if (read.ec != std::errc{} || read.ptr != end)
          throw CLI::ValidationError{"--seed", "must be a whole number from 0 to 2^64 - 1"};
      },
      "Of the faults and the requests (default: a random one)");
  auto* faults = app.add_option("--faults", flags.faults, "How many faults (default 100)")
                     ->check(CLI::Range(0, static_cast<int>(testing::longest_plan)));
  auto* seconds = app.add_option("--seconds", flags.seconds, "Or: for how long")
                      ->check(CLI::Range(0.001, 1e7))
                      ->excludes(faults);
  app.add_option("--plan", flags.plan, "Or: the faults of this JSON file")
      ->excludes(seed, faults, seconds);
  app.add_option("--clients", flags.clients,
                 "Also serve the world, and kill or stop its clients this often")
      ->check(CLI::Range(0, 100'000'000));
  app.add_option("--victim-of", flags.victim_of)->group("");
}

void add_serve_flags(CLI::App& app, serve_flags& flags) {
  app.add_option("--socket", flags.access.socket,
                 "Where this user's clients on this machine connect")
      ->type_name("PATH");
  app.add_option("--group", flags.access.group, "A group whose members may use that socket too")
      ->type_name("NAME");
  app.add_option("--listen", flags.access.listen,
                 "Where clients connect with mutual TLS, by --certs")
      ->type_name("HOST:PORT");
  app.add_option("--http", flags.http, "Where to answer /live, /ready and /metrics")
      ->type_name("HOST:PORT");
  app.add_option("--grace", flags.grace,
                 "Seconds that open requests get after SIGTERM (default 30)")
      ->check(finite_seconds(0));
}

void add_status_flags(CLI::App& app, status_flags& flags, shared_flags& shared) {
  app.add_option("address", flags.address, "The server's socket, or its HOST:PORT")->required();
  app.add_option("--certs", shared.world.certs, "The folder with ca.pem, world.pem and world.key")
      ->type_name("DIR");
  auto* watch = app.add_flag("--watch", flags.watch, "Go on showing it");
  app.add_option("--interval", flags.interval, "Seconds between two showings (default 1)")
      ->check(finite_seconds(0.01))
      ->needs(watch);
  app.add_flag("--json", shared.json, "Print it as one JSON object on a line");
}

void add_node_flags(CLI::App& app, node_config& node, shared_flags& shared) {
  app.add_option("--listen", node.listen, "Where worlds reach it (default " + node.listen + ")")
      ->type_name("HOST:PORT");
  app.add_option("--certs", shared.world.certs, "The folder with ca.pem, node.pem and node.key")
      ->type_name("DIR");
  app.add_option("--libraries", node.libraries, "A folder from which it loads task libraries")
      ->type_name("DIR")
      ->allow_extra_args(false);
  app.add_option("--interface", node.interface,
                 "For NCCL and Gloo (default: the one at which the world reaches it)")
      ->type_name("NAME");
}

/// Returns the exit status.
int run(int argc, char** argv, json& report, bool& wants_json) {
  CLI::App app{"Supervised collectives that survive a dead GPU context.", "regroup"};
  app.require_subcommand(0, 1);
  shared_flags shared;
  shared.world.share_gpus = true;
  shared.world.log = print_from_afar;
  app.set_version_flag("--version", fmt::format("regroup {}", version()));
  add_shared_flags(app, shared);
  const auto add_command = [&](const char* name, const char* help) {
    auto* command = app.add_subcommand(name, help);
    add_shared_flags(*command, shared);
    return command;
  };

  allreduce_flags reduce;
  auto* allreduce = add_command("allreduce", "Reduce safetensors checkpoints, one per rank");
  add_choice(*allreduce, "--op", reduce.reduction, all_ops, "The reduction (default sum)");
  allreduce
      ->add_option("--premul", reduce.premul,
                   "A weighted sum: one weight for each input, such as 0.25,0.75")
      ->type_name("FLOAT")
      ->delimiter(',')
      ->allow_extra_args(false);
  allreduce
      ->add_option("-o,--output", reduce.output,
                   "The file to write, or the folder if the first input is one")
      ->required();
  allreduce->add_option("--repeat", reduce.repeat, "Reduce this often, in place (default 1)")
      ->check(CLI::Range(1LL, 1'000'000'000LL));
  allreduce->add_option("inputs", reduce.inputs, "One file, folder or index for each rank")
      ->required();
  bench_flags timing;
  auto* bench = add_command("bench", "Time a collective, or regroup beside hand-written loops");
  add_bench_flags(*bench, timing);
  chaos_flags storm;
  auto* chaos = add_command("chaos", "Check every reply and buffer while random faults land");
  add_chaos_flags(*chaos, storm);
  auto* check = add_command("check", "Check every collective, type and op, with faults");
  auto* demo = add_command("demo", "Train a model, kill a worker, and compare the weights");
  auto* doctor = add_command("doctor", "Show what this machine offers and what it lacks");
  node_config offered;
  auto* node = app.add_subcommand("node", "Offer this machine's devices to worlds on others");
  add_node_flags(*node, offered, shared);
  serve_flags serving;
  auto* serve = add_command("serve", "Hold a world for clients in other processes");
  add_serve_flags(*serve, serving);
  status_flags asking;
  auto* status = app.add_subcommand("status", "Show what a served world holds, and who uses it");
  add_status_flags(*status, asking, shared);
  certs_flags made;
  auto* certs = app.add_subcommand("certs", "Make a set of certificates for nodes and servers");
  certs->add_option("folder", made.folder, "Where to write them")->required();
  certs->add_option("--host", made.hosts, "Make node.pem good only at these names or addresses")
      ->delimiter(',')
      ->allow_extra_args(false);
  certs->add_flag("--json", shared.json, "Print one JSON object on stdout");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    wants_json = false;
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw bad_input{fmt::format("{}. See regroup --help", error.what())};
  }
  wants_json = shared.json;
  if (constexpr std::size_t traced = 16384; !shared.world.trace_file.empty())
    shared.world.flight_records = std::max(shared.world.flight_records, traced);
  if (bench->parsed() || serve->parsed()) // each named buffer is a descriptor
    storage::raise_descriptor_limit();
  bool succeeded = false;
  if (allreduce->parsed())
    succeeded = run_allreduce(shared, reduce, report);
  else if (bench->parsed() && timing.subject == "overhead")
    succeeded = run_overhead(shared, timing, report);
  else if (bench->parsed() && timing.subject == "recovery")
    succeeded = run_recovery(shared, timing, report);
  else if (bench->parsed())
    succeeded = run_sweep(shared, timing, report);
  else if (chaos->parsed())
    succeeded = run_chaos(shared, storm, report);
  else if (check->parsed())
    succeeded = run_check(shared, report);
  else if (demo->parsed())
    succeeded = run_demo(shared, report);
  else if (doctor->parsed())
    succeeded = run_doctor(shared, report);
  else if (node->parsed())
    succeeded = run_node(shared, offered, report);
  else if (certs->parsed())
    succeeded = run_certs(shared, made, report);
  else if (serve->parsed())
    succeeded = run_serve(shared, serving, report);
  else if (status->parsed())
    succeeded = run_status(shared, asking, report);
  else
    throw bad_input{"a subcommand is needed. See regroup --help"};
  return succeeded ? 0 : exit_failure;
}

/// Otherwise the next file to be opened would become a closed stream, and get what is printed.
/// Unlike the library's placeholders these take writes, so that printing fails no command.
void silence_closed_streams() {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) != fd)
      throw std::runtime_error{"a standard stream is closed, and /dev/null cannot take its place"};
  }
}

const char* cause_of(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr
             ? "out of memory: free some, or raise this process's limit (ulimit -v)"
             : error.what();
}

/// A lack of memory in a destructor or another thread, or of threads while CAF starts, cannot be
/// caught. This reports it without allocating, and leaves any other exception to abort.
void report_termination(const bool& wants_json) {
  static const bool& as_json = wants_json;
  static const std::terminate_handler usual = std::set_terminate([] {
    const char* cause = "cannot go on, most likely for lack of memory or threads (ulimit -v, -u)";
    try {
      if (const auto error = std::current_exception())
        std::rethrow_exception(error);
    } catch (const std::bad_alloc& error) {
      cause = cause_of(error);
    } catch (...) {
      usual();
    }
    ::dprintf(STDERR_FILENO, "regroup: %s\n", cause);
    if (as_json)
      ::dprintf(STDOUT_FILENO, "{\"ok\":false,\"error\":\"%s\"}\n", cause);
    std::_Exit(exit_failure);
  });
}

} // namespace

void print_line(std::FILE* to, const std::string& line) {
  static_cast<void>(std::fprintf(to, "%s\n", line.c_str()));
}

} // namespace regroup::cli

int main(int argc, char** argv) try {
  using namespace regroup::cli;
  // Known before parsing, so that a usage error is reported in JSON too.
  static bool wants_json =
      std::ranges::any_of(std::span{argv, static_cast<std::size_t>(argc)},
                          [](std::string_view word) { return word == "--json"; });
  report_termination(wants_json);
  json report{{"ok", false}};
  int status = 0;
  try {
    silence_closed_streams();
    // A write beyond `ulimit -f` then fails like any other, where it would end the process.
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    status = run(argc, argv, report, wants_json);
  } catch (const std::exception& error) {
    status = dynamic_cast<const bad_input*>(&error) != nullptr ? exit_bad_input : exit_failure;
    report["error"] = cause_of(error);
    print_line(stderr, fmt::format("regroup: {}", cause_of(error)));
  }
  report["ok"] = status == 0;
  if (wants_json)
    fmt::print("{}\n", dump(report));
  return std::fflush(stdout) == 0 ? status : exit_failure;
} catch (...) {
  return 1; // not even the error could be printed
}
