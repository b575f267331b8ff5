// regroup allreduce: reduces the tensors of one checkpoint per rank into one checkpoint.

#include "runtime/storage/output_folder.hpp"
#include "runtime/storage/refuse.hpp"
#include "tools/command/matched_inputs.hpp"
#include "tools/command/progress_bar.hpp"
#include "tools/command/reducer.hpp"
#include "tools/command/rounding.hpp"
#include "tools/command/running_world.hpp"

#include <nlohmann/json.hpp>

#include <malloc.h>

#include <atomic>
#include <future>
#include <mutex>
#include <thread>

namespace regroup::cli {
namespace {

using namespace storage;

constexpr std::size_t most_threads = 8;
constexpr std::uint64_t copied_at_once = std::uint64_t{8} << 20U;

/// Some bytes of one tensor.
struct piece {
  const tensor_info* tensor;
  std::uint64_t offset;
  std::uint64_t bytes;
};

/// Pieces of one type that are neighbours in the output. Tensors go through in batches, so that
/// memory does not grow with the model.
struct batch {
  output_file* out;
  std::uint64_t out_offset;
  const tensor_type* type;
  /// It is not reduced, and must be equal in all inputs.
  bool copied;
  std::vector<piece> pieces{};
  std::uint64_t bytes = 0;

  std::vector<std::byte> read(const matched_inputs& inputs, std::size_t input) const {
    std::vector<std::byte> data(bytes);
    std::span rest{data};
    for (const auto& part : pieces) {
      const auto [file, offset] = inputs.find(input, *part.tensor);
      file->read(offset + part.offset, rest.first(part.bytes));
      rest = rest.subspan(part.bytes);
    }
    return data;
  }

  /// The tensor that has this byte of the batch, and which of its bytes that is.
  std::pair<const tensor_info&, std::uint64_t> locate(std::uint64_t byte) const {
    auto part = pieces.begin();
    for (; byte >= part->bytes; ++part)
      byte -= part->bytes;
    return {*part->tensor, part->offset + byte};
  }
};

/// A file or a folder like the first input, which lacks only its shards.
class destination {
public:
  destination(const std::string& path, const checkpoint& first) {
    if (first.folder.empty()) {
      file_.emplace(path);
      return;
    }
    auto others = list_other_files(first, path);
    auto names = others.to_copy;
    for (const auto& part : first.shards)
      names.insert(part.name);
    auto& folder = folder_.emplace(path, names, checkpoint_files(path));
    for (const auto& name : others.to_copy) {
      const input_file source{first.folder / name};
      refuse_lfs_pointer(source);
      folder.file(name).copy_from(source);
    }
    left_out_.assign(others.left_out.begin(), others.left_out.end());
  }

  output_file& file_for(const shard& part) {
    return folder_ ? folder_->file(part.name) : file_.value();
  }

  void commit() { folder_ ? folder_->commit() : file_.value().commit(); }

