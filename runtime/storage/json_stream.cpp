#include "runtime/storage/json_stream.hpp"

#include "runtime/storage/refuse.hpp"

#include <nlohmann/json.hpp>

namespace regroup::storage {
namespace {

using json = nlohmann::json;

constexpr std::size_t deepest_nesting = 32;

class item_reader final : public nlohmann::json_sax<json> {
public:
  using kind = json_item::kind;

  item_reader(std::string_view subject, const std::function<void(const json_item&)>& visit)
      : subject_{subject}, visit_{visit} {}

  bool is_object() const { return in_object_; }

  bool null() override { return report({kind::null, path_}); }
  bool boolean(bool /*value*/) override { return report({kind::other, path_}); }
  bool number_integer(number_integer_t /*value*/) override { return report({kind::other, path_}); }
  bool number_unsigned(number_unsigned_t value) override {
    return report({kind::whole_number, path_, {}, value});
  }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override {
    return report({kind::other, path_});
  }
  bool string(string_t& value) override { return report({kind::string, path_, value}); }
  bool binary(binary_t& /*value*/) override { return report({kind::other, path_}); }
  bool start_object(std::size_t /*size*/) override { return enter(kind::object); }
  bool start_array(std::size_t /*size*/) override { return enter(kind::array); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    path_.back() = name;
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const json::exception& /*error*/) override {
    refuse("{} is not valid JSON at its byte {}", subject_, position);
  }

private:
  bool report(const json_item& item) {
    if (path_.empty())
      in_object_ = item.is == kind::object;
    else if (in_object_)
      visit_(item);
    return true;
  }

  bool enter(kind container) {
    if (path_.size() == deepest_nesting)
      refuse("{} nests deeper than {} levels", subject_, deepest_nesting);
    report({container, path_});
    path_.emplace_back();
    return true;
  }

  bool leave() {
    path_.pop_back();
    return true;
  }

  std::string_view subject_;
  const std::function<void(const json_item&)>& visit_;
  std::vector<std::string> path_;
  bool in_object_ = false;
};

} // namespace

void read_json_object(const std::string& text, std::string_view subject,
                      const std::function<void(const json_item&)>& visit) {
  item_reader reader{subject, visit};
  json::sax_parse(text, &reader);
  if (!reader.is_object())
    refuse("{} is not a JSON object", subject);
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t longest = 4096;
  return json(text.substr(0, longest)).dump(-1, ' ', false, json::error_handler_t::replace) +
         (text.size() > longest ? "..." : "");
}

std::string json_string(std::string_view text) {
  return json(text).dump();
}

} // namespace regroup::storage
