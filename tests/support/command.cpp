#include "tests/support/command.hpp"

#include "tests/support/test_world.hpp"

#include <cstring>

namespace regroup::test {

std::vector<std::string> command_line(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(),
                   {program_path("regroup"), "--backend", std::string{name_of(tested_backend())}});
  return arguments;
}

subprocess::outcome run_command(std::vector<std::string> arguments) {
  return subprocess{command_line(std::move(arguments))}.wait();
}

subprocess::outcome run_on(engine_kind engine, std::vector<std::string> arguments) {
  arguments.insert(arguments.end(), {"--engine", std::string{name_of(engine)}});
  if (on_gpu() && engine == engine_kind::direct)
    arguments.insert(arguments.end(), {"--devices", "0"});
  return run_command(std::move(arguments));
}

host_data stored_tensor::as(dtype element) const {
  const auto copy = std::make_shared<std::vector<char>>(bytes.begin(), bytes.end());
  return {element, std::as_bytes(std::span{*copy}), copy};
}

stored_tensor store(std::string type, std::vector<std::size_t> shape, const host_data& data) {
  const auto* first = reinterpret_cast<const char*>(data.bytes().data());
  return {std::move(type), std::move(shape), {first, first + data.bytes().size()}};
}

std::string raw_safetensors(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string safetensors(const named_tensors& tensors, const nlohmann::json& metadata) {
  auto header = nlohmann::ordered_json::object();
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", tensor.type},
                    {"shape", tensor.shape},
                    {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
    data += tensor.bytes;
  }
  if (!metadata.is_null())
    header["__metadata__"] = metadata;
  return raw_safetensors(header.dump(), data);
}

stored_file load_safetensors(const std::string& path) {
  const auto content = read_file(path);
  std::uint64_t length = 0;
  REQUIRE(content.size() >= sizeof length);
  std::memcpy(&length, content.data(), sizeof length);
  CHECK(length % 8 == 0);
  const auto header = nlohmann::json::parse(content.substr(sizeof length, length));
  stored_file file;
  auto covered = sizeof length + length;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      entry.get_to(file.metadata);
      continue;
    }
    const auto [begin, end] = entry.at("data_offsets").get<std::array<std::size_t, 2>>();
    file.tensors[name] = {entry.at("dtype").get<std::string>(),
                          entry.at("shape").get<std::vector<std::size_t>>(),
                          content.substr(sizeof length + length + begin, end - begin)};
    covered += end - begin;
  }
  CHECK(covered == content.size());
  return file;
}

} // namespace regroup::test