  const std::vector<std::string>& left_out() const { return left_out_; }

private:
  std::optional<output_file> file_;
  std::optional<output_folder> folder_;
  std::vector<std::string> left_out_;
};

bool equal_in_all(const tensor_info& tensor, const matched_inputs& inputs) {
  for (std::uint64_t offset = 0; offset < tensor.bytes; offset += copied_at_once) {
    const auto part_of = [&](std::size_t input) {
      const auto [file, start] = inputs.find(input, tensor);
      return file->read_text(start + offset, std::min(copied_at_once, tensor.bytes - offset));
    };
    const auto first = part_of(0);
    for (std::size_t input = 1; input < inputs.size(); ++input) {
      if (part_of(input) != first)
        return false;
    }
  }
  return true;
}

/// Integers that all inputs share are indices and the like, which fractions would spoil.
bool is_copied(const tensor_info& tensor, const matched_inputs& inputs, const reducer& arithmetic) {
  const auto type = tensor.type->element;
  return !type || (!is_float(*type) && arithmetic.has_fractions() && equal_in_all(tensor, inputs));
}

/// Writes the header of a file like `part`, and returns the batches that will fill it.
std::vector<batch> start_shard(const shard& part, const matched_inputs& inputs,
                               const reducer& arithmetic, output_file& out) {
  const auto layout = lay_out(part.header);
  out.resize(layout.file_size);
  out.write(0, std::as_bytes(std::span{layout.preamble}));

  std::vector<batch> batches;
  for (const auto& entry : layout.entries) {
    const auto& tensor = part.header.tensors[entry.tensor];
    const auto type = tensor.type->element;
    const bool copied = is_copied(tensor, inputs, arithmetic);
    const auto full = type ? arithmetic.batch_size(*type) * size_of(*type) : copied_at_once;
    for (std::uint64_t offset = 0; offset < tensor.bytes;) {
      if (batches.empty() || batches.back().type != tensor.type ||
          batches.back().copied != copied || batches.back().bytes == full)
        batches.push_back({&out, entry.offset + offset, tensor.type, copied});
      auto& last = batches.back();
      const auto bytes = std::min(tensor.bytes - offset, full - last.bytes);
      last.pieces.push_back({&tensor, offset, bytes});
      last.bytes += bytes;
      offset += bytes;
    }
  }
  return batches;
}

void copy_batch(const batch& work, const matched_inputs& inputs) {
  const auto data = work.read(inputs, 0);
  for (std::size_t input = 1; input < inputs.size(); ++input) {
    if (const auto other = work.read(inputs, input); other != data) {
      const auto byte = std::ranges::mismatch(data, other).in1 - data.begin();
      const auto& tensor = work.locate(static_cast<std::uint64_t>(byte)).first;
      refuse("{}: tensor {} differs from the one in {}, and {} cannot be reduced",
             in_quotes(inputs.find(input, tensor).file->path()), in_quotes(tensor.name),
             in_quotes(inputs.find(0, tensor).file->path()), work.type->name);
    }
  }
  work.out->write(work.out_offset, data);
}

void reduce_batch(const batch& work, const matched_inputs& inputs, const reducer& arithmetic,
                  const basic_client& world, const std::function<void()>& after_round) {
  const auto type = work.type->element.value();
  std::vector<host_data> values;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const auto data = std::make_shared<const std::vector<std::byte>>(work.read(inputs, input));
    values.emplace_back(type, *data, data);
  }
  try {
    work.out->write(work.out_offset, arithmetic.run(world, std::move(values), after_round).bytes());
  } catch (const does_not_fit& error) {
    const auto [tensor, byte] = work.locate(error.index * size_of(type));
    refuse("tensor {}: the {} of its element {} does not fit {}", in_quotes(tensor.name),
           arithmetic.name(), byte / size_of(type), work.type->name);
  } catch (const request_failed& error) {
    throw std::runtime_error{
        fmt::format("tensor {}: {}", in_quotes(work.pieces.front().tensor->name), error.what())};
  }
}

/// Threads take batches in turn, since exact arithmetic takes longer than the world does. The first
/// failure ends them all.
void reduce_batches(const std::vector<batch>& batches, const matched_inputs& inputs,
                    const reducer& arithmetic, const basic_client& world, std::uint64_t rounds) {
  double total = 0;
  for (const auto& work : batches)
    total += static_cast<double>(work.bytes) * static_cast<double>(rounds);
  std::atomic<std::size_t> next = 0;
  std::mutex mutex; // guards the two below
  progress_bar progress{total};
  std::exception_ptr first_error;

  const auto take_batches = [&] {
    try {
      for (auto i = next++; i < batches.size(); i = next++) {
        reduce_batch(batches[i], inputs, arithmetic, world, [&] {
          const std::scoped_lock lock{mutex};
          if (first_error)
            throw std::runtime_error{"another batch has failed"};
          progress.advance(static_cast<double>(batches[i].bytes));
        });
      }
    } catch (...) {
      const std::scoped_lock lock{mutex};
      first_error = first_error ? first_error : std::current_exception();
    }
  };
  {
    const std::size_t cores = std::thread::hardware_concurrency();
    std::vector<std::future<void>> helpers;
    // Where no thread can be started, this policy leaves the work to this one.
    while (helpers.size() + 1 < std::min({cores, most_threads, batches.size()}))
      helpers.push_back(std::async(std::launch::async | std::launch::deferred, take_batches));
    take_batches();
  }
  if (first_error)
    std::rethrow_exception(first_error);
}

} // namespace

bool run_allreduce(shared_flags shared, const allreduce_flags& flags, json& report) {
  const auto files = static_cast<int>(flags.inputs.size());
  if (shared.ranks_given && shared.world.ranks != files)
    refuse("--ranks is {}, but there are {} input files, one for each rank", shared.world.ranks,
           files);
  const reducer arithmetic{flags};
  shared.world.ranks = files;
  require_valid(shared.world);
  raise_descriptor_limit(); // every shard stays open, and large models have hundreds
  // Otherwise each thread reserves 64 MiB of its own, which counts against `ulimit -v`.
  ::mallopt(M_ARENA_MAX, 2); // NOLINT(concurrency-mt-unsafe): there is no other thread yet
  const matched_inputs inputs{flags.inputs};
  destination out{flags.output, inputs.first()};

  // What cannot be reduced goes first, so that bad input is refused before any worker starts.
  std::vector<batch> to_reduce;
  std::size_t tensors = 0;
  std::uint64_t bytes = 0;
  for (const auto& part : inputs.first().shards) {
    tensors += part.header.tensors.size();
    for (auto& work : start_shard(part, inputs, arithmetic, out.file_for(part))) {
      bytes += work.bytes;
      if (work.copied)
        copy_batch(work, inputs);
      else
        to_reduce.push_back(std::move(work));
    }
  }

  const running_world world{shared.world};
  world.describe(report);
  reduce_batches(to_reduce, inputs, arithmetic, world.client(), flags.repeat);
  const auto rebuilds = world.client().call(status{}).rebuilds;
  out.commit();

  report["tensors"] = tensors;
  report["bytes"] = bytes;
  report["rebuilds"] = rebuilds;
  if (!inputs.first().folder.empty())
    report["left_out"] = out.left_out();
  for (const auto& name : out.left_out())
    print_line(stderr, fmt::format("regroup: left out {}, which was not merged", in_quotes(name)));
  print_line(shared.text(),
             fmt::format("wrote {}: {} of {} tensors, {} bytes, {} rebuilds",
                         in_quotes(flags.output), arithmetic.name(), tensors, bytes, rebuilds));
  return true;
}

} // namespace regroup::cli
