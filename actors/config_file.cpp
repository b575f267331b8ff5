#include "runtime/base/names.hpp"
#include "runtime/base/text.hpp"
#include "runtime/pool/placement.hpp"

#include <regroup/caf_compat.hpp>
#include <regroup/config_file.hpp>

#include <caf/config_value.hpp>
#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <sstream>

namespace regroup {
namespace {

using namespace std::chrono_literals;
using caf::config_value;
using runtime::quote;

constexpr std::size_t largest_file = std::size_t{1} << 20U;
/// CAF's parsers recurse without a limit.
constexpr int deepest = 1024;

/// Says what a value must be.
struct misfit : std::runtime_error {
  using runtime_error::runtime_error;
};

/// The length of the quoted text that `text` begins with, or else 0. None goes past its line.
std::size_t quoted_length(std::string_view text) {
  if (!text.starts_with('"') && !text.starts_with('\''))
    return 0;
  std::size_t end = 1;
  while (end < text.size() && text[end] != text.front() && text[end] != '\n')
    end += text[end] == '\\' && text.front() == '"' ? 2U : 1U;
  return std::min(end + 1, text.size());
}

/// A quoted text, a word, a run of white space, or a mark of punctuation.
std::string_view first_token(std::string_view text) {
  const auto word = text.find_first_of(" \t\n=:,{}[]#;/\"'");
  return text.substr(
      0, std::max({quoted_length(text), word, text.find_first_not_of(" \t\n"), std::size_t{1}}));
}

/// Each open bracket is a level, and so is each dot in a key.
bool nests_too_deeply(std::string_view text) {
  std::vector<std::ptrdiff_t> open{0};
  std::ptrdiff_t dots = 0;
  for (std::string_view token; !text.empty(); text.remove_prefix(token.size())) {
    token = first_token(text);
    const auto rest = text.substr(token.size());
    const auto next = rest.substr(std::min(rest.find_first_not_of(" \t\n"), rest.size()), 1);
    if (next == "=" || next == ":" || next == "{" || (next == "]" && quoted_length(token) == 0))
      dots = std::max(dots, std::ranges::count(token, '.'));
    if (token == "{" || token == "[")
      open.push_back(open.back() + 1 + std::exchange(dots, 0));
    else if ((token == "}" || token == "]") && open.size() > 1)
      open.pop_back();
    if (open.back() + dots > deepest)
      return true;
  }
  return false;
}

/// Returns whether the word is a number with a unit, such as 1.5s or 20GiB.
bool has_unit(std::string_view word) {
  constexpr std::array<std::string_view, 10> units{"ns", "us",  "ms",  "s",   "min",
                                                   "h",  "KiB", "MiB", "GiB", "TiB"};
  const auto digits = word.find_first_not_of("0123456789.");
  return digits != 0 && digits != std::string_view::npos &&
         std::ranges::count(units, word.substr(digits)) != 0;
}

/// CAF 0.17 knows only `;` for a comment, and CAF 1 only `#` and `//`. Neither takes a size without
/// quotes, nor 0.17 a time with a fraction. A file should work with both.
std::string in_common_syntax(std::string_view text) {
  std::string kept;
  for (std::string_view token; !text.empty(); text.remove_prefix(token.size())) {
    const bool comment = text.starts_with('#') || text.starts_with(';') ||
                         (text.starts_with("//") && !kept.ends_with(':'));
    token = comment ? text.substr(0, text.find('\n')) : first_token(text);
    if (!comment)
      kept += has_unit(token) ? '"' + std::string{token} + '"' : std::string{token};
  }
  return kept;
}

/// A flag's value arrives as text and a file's with a type, so both are read as text.
std::string text_of(const config_value& value) {
  const auto* text = caf::get_if<std::string>(&value);
  if (text != nullptr)
    return *text;
  if (const auto* time = caf::get_if<caf::timespan>(&value))
    return fmt::format("{}ns", time->count()); // CAF would round it
  auto shown = to_string(value);
  std::erase(shown, '\''); // around what CAF 0.17 takes for an atom
  return shown;
}

/// Leaves in `text` what follows the number.
template <class Number>
std::optional<Number> take_number(std::string_view& text) {
  Number number{};
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  text = {rest, text.end()};
  return error == std::errc{} ? std::optional{number} : std::nullopt;
}

void parse(std::string_view text, int& to) {
  const auto number = take_number<int>(text);
  if (!number || !text.empty())
    throw misfit{"a whole number below 2^31"};
  to = *number;
}

void parse(std::string_view text, std::size_t& to) {
  constexpr std::array<std::string_view, 5> units{"", "KiB", "MiB", "GiB", "TiB"};
  const auto number = take_number<std::size_t>(text);
  const auto* unit = std::ranges::find(units, text);
  const auto scale = std::size_t{1} << (10 * static_cast<std::size_t>(unit - units.begin()));
  if (!number || unit == units.end() || __builtin_mul_overflow(*number, scale, &to))
    throw misfit{"a whole number from 0, which in quotes may end in KiB, MiB, GiB or TiB"};
}

void parse(std::string_view text, duration& to) {
  using unit = std::pair<std::string_view, duration>;
  constexpr auto units = std::to_array<unit>(
      {{"ns", 1ns}, {"us", 1us}, {"ms", 1ms}, {"s", 1s}, {"min", 1min}, {"h", 1h}});
  const auto number = take_number<double>(text);
  const auto* known = std::ranges::find(units, text, &unit::first);
  if (!number || known == units.end() || !(std::abs(*number) * known->second < 876'000h))
    throw misfit{"a time below 100 years with its unit, such as 500ms, 30s or 2min"};
  to = std::chrono::round<duration>(*number * known->second);
}

void parse(std::string_view text, bool& to) {
  if (text != "true" && text != "false")
    throw misfit{"true or false"};
  to = text == "true";
}

void parse(std::string_view text, std::string& to) {
  if (text.find('\0') != std::string_view::npos)
    throw misfit{"text with no zero byte"};
  to = text;
}

template <class Enum>
  requires std::is_enum_v<Enum>
void parse(std::string_view text, Enum& to) {
  std::string choices;
  for (std::uint8_t i = 0; name_of(Enum{i}) != "unknown"; ++i) {
    if (name_of(Enum{i}) == text) {
      to = Enum{i};
      return;
    }
    (choices += i == 0 ? "one of " : ", ") += name_of(Enum{i});
  }
  throw misfit{choices};
}

template <class T>
void read(const config_value& value, T& to) {
  if (caf::holds_alternative<config_value::list>(value) ||
      caf::holds_alternative<config_value::dictionary>(value))
    throw misfit{"a single value"};
  // With a string, `std::chrono::parse` would be the better match for a duration.
  parse(std::string_view{text_of(value)}, to);
}

/// One item may stand for a list, and numbers need no brackets.
template <class T>
void read(const config_value& value, std::vector<T>& to) {
  auto list = value;
  if (auto text = text_of(value); caf::holds_alternative<std::string>(value)) {
    if (std::is_integral_v<T> && !text.starts_with('['))
      text = '[' + text + ']';
    if (const auto parsed = config_value::parse(nests_too_deeply(text) ? "" : text);
        parsed && text.starts_with('['))
      list = *parsed;
  }
  to.clear();
  for (const auto& item : list.as_list())
    read(item, to.emplace_back());
}

struct option {
  std::string_view key;
  const char* help;
  void (*store)(const config_value&, config&);
  bool is_flag = false;
};

template <auto Field>
void into(const config_value& value, config& to) {
  read(value, to.*Field);
}

/// Commas part them as they do in the command's flag.
void into_nodes(const config_value& value, config& to) {
  std::vector<std::string> items;
  read(value, items);
  to.nodes.clear();
  for (const auto& item : items) {
    std::istringstream parts{item};
    for (std::string node; std::getline(parts, node, ',');)
      to.nodes.push_back(node);
  }
}

void check_version(const config_value& value, config& /*to*/) {
  if (text_of(value) != std::to_string(config_version))
    throw misfit{fmt::format("{} for this library", config_version)};
}

constexpr auto all_options = std::to_array<option>({
    {"version", "of these settings: 1", check_version},
    {"name", "of the world, in metrics and logs", into<&config::name>},
    {"ranks", "how many", into<&config::ranks>},
    {"backend", "auto, cuda or host", into<&config::backend>},
    {"engine", "auto, nccl, gloo or direct", into<&config::engine>},
    {"devices", "GPUs to deal out to the ranks", into<&config::devices>},
    {"share-gpus", "let several ranks use one GPU", into<&config::share_gpus>, true},
    {"isolation", "process or thread", into<&config::isolation>},
    {"timeout", "of a request that sets none", into<&config::timeout>},
    {"run-limit", "for work that makes no progress", into<&config::run_limit>},
    {"start-limit", "for a worker or a communicator", into<&config::start_limit>},
    {"fence-grace", "for work that was cut off to drain", into<&config::fence_grace>},
    {"stop-grace", "for a worker that is stopped", into<&config::stop_grace>},
    {"max-restarts", "of a rank in each window", into<&config::max_restarts>},
    {"restart-window", "in which restarts are counted", into<&config::restart_window>},
    {"on-rank-loss", "fail or shrink", into<&config::on_rank_loss>},
    {"max-replays", "of a request", into<&config::max_replays>},
    {"spares", "workers that each rank keeps ready", into<&config::spares>},
    {"flight-records", "requests that the recorder keeps", into<&config::flight_records>},
    {"flight-file", "gets the recorder after each fault", into<&config::flight_file>},
    {"trace-file", "gets the recorder at the end, for Perfetto", into<&config::trace_file>},
    {"max-open-requests", "at a time", into<&config::max_open_requests>},
    {"max-staged-bytes", "of open uploads and downloads", into<&config::max_staged_bytes>},
    {"scratch-limit", "bytes per rank for work in place", into<&config::scratch_limit>},
    {"memory-limit", "bytes per rank in all", into<&config::memory_limit>},
    {"host-buffer-limit", "bytes of host buffers per rank", into<&config::host_buffer_limit>},
    {"arena-idle-limit", "after which unused memory is freed", into<&config::arena_idle_limit>},
    {"worker-path", "the worker executable", into<&config::worker_path>},
    {"worker-environment", "NAME=value entries for workers", into<&config::worker_environment>},
    {"nodes", "HOST:PORT of each machine with ranks", into_nodes},
    {"certs", "the folder with the certificates for nodes", into<&config::certs>},
    {"node-timeout", "of silence, after which a node is lost", into<&config::node_timeout>},
    {"device-uuids", "GPUs to deal out, by their UUIDs", into<&config::device_uuids>},
    {"share-over-sockets", "join ranks on one GPU by NCCL's network",
     into<&config::share_over_sockets>, true},
    {"recovery", "rebuild or standby", into<&config::recovery>},
    {"revive-after", "for a rank that is down, or 0s for never", into<&config::revive_after>},
    {"resident-kernel", "serve small requests with no launch", into<&config::resident_kernel>},
});

failure wrong(std::string cause) {
  return {errc::invalid_argument, no_rank, std::move(cause)};
}

failure unknown(const std::string& key) {
  auto meant = key;
  std::ranges::replace(meant, '_', '-');
  const bool close = std::ranges::count(all_options, meant, &option::key) != 0;
  return wrong(fmt::format("regroup has no key {}{}", quote(key), close ? ": write " + meant : ""));
}

result<config> apply(const caf::settings& content, config settings) {
  const auto section = content.find("regroup");
  const auto given = section != content.end() ? section->second : config_value{caf::settings{}};
  const auto* keys = caf::get_if<caf::settings>(&given);
  if (keys == nullptr)
    return wrong("regroup must be a section with keys in it");
  // In the table's order, so that a later version is named before the keys that it has added.
  for (const auto& each : all_options) {
    const auto value = keys->find(std::string{each.key});
    try {
      if (value != keys->end())
        each.store(value->second, settings);
    } catch (const misfit& wanted) {
      return wrong(fmt::format("regroup.{} is {}, and must be {}", each.key,
                               quote(text_of(value->second)), wanted.what()));
    }
  }
  for (const auto& entry : *keys) {
    if (std::ranges::count(all_options, entry.first, &option::key) == 0)
      return unknown(entry.first);
  }
  auto problem = runtime::check_config(settings);
  if (!problem)
    return settings;
  // Each of those causes begins with the name of its field.
  auto& cause = problem->cause;
  std::replace(cause.begin(), std::ranges::find(cause, ' '), '_', '-');
  return wrong("regroup." + cause);
}

} // namespace

void add_options(caf::actor_system_config& settings) {
  for (const auto& each : all_options)
    compat::add_option(settings, "regroup", std::string{each.key}, each.help, each.is_flag);
}

result<config> read_config(const caf::actor_system_config& settings, config defaults) {
  return apply(settings.content, std::move(defaults));
}

result<config> load_config(const std::filesystem::path& file, config defaults) {
  const auto refuse = [&](std::string_view why) {
    return wrong(fmt::format("{}: {}", runtime::one_line(file.string()), why));
  };
  std::string text;
  try {
    text = runtime::read_file(file, largest_file);
  } catch (const std::system_error& error) {
    return refuse(error.code().message());
  }
  if (text.size() > largest_file)
    return refuse("it is larger than 1 MiB");
  text = in_common_syntax(runtime::with_line_feeds(runtime::as_utf8(text)) + '\n');
  if (nests_too_deeply(text))
    return refuse(fmt::format("its brackets and dotted keys nest more than {} deep", deepest));
  // CAF takes a file that ends in the middle of a section for whole, unless something follows.
  std::istringstream source{text + "end-of-file = true\n"};
  const auto content = caf::actor_system_config::parse_config(source);
  if (!content)
    return refuse(compat::describe(content.error()));
  if (!content->contains("end-of-file") && text.find("[regroup]") == std::string::npos)
    return refuse("a bracket or a quote is never closed");
  if (!content->contains("regroup"))
    return refuse("it has no section regroup { ... }");
  auto settings = apply(*content, std::move(defaults));
  return settings ? settings : refuse(settings.error().cause);
}

} // namespace regroup
