#include "runtime/base/text.hpp"

// Plans as JSON.

#include <regroup/testing/plan.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <limits>

namespace regroup::testing {
namespace {

using nlohmann::json;
using milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::size_t largest_file = std::size_t{32} << 20U;
constexpr int deepest = 8;

[[noreturn]] void refuse(const std::string& field, std::string_view problem) {
  throw std::invalid_argument{fmt::format("{} {}", field, problem)};
}

std::string shown(const json& value) {
  constexpr std::size_t longest = 60;
  const auto text = value.dump(-1, ' ', true, json::error_handler_t::replace);
  return text.size() <= longest ? text : text.substr(0, longest) + "...";
}

template <class Enum>
Enum read_name(const json& value, const std::string& field) {
  std::string known;
  for (unsigned i = 0; i <= std::numeric_limits<std::uint8_t>::max(); ++i) {
    const auto name = name_of(static_cast<Enum>(i));
    if (name == "unknown")
      continue;
    if (value.is_string() && value.get_ref<const std::string&>() == name)
      return static_cast<Enum>(i);
    (known += known.empty() ? "" : ", ") += name;
  }
  refuse(field, fmt::format("is {}, which is none of {}", shown(value), known));
}

template <class Number>
Number read_number(const json& value, const std::string& field) {
  constexpr std::uint64_t most = std::numeric_limits<Number>::max();
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > most)
    refuse(field,
           fmt::format("is {}, and must be a whole number from 0 to {}", shown(value), most));
  return value.get<Number>();
}

duration read_length(const json& value, const std::string& field) {
  const milliseconds length{value.is_number() ? value.get<double>() : -1};
  if (length < milliseconds::zero() || length > longest_fault)
    refuse(field, fmt::format("is {}, and must be from 0 to {:g}", shown(value),
                              milliseconds{longest_fault}.count()));
  return std::chrono::round<duration>(length);
}

fault read_fault(const json& object, const std::string& path) {
  if (!object.is_object() || !object.contains("what"))
    refuse(path, R"(must be an object with "what")");
  fault made;
  for (const auto& [key, value] : object.items()) {
    const auto field = fmt::format("{}.{}", path, key);
    if (key == "what")
      made.what = read_name<fault_kind>(value, field);
    else if (key == "rank")
      made.rank = read_number<rank_id>(value, field);
    else if (key == "at")
      made.at = read_name<point>(value, field);
    else if (key == "tag")
      made.tag = read_number<std::uint64_t>(value, field);
    else if (key == "skip")
      made.skip = read_number<std::uint32_t>(value, field);
    else if (key == "length_ms")
      made.length = read_length(value, field);
    else if (key == "actor")
      made.actor = read_name<supervisor>(value, field);
    else if (key == "error")
      made.error = read_name<errc>(value, field);
    else if (key == "effect")
      made.effect = read_name<effect>(value, field);
    else
      refuse(path, fmt::format("has the unknown key {}", shown(key)));
  }
  return made;
}

/// Leaves out what is at its default.
nlohmann::ordered_json write_fault(const fault& what) {
  const fault usual;
  nlohmann::ordered_json object{{"what", name_of(what.what)}};
  const auto add = [&](const char* key, bool differs, nlohmann::ordered_json value) {
    if (differs)
      object[key] = std::move(value);
  };
  add("rank", what.rank != usual.rank, what.rank);
  add("at", what.at.has_value(), name_of(what.where()));
  add("tag", what.tag != usual.tag, what.tag);
  add("skip", what.skip != usual.skip, what.skip);
  add("length_ms", what.length != usual.length, milliseconds{what.length}.count());
  add("actor", what.actor != usual.actor, name_of(what.actor));
  add("error", what.error != usual.error, name_of(what.error));
  add("effect", what.effect != usual.effect, name_of(what.effect));
  return object;
}

/// The parser's own callback would take time that grows with the square of a list's length.
bool nests_too_deep(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size() && depth <= deepest; ++i) {
    if (text[i] == '"')
      quoted = !quoted;
    else if (quoted)
      i += text[i] == '\\' ? 1U : 0U;
    else if (text[i] == '[' || text[i] == '{')
      ++depth;
    else if (text[i] == ']' || text[i] == '}')
      --depth;
  }
  return depth > deepest;
}

json parse(std::string_view text) {
  if (text.size() > largest_file)
    refuse("the plan", fmt::format("has over {} bytes, which is the limit", largest_file));
  const auto utf8 = runtime::as_utf8(text);
  if (nests_too_deep(utf8))
    refuse("the plan", fmt::format("nests deeper than {}", deepest));
  try {
    return json::parse(utf8);
  } catch (const json::exception& error) {
    const std::string_view why = error.what();
    refuse("the plan", fmt::format("is not JSON: {}", why.substr(why.find(' ') + 1, 200)));
  }
}

} // namespace

std::size_t plan::size() const {
  std::size_t count = 0;
  for (const auto& wave : waves)
    count += wave.size();
  return count;
}

std::optional<std::string> check(const plan& what) {
  if (what.size() > longest_plan)
    return fmt::format("the plan holds {} faults, and the limit is {}", what.size(), longest_plan);
  for (std::size_t i = 0; i < what.waves.size(); ++i) {
    const auto& wave = what.waves[i];
    if (wave.size() > largest_wave)
      return fmt::format("waves[{}] holds {} faults, and the limit is {}", i, wave.size(),
                         largest_wave);
    for (std::size_t k = 0; k < wave.size(); ++k) {
      if (const auto problem = wave[k].what == fault_kind::hold
                                   ? "nothing would release a hold in a plan: use slow"
                                   : check(wave[k]))
        return fmt::format("waves[{}][{}]: {}", i, k, *problem);
    }
  }
  return std::nullopt;
}

std::string to_json(const plan& what) {
  auto text = fmt::format(R"({{"version": {}, "seed": {}, "waves": [)", plan_version, what.seed);
  for (const auto& wave : what.waves) {
    auto faults = nlohmann::ordered_json::array();
    for (const auto& each : wave)
      faults.push_back(write_fault(each));
    (text += &wave == what.waves.data() ? "\n  " : ",\n  ") += faults.dump();
  }
  return text + "\n]}\n";
}

plan parse_plan(std::string_view text) {
  const auto root = parse(text);
  if (!root.is_object() || !root.contains("version") || !root.contains("waves"))
    refuse("the plan", R"(must be an object with "version" and "waves")");
  if (root["version"] != plan_version)
    refuse("version",
           fmt::format("is {}, and this library reads {}", shown(root["version"]), plan_version));
  plan made;
  for (const auto& [key, value] : root.items()) {
    if (key == "seed")
      made.seed = read_number<std::uint64_t>(value, key);
    else if (key != "version" && key != "waves")
      refuse("the plan", fmt::format("has the unknown key {}", shown(key)));
  }
  if (!root["waves"].is_array())
    refuse("waves", "must be a list of lists of faults");
  for (const auto& wave : root["waves"]) {
    const auto path = fmt::format("waves[{}]", made.waves.size());
    if (!wave.is_array())
      refuse(path, "must be a list of faults");
    auto& faults = made.waves.emplace_back();
    for (const auto& each : wave)
      faults.push_back(read_fault(each, fmt::format("{}[{}]", path, faults.size())));
  }
  if (const auto problem = check(made))
    throw std::invalid_argument{*problem};
  return made;
}

plan load_plan(const std::filesystem::path& file) try {
  return parse_plan(runtime::read_file(file, largest_file));
} catch (const std::system_error& error) {
  refuse(shown(file.string()), "cannot be read: " + error.code().message());
}

} // namespace regroup::testing
