// regroup allreduce: reduces the tensors of one safetensors file per rank into one file.

#include "tools/command/progress_bar.hpp"
#include "tools/command/running_world.hpp"
#include "tools/command/safetensors.hpp"

#include <nlohmann/json.hpp>

#include <cmath>
#include <limits>

namespace regroup::cli {
namespace {

// Tensors go through in batches of pieces, so memory does not grow with the model.
constexpr std::uint64_t piece_bytes = std::uint64_t{32} << 20U;
constexpr std::size_t batch_pieces = 32;

struct model {
  input_file file;
  safetensors_header header;
};

/// Some bytes of one tensor.
struct piece {
  const std::string* name;
  const tensor_info* output;
  std::uint64_t offset;
  std::uint64_t bytes;

  std::vector<std::byte> read(const model& from) const {
    std::vector<std::byte> data(bytes);
    from.file.read(from.header.tensors.at(*name).offset + offset, data);
    return data;
  }
};

void check_same_tensors(const model& first, const model& other) {
  for (const auto& [has, lacks] : {std::pair{&first, &other}, {&other, &first}}) {
    for (const auto& [name, tensor] : has->header.tensors) {
      const auto twin = lacks->header.tensors.find(name);
      if (twin == lacks->header.tensors.end())
        throw bad_input{fmt::format("{}: tensor {} is missing, but {} has it",
                                    in_quotes(lacks->file.path()), in_quotes(name),
                                    in_quotes(has->file.path()))};
      if (twin->second.type != tensor.type || twin->second.shape != tensor.shape)
        throw bad_input{fmt::format(
            "{}: tensor {} is {}, but {} in {}", in_quotes(lacks->file.path()), in_quotes(name),
            twin->second.describe(), tensor.describe(), in_quotes(has->file.path()))};
    }
  }
}

void copy_through(const piece& part, const std::vector<model>& models, output_file& out) {
  const auto data = part.read(models.front());
  for (const auto& other : std::span{models}.subspan(1)) {
    if (part.read(other) != data)
      throw bad_input{
          fmt::format("{}: tensor {} differs from the one in {}, and {} cannot be {}",
                      in_quotes(other.file.path()), in_quotes(*part.name),
                      in_quotes(models.front().file.path()), part.output->type->name,
                      part.output->type->element ? "multiplied by these weights" : "reduced")};
  }
  out.write(part.output->offset + part.offset, data);
}

/// The reduction for tensors of `type`. Nothing for integers that cannot hold the weights.
std::optional<reduction> reduction_for(dtype type, const allreduce_flags& flags) {
  if (flags.premul.empty())
    return flags.reduction;
  return with_type(type, [&]<class T>(T) -> std::optional<reduction> {
    std::vector<scalar> weights;
    for (const double weight : flags.premul) {
      if constexpr (std::is_integral_v<T>) {
        using limits = std::numeric_limits<T>;
        if (weight != std::trunc(weight) || weight < static_cast<double>(limits::min()) ||
            weight >= std::ldexp(1, limits::digits))
          return std::nullopt;
      }
      using exact = std::conditional_t<std::is_arithmetic_v<T>, double, float>;
      weights.emplace_back(static_cast<T>(static_cast<exact>(weight)));
    }
    return premul_sum{std::move(weights)};
  });
}

void check_weights(const allreduce_flags& flags) {
  if (flags.premul.empty())
    return;
  if (flags.reduction != op::sum)
    throw bad_input{fmt::format("--premul gives a sum, so it cannot go with --op {}",
                                name_of(flags.reduction))};
  if (flags.premul.size() != flags.inputs.size())
    throw bad_input{fmt::format("--premul has {} weights for {} input files", flags.premul.size(),
                                flags.inputs.size())};
  if (!std::ranges::all_of(flags.premul, [](double weight) { return std::isfinite(weight); }))
    throw bad_input{"--premul has a weight that is not a finite number"};
}

/// Sends batches of pieces through a world. Each stage waits for the one before it, so that a
/// deadline covers one stage however often the reduction is repeated.
class reducer {
public:
  reducer(const client& world, const std::vector<model>& models, const allreduce_flags& flags,
          output_file& out, double total_bytes)
      : world_{world}, models_{models}, flags_{flags}, out_{out},
        progress_{total_bytes * static_cast<double>(flags.repeat)} {}

  void add(const piece& part, dtype type) {
    if (pieces_.size() == batch_pieces || bytes_ + part.bytes > 2 * piece_bytes)
      flush();
    std::vector<pending<any_buffer>> buffers;
    buffers.reserve(models_.size());
    for (rank_id rank = 0; rank < std::ssize(models_); ++rank)
      buffers.push_back(world_.submit(allocate{rank, type, part.bytes / size_of(type)}));
    auto& list = buffers_.emplace_back();
    for (std::size_t rank = 0; rank < models_.size(); ++rank) {
      list.push_back(finish(part, buffers[rank]));
      const auto data = std::make_shared<const std::vector<std::byte>>(part.read(models_[rank]));
      uploads_.emplace_back(part, world_.submit(upload{list.back(), {type, *data, data}}));
    }
    pieces_.push_back(part);
    bytes_ += part.bytes;
  }

