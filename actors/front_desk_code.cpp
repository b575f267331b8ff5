// The front desk's part in loading users' code.

#include "actors/front_desk.hpp"
#include "runtime/base/limits.hpp"
#include "runtime/base/names.hpp"

#include <elf.h>

#include <climits>
#include <cstring>
#include <filesystem>

namespace regroup::actors {
namespace {

using runtime::invalid;
using runtime::module_kind;

/// Editors put it before UTF-8, and neither compiler takes it.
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

void front_desk::submit(const load_module& request, caf::response_promise promise) {
  const auto image = without_bom(request.image);
  load(request.options, std::move(promise), module_kind::image, image, check_image(image));
}

void front_desk::submit(const compile_module& request, caf::response_promise promise) {
  std::string text;
  for (const auto& flag : request.flags)
    text += flag + '\0';
  text += without_bom(request.source);
  std::optional<failure> problem;
  if (std::ranges::count(text, '\0') != std::ssize(request.flags))
    problem = invalid(no_rank, "source or a flag holds a zero byte: it must be UTF-8 text");
  load(request.options, std::move(promise), module_kind::source, text, std::move(problem));
}

void front_desk::submit(const load_library& request, caf::response_promise promise) {
  std::error_code ignored;
  // A node looks for it among its own files.
  const bool here = settings_.nodes.empty();
  const auto path =
      here ? std::filesystem::absolute(request.path, ignored).string() : std::string{request.path};
  std::optional<failure> problem;
  if (path.find('\0') != std::string::npos || path.size() > PATH_MAX ||
      (here && !runtime::stamp_of(path)))
    problem = failure{errc::load_failed, no_rank,
                      fmt::format("there is no file {}", runtime::quote(request.path))};
  load(request.options, std::move(promise), module_kind::library, path, std::move(problem));
}

void front_desk::load(const options& how, caf::response_promise promise, module_kind kind,
                      std::string_view contents, std::optional<failure> problem) {
  const auto terms = open(how, std::move(promise));
  if (!terms)
    return;
  if (contents.size() > runtime::largest_module)
    problem = invalid(no_rank, "the code has {} bytes, and the limit is {}", contents.size(),
                      runtime::largest_module);
  if (auto refusal = problem ? std::move(problem) : add_module(kind, contents)) {
    fail(terms->caller, std::move(*refusal));
    return;
  }
  const auto id = last_module_;
  auto& request = open_[terms->caller];
  request.wants = kind == module_kind::library ? answer::task_library : answer::gpu_module;
  request.code = std::make_shared<detail::loaded_code>(
      detail::loaded_code{world_, id, releases_->make_keeper(id)});
  ledger().load(*terms, id, kind == module_kind::source, request.code);
}

std::optional<failure> front_desk::add_module(module_kind kind, std::string_view contents) try {
  if (modules_ == runtime::most_modules)
    return failure{
        errc::overloaded, no_rank,
        fmt::format("{} modules and libraries are loaded, which is the limit", modules_)};
  workers_->add_module(++last_module_, kind, contents);
  ++modules_;
  return std::nullopt;
} catch (const std::system_error& error) {
  return failure{errc::out_of_memory, no_rank,
                 fmt::format("the service cannot hold the code: {}", runtime::explain(error))};
}

void front_desk::deliver_code(open_request& request, const runtime::success& result) {
  if (!result.returned.empty())
    request.code->routines = runtime::read_routines(result.returned.front());
  workers_->warm_module(request.code->id);
  if (request.wants == answer::task_library)
    request.promise.deliver(task_library{std::move(request.code)});
  else
    request.promise.deliver(gpu_module{std::move(request.code)});
}

} // namespace regroup::actors
