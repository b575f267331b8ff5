#include "runtime/service/module_registry.hpp"

#include "runtime/base/limits.hpp"
#include "runtime/base/names.hpp"
#include "runtime/ledger/call.hpp"
#include "runtime/link/instruction.hpp"

#include <elf.h>

#include <climits>
#include <cstring>
#include <filesystem>

namespace regroup::service {
namespace {

using runtime::invalid;
using runtime::module_kind;

/// Editors put a byte order mark before UTF-8, and neither compiler takes it.
std::string_view without_bom(std::string_view text) {
  constexpr std::string_view mark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(mark) ? mark.size() : 0);
}

/// The driver is not told an image's size, and would read past the end of one that is cut short.
std::optional<failure> check_image(std::string_view image) {
  struct fatbin_header {
    std::uint32_t magic;
    std::uint16_t version;
    std::uint16_t header_bytes;
    std::uint64_t bytes;
  };
  const auto read = [&]<class Header>(Header header) {
    image.copy(reinterpret_cast<char*>(&header), sizeof header);
    return header;
  };
  if (image.empty())
    return invalid(no_rank, "image is empty");
  std::uint64_t due = 0;
  if (image.starts_with(ELFMAG)) {
    const auto elf = read(Elf64_Ehdr{});
    due = std::max({sizeof elf, elf.e_shoff + (std::uint64_t{elf.e_shnum} * elf.e_shentsize),
                    elf.e_phoff + (std::uint64_t{elf.e_phnum} * elf.e_phentsize)});
  } else if (const auto fatbin = read(fatbin_header{}); fatbin.magic == 0xba55ed50) {
    due = std::max(sizeof fatbin, fatbin.header_bytes + fatbin.bytes);
  }
  if (due > image.size())
    return invalid(no_rank, "image has {} bytes, and its header calls for {}", image.size(), due);
  return std::nullopt;
}

} // namespace

module_registry::outcome module_registry::add(const load_module& request) {
  const auto image = without_bom(request.image);
  return offer(module_kind::image, image, request.name, check_image(image));
}

module_registry::outcome module_registry::add(const compile_module& request) {
  std::string text;
  for (const auto& flag : request.flags)
    text += flag + '\0';
  text += without_bom(request.source);
  std::optional<failure> problem;
  if (std::ranges::count(text, '\0') != std::ssize(request.flags))
    problem = invalid(no_rank, "source or a flag holds a zero byte: it must be UTF-8 text");
  return offer(module_kind::source, text, request.name, std::move(problem));
}

module_registry::outcome module_registry::add(const load_library& request) {
  std::error_code ignored;
  // A node looks for the library among its own files.
  const bool here = !on_nodes_;
  const auto path =
      here ? std::filesystem::absolute(request.path, ignored).string() : std::string{request.path};
  std::optional<failure> problem;
  if (path.find('\0') != std::string::npos || path.size() > PATH_MAX ||
      (here && !runtime::stamp_of(path)))
    problem = failure{errc::load_failed, no_rank,
                      fmt::format("there is no file {}", runtime::quote(request.path))};
  if (request.set_up.size() > runtime::most_argument_bytes)
    problem = invalid(no_rank, "set_up has {} bytes, and the limit is {}", request.set_up.size(),
                      runtime::most_argument_bytes);
  return offer(module_kind::library, path + '\0' + request.set_up, request.name,
               std::move(problem));
}

module_registry::outcome module_registry::add_actor(const load_actor& request) {
  return offer(module_kind::actor, request.image, request.lasts ? request.name : "", std::nullopt,
               &request);
}

std::shared_ptr<const detail::loaded_code>
module_registry::add_sequence(std::string_view file) try {
  workers_.add_module(++last_id_, module_kind::sequence, file);
  workers_.warm_module(last_id_);
  sequences_.insert(last_id_);
  return std::make_shared<detail::loaded_code>(
      detail::loaded_code{world_, last_id_, releases_->make_keeper(last_id_)});
} catch (const std::system_error&) {
  return nullptr;
}

module_registry::outcome module_registry::offer(module_kind kind, std::string_view contents,
                                                const std::string& name,
                                                std::optional<failure> problem,
                                                const load_actor* actor) try {
  if (contents.size() > runtime::largest_module)
    return invalid(no_rank, "the code has {} bytes, and the limit is {}", contents.size(),
                   runtime::largest_module);
  if (!problem && !name.empty())
    problem = runtime::check_name("name", name);
  if (problem)
    return std::move(*problem);
  if (named_.contains(name))
    return failure{errc::already_exists, no_rank, "there is code named " + runtime::quote(name)};
  if (count_ == runtime::most_modules)
    return failure{errc::overloaded, no_rank,
                   fmt::format("{} modules and libraries are loaded, which is the limit", count_)};
  if (actor != nullptr)
    workers_.actors()->add_actor(++last_id_, actor->ranks, actor->together,
                                 !actor->restored.empty(), contents);
  else
    workers_.add_module(++last_id_, kind, contents);
  ++count_;
  auto code = std::make_shared<detail::loaded_code>(
      detail::loaded_code{world_, last_id_, releases_->make_keeper(last_id_)});
  if (!name.empty())
    named_[name] = {code, kind == module_kind::library || kind == module_kind::actor};
  return code;
} catch (const std::system_error& error) {
  return failure{errc::out_of_memory, no_rank,
                 fmt::format("the service cannot hold the code: {}", runtime::explain(error))};
}

std::shared_ptr<const detail::loaded_code>
module_registry::finish_load(std::shared_ptr<detail::loaded_code> code,
                             std::span<const std::string> returned) {
  if (!returned.empty())
    code->routines = runtime::read_routines(returned.front());
  workers_.warm_module(code->id);
  for (auto& [name, each] : named_)
    each.loaded |= each.code == code;
  return code;
}

result<std::shared_ptr<const detail::loaded_code>> module_registry::find(const std::string& name,
                                                                         bool library) const {
  if (auto wrong = runtime::check_name("name", name))
    return std::move(*wrong);
  const auto known = named_.find(name);
  if (known != named_.end() && known->second.loaded && known->second.library == library)
    return known->second.code;
  return failure{errc::not_found, no_rank,
                 fmt::format("there is no {} named {}", library ? "library or actor" : "module",
                             runtime::quote(name))};
}

std::optional<failure> module_registry::drop_name(const std::string& name) {
  if (auto wrong = runtime::check_name("name", name))
    return wrong;
  const auto known = named_.find(name);
  if (known == named_.end() || !known->second.loaded)
    return failure{errc::not_found, no_rank, "there is no code named " + runtime::quote(name)};
  named_.erase(known);
  return std::nullopt;
}

void module_registry::abandon(const detail::loaded_code& code) {
  std::erase_if(named_, [&](const auto& each) { return each.second.code.get() == &code; });
}

void module_registry::drop(runtime::module_id module) {
  workers_.drop_module(module);
  count_ -= sequences_.erase(module) == 0 ? 1U : 0U;
}

} // namespace regroup::service