  void flush() {
    for (const auto& [part, reply] : std::exchange(uploads_, {}))
      finish(part, reply);
    for (std::uint64_t round = 0; round < flags_.repeat && !pieces_.empty(); ++round) {
      for_each_piece(
          [&](const buffer_list& list) {
            return all_reduce{list, reduction_for(list.front().type(), flags_).value_or(op::sum)};
          },
          [&](const piece& part, done) { progress_.advance(static_cast<double>(part.bytes)); });
    }
    for_each_piece([](const buffer_list& list) { return download{list.front()}; },
                   [&](const piece& part, const host_data& data) {
                     out_.write(part.output->offset + part.offset, data.bytes());
                   });
    pieces_.clear();
    buffers_.clear();
    bytes_ = 0;
  }

private:
  template <class T>
  static T finish(const piece& part, const pending<T>& reply) {
    const auto outcome = reply.get();
    if (!outcome)
      throw std::runtime_error{
          fmt::format("tensor {}: {}", in_quotes(*part.name), to_string(outcome.error()))};
    return *outcome;
  }

  template <class MakeRequest, class UseReply>
  void for_each_piece(MakeRequest make_request, UseReply use_reply) {
    std::vector<decltype(world_.submit(make_request(buffers_.front())))> replies;
    replies.reserve(buffers_.size());
    for (const auto& list : buffers_)
      replies.push_back(world_.submit(make_request(list)));
    for (std::size_t i = 0; i < pieces_.size(); ++i)
      use_reply(pieces_[i], finish(pieces_[i], replies[i]));
  }

  const client& world_;
  const std::vector<model>& models_;
  const allreduce_flags& flags_;
  output_file& out_;
  progress_bar progress_;
  std::vector<piece> pieces_;
  std::vector<buffer_list> buffers_;
  std::vector<std::pair<piece, pending<done>>> uploads_;
  std::uint64_t bytes_ = 0;
};

std::vector<model> open_models(const std::vector<std::string>& paths) {
  std::vector<model> models;
  for (const auto& path : paths) {
    input_file file{path};
    auto header = read_header(file);
    models.push_back({std::move(file), std::move(header)});
    check_same_tensors(models.front(), models.back());
  }
  return models;
}

} // namespace

bool run_allreduce(shared_flags shared, const allreduce_flags& flags, json& report) {
  const auto files = static_cast<int>(flags.inputs.size());
  if (shared.ranks_given && shared.world.ranks != files)
    throw bad_input{fmt::format("--ranks is {}, but there are {} input files, one for each rank",
                                shared.world.ranks, files)};
  check_weights(flags);
  shared.world.ranks = files;
  require_valid(shared.world);
  const auto models = open_models(flags.inputs);

  auto result = models.front().header;
  output_file out{flags.output};
  const auto preamble = lay_out(result);
  out.write(0, std::as_bytes(std::span{preamble}));

  // What cannot be reduced goes first, so that bad input is refused before any worker starts.
  std::vector<std::pair<piece, dtype>> to_reduce;
  std::uint64_t total_bytes = 0;
  std::uint64_t reduced_bytes = 0;
  for (const auto& [name, tensor] : result.tensors) {
    total_bytes += tensor.bytes;
    for (std::uint64_t offset = 0; offset < tensor.bytes; offset += piece_bytes) {
      const piece part{&name, &tensor, offset, std::min(piece_bytes, tensor.bytes - offset)};
      if (const auto type = tensor.type->element; type && reduction_for(*type, flags)) {
        to_reduce.emplace_back(part, *type);
        reduced_bytes += part.bytes;
      } else {
        copy_through(part, models, out);
      }
    }
  }

  const running_world world{shared.world};
  world.describe(report);
  {
    reducer batches{world.client(), models, flags, out, static_cast<double>(reduced_bytes)};
    for (const auto& [part, type] : to_reduce)
      batches.add(part, type);
    batches.flush();
  }
  const auto rebuilds = world.client().call(status{}).rebuilds;
  out.commit();

  report["tensors"] = result.tensors.size();
  report["bytes"] = total_bytes;
  report["rebuilds"] = rebuilds;
  fmt::print(shared.text(), "wrote {}: {} of {} tensors, {} bytes, {} rebuilds\n",
             in_quotes(flags.output),
             flags.premul.empty() ? name_of(flags.reduction) : "weighted sum",
             result.tensors.size(), total_bytes, rebuilds);
  return true;
}

} // namespace regroup::cli
