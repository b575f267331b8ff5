#include "runtime/storage/checkpoint.hpp"

#include "runtime/storage/json_stream.hpp"
#include "runtime/storage/refuse.hpp"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <map>

namespace regroup::storage {
namespace {

constexpr std::uint64_t longest_index = 100'000'000;

bool name_matches(const fs::path& path, const char* pattern) {
  // macOS leaves a hidden "._NAME" beside each file that it copies to another file system.
  return ::fnmatch(pattern, path.filename().c_str(), FNM_PERIOD) == 0;
}

bool has_weights(const fs::path& path) {
  constexpr std::array patterns{"*.safetensors",
                                "*.safetensors.index*.json",
                                "*model*.bin",
                                "weight.bin",
                                "*.bin.index*.json",
                                "*.pt",
                                "*.pth",
                                "*.ckpt",
                                "*.gguf",
                                "*.h5",
                                "*.msgpack",
                                "*.npz",
                                "*.ot",
                                "*.tflite",
                                "*.onnx",
                                "*.onnx[._]data"};
  return std::ranges::any_of(patterns,
                             [&](const char* pattern) { return name_matches(path, pattern); });
}

/// The name of the folder's only index, or else of its only safetensors file.
fs::path find_main_file(const fs::path& folder) {
  for (const char* pattern : {"*.safetensors.index.json", "*.safetensors"}) {
    std::set<fs::path> found;
    std::error_code problem;
    for (const auto& entry : fs::directory_iterator{folder, problem}) {
      if (name_matches(entry.path(), pattern))
        found.insert(entry.path().filename());
    }
    if (problem)
      refuse("cannot read {}: {}", in_quotes(folder.native()), problem.message());
    if (found.size() > 1)
      refuse("{} has both {} and {}: name the one to take", in_quotes(folder.native()),
             in_quotes(found.begin()->native()), in_quotes(found.rbegin()->native()));
    if (!found.empty())
      return *found.begin();
  }
  refuse("{} is not a regular file, nor a folder with a model.safetensors.index.json or a "
         ".safetensors file",
         in_quotes(folder.native()));
}

bool is_index(const fs::path& path) {
  return path.extension() == ".json";
}

/// It goes by the name alone, since the shards in a download cache are links to elsewhere.
fs::path path_within_folder(std::string_view name) {
  constexpr std::size_t longest_path = 4096;
  const fs::path path{name.size() <= longest_path ? name : ""};
  if (!path.has_filename() || path.is_absolute() || name.find('\0') != std::string_view::npos ||
      std::ranges::find(path, fs::path{".."}) != path.end())
    refuse("the shard {} is not a file within the index's folder", in_quotes(name));
  return path.lexically_normal();
}

/// Calls `visit` with each tensor's name and its shard's.
void read_index(const input_file& file,
                const std::function<void(const std::string&, const fs::path&)>& visit) {
  refuse_lfs_pointer(file);
  try {
    if (file.size() > longest_index)
      refuse("the index has {} bytes, and the limit is 100 MB", file.size());
    bool any = false;
    read_json_object(file.read_text(0, file.size()), "the index", [&](const json_item& item) {
      if (item.path[0] != "weight_map")
        return;
      if (item.is != (item.path.size() == 1 ? json_item::kind::object : json_item::kind::string))
        refuse("its weight_map does not map tensors to the names of files");
      if (item.path.size() == 2) {
        visit(item.path[1], path_within_folder(item.text));
        any = true;
      }
    });
    if (!any)
      refuse("it has no weight_map with a tensor in it. Is it a checkpoint's index?");
  } catch (const bad_input& error) {
    refuse("{}: {}", in_quotes(file.path()), error.what());
  }
}

std::set<fs::path> shard_names(const input_file& index) {
  std::set<fs::path> names;
  read_index(index, [&](const std::string& /*tensor*/, const fs::path& name) {
    names.insert(name);
    if (names.size() > most_files)
      refuse("it names more than {} shards", most_files);
  });
  return names;
}

const shard& add_shard(checkpoint& to, const fs::path& name) {
  input_file file{to.folder / name};
  auto header = read_header(file);
  return to.shards.emplace_back(shard{name, std::move(file), std::move(header)});
}

void add_indexed_shards(checkpoint& to) {
  const input_file index{to.folder / to.index};
  std::map<fs::path, const shard*> shards;
  for (const auto& name : shard_names(index))
    shards[name] = &add_shard(to, name);
  read_index(index, [&](const std::string& tensor, const fs::path& name) {
    const auto found = shards.find(name);
    if (found == shards.end() ||
        !std::ranges::binary_search(found->second->header.tensors, tensor, {}, &tensor_info::name))
      refuse("it puts tensor {} in {}, which does not have it", in_quotes(tensor),
             in_quotes(name.native()));
  });
}

} // namespace

checkpoint open_checkpoint(const std::string& path) {
  checkpoint opened{path, {}, {}, {}};
  fs::path main_file = path;
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    opened.folder = path;
    main_file = find_main_file(path);
  } else if (is_index(main_file)) {
    opened.folder = main_file.has_parent_path() ? main_file.parent_path() : ".";
    main_file = main_file.filename();
  }
  if (is_index(main_file)) {
    opened.index = main_file;
    add_indexed_shards(opened);
  } else {
    add_shard(opened, main_file);
  }
  return opened;
}

std::set<fs::path> checkpoint_files(const fs::path& folder) {
  try {
    const auto main_file = find_main_file(folder);
    auto files =
        is_index(main_file) ? shard_names(input_file{folder / main_file}) : std::set<fs::path>{};
    files.insert(is_index(main_file) ? main_file : "model.safetensors");
    return files;
  } catch (const bad_input&) {
    return {};
  }
}

other_files list_other_files(const checkpoint& source, const fs::path& output) try {
  other_files files;
  using walk = fs::recursive_directory_iterator;
  for (walk entry{source.folder, fs::directory_options::follow_directory_symlink}; entry != walk{};
       ++entry) {
    const auto name = entry->path().lexically_relative(source.folder);
    if (!entry->is_directory()) {
      (has_weights(name) && name != source.index ? files.left_out : files.to_copy).insert(name);
    } else if (std::error_code ignored; fs::equivalent(*entry, output, ignored)) {
      entry.disable_recursion_pending();
    } else if (name_matches(name, ".*") || ::access(entry->path().c_str(), R_OK | X_OK) != 0) {
      entry.disable_recursion_pending();
      files.left_out.insert(name);
    }
    if (files.to_copy.size() + files.left_out.size() > most_files)
      refuse("{} has more than {} files, too many for a checkpoint's folder",
             in_quotes(source.folder.native()), most_files);
  }
  for (const auto& part : source.shards) {
    files.to_copy.erase(part.name);
    files.left_out.erase(part.name);
  }
  return files;
} catch (const fs::filesystem_error& error) {
  refuse("cannot read all that is in {}: {}", in_quotes(source.folder.native()),
         error.code().message());
}

} // namespace regroup::storage
