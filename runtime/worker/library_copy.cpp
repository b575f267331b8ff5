#include "runtime/worker/library_copy.hpp"

#include "runtime/base/limits.hpp"
#include "runtime/base/numbers.hpp"
#include "runtime/link/module_file.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <vector>

namespace regroup::runtime {
namespace {

/// A shared library in a file, which it edits in place.
class elf_editor {
public:
  explicit elf_editor(const unique_fd& file) : file_{file}, memory_{file, length_of(file)} {}

  /// Leaves what is no 64-bit ELF file for the loader to refuse.
  void detach_from(const std::string& folder, bool isolated) {
    const auto head = text_of(memory_.bytes());
    if (!head.starts_with(ELFMAG) || table<Elf64_Ehdr>(0, 1)[0].e_ident[EI_CLASS] != ELFCLASS64)
      return;
    // The loader would map the missing part of a file that is cut short, and crash on it.
    for (const auto& segment : segments())
      table<char>(segment.p_offset, segment.p_filesz);
    const auto sections = table<Elf64_Shdr>(header().e_shoff, header().e_shnum);
    for (const auto& section : sections) {
      if (section.sh_type == SHT_DYNSYM && isolated)
        weaken_unique(contents<Elf64_Sym>(section));
      if (section.sh_type == SHT_DYNAMIC && section.sh_link < sections.size())
        spell_out_origin(contents<Elf64_Dyn>(section), sections[section.sh_link], folder);
    }
  }

private:
  /// The largest page size of Linux on x86-64 and ARM.
  static constexpr std::uint64_t page = 64 * kib;

  template <class T>
  std::span<T> table(std::uint64_t offset, std::uint64_t count) const {
    const auto all = memory_.bytes();
    if (offset > all.size() || count > (all.size() - offset) / sizeof(T) ||
        offset % alignof(T) != 0)
      throw std::runtime_error{"it is cut short or damaged"};
    return {reinterpret_cast<T*>(all.data() + offset), count};
  }

  template <class T>
  std::span<T> contents(const Elf64_Shdr& section) const {
    return table<T>(section.sh_offset, section.sh_size / sizeof(T));
  }

  Elf64_Ehdr& header() const { return table<Elf64_Ehdr>(0, 1).front(); }
  std::span<Elf64_Phdr> segments() const {
    return table<Elf64_Phdr>(header().e_phoff, header().e_phnum);
  }

  /// GCC makes inline variables unique in the process, so a new build would get the old one's.
  static void weaken_unique(std::span<Elf64_Sym> symbols) {
    for (auto& symbol : symbols) {
      if (ELF64_ST_BIND(symbol.st_info) == STB_GNU_UNIQUE)
        symbol.st_info =
            static_cast<unsigned char>(ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbol.st_info)));
    }
  }

  /// The copy is in no folder, so `$ORIGIN` becomes the file's. The longer texts go into a new
  /// segment, behind a new table of segments.
  void spell_out_origin(std::span<Elf64_Dyn> entries, const Elf64_Shdr& strings,
                        const std::string& folder) {
    std::vector<Elf64_Phdr> listed{segments().begin(), segments().end()};
    std::uint64_t address = 0;
    for (auto& each : listed) {
      address = std::max(address, round_up(each.p_vaddr + each.p_memsz, page));
      each.p_type = each.p_type == PT_PHDR ? PT_NULL : each.p_type; // it points to the old table
    }
    const auto table_bytes = (listed.size() + 1) * sizeof(Elf64_Phdr);
    const auto all = text_of(std::as_bytes(contents<char>(strings)));
    std::string texts;
    for (auto& entry : entries) {
      if (entry.d_tag != DT_RUNPATH && entry.d_tag != DT_RPATH && entry.d_tag != DT_NEEDED)
        continue;
      const auto rest = all.substr(std::min(entry.d_un.d_val, all.size()));
      const auto given = rest.substr(0, rest.find('\0'));
      if (const auto spelled = with_origin(std::string{given}, folder); spelled != given) {
        entry.d_un.d_val = address + table_bytes + texts.size() - strings.sh_addr;
        texts += spelled + '\0';
      }
    }
    if (texts.empty())
      return;
    const auto offset = round_up(memory_.bytes().size(), page);
    const auto bytes = table_bytes + texts.size();
    listed.push_back({PT_LOAD, PF_R, offset, address, address, bytes, bytes, page});
    resize_file(file_, offset + bytes);
    const mapping added{file_, bytes, offset};
    std::memcpy(added.bytes().data(), listed.data(), table_bytes);
    std::ranges::copy(bytes_of(texts), &added.bytes()[table_bytes]);
    header().e_phoff = offset;
    ++header().e_phnum;
  }

  static std::string with_origin(std::string text, const std::string& folder) {
    for (const std::string_view token : {"$ORIGIN", "${ORIGIN}"}) {
      for (auto at = text.find(token); at != std::string::npos;
           at = text.find(token, at + folder.size()))
        text.replace(at, token.size(), folder);
    }
    return text;
  }

  const unique_fd& file_;
  mapping memory_;
};

bool is_sealed(const unique_fd& file) {
  return (::fcntl(file.get(), F_GET_SEALS) & F_SEAL_WRITE) != 0;
}

void copy_file(const std::string& path, const unique_fd& to) {
  const auto from =
      unique_fd::open("open", [&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  resize_file(to, 0); // a worker may have died halfway
  ::lseek(to.get(), 0, SEEK_SET);
  require_file_size(length_of(from));
  for (ssize_t moved = 1; moved != 0;) {
    moved = ::sendfile(to.get(), from.get(), nullptr, gib);
    if (moved < 0 && errno != EINTR)
      throw_errno("sendfile");
  }
}

} // namespace

void copy_library_once(const std::string& path, const offer_module& what, const unique_fd& copy) {
  if (is_sealed(copy))
    return;
  const file_lock turn{copy};
  if (is_sealed(copy))
    return;
  copy_file(path, copy);
  if (stamp_of(path).value_or(file_stamp{}).identity != what.identity)
    throw std::runtime_error{"it changed while it was being loaded"};
  if (length_of(copy) != 0)
    elf_editor{copy}.detach_from(std::filesystem::path{path}.parent_path(), what.isolated);
  if (::fcntl(copy.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) != 0)
    throw_errno("fcntl(F_ADD_SEALS)");
}

} // namespace regroup::runtime
