#pragma once

// The regroup command as a user runs it, and safetensors files written and read without its code.

#include "tests/support/system.hpp"

#include <regroup/config.hpp>
#include <regroup/host_data.hpp>

#include <nlohmann/json.hpp>

#include <map>

namespace regroup::test {

/// The command line for `regroup ARGUMENTS...` on the backend under test.
std::vector<std::string> command_line(std::vector<std::string> arguments);

subprocess::outcome run_command(std::vector<std::string> arguments);

/// With that engine, and for the direct one on one GPU.
subprocess::outcome run_on(engine_kind engine, std::vector<std::string> arguments);

struct stored_tensor {
  std::string type;
  std::vector<std::size_t> shape;
  std::string bytes;

  host_data as(dtype element) const;

  friend bool operator==(const stored_tensor&, const stored_tensor&) = default;
};

stored_tensor store(std::string type, std::vector<std::size_t> shape, const host_data& data);

using named_tensors = std::vector<std::pair<std::string, stored_tensor>>;

/// A header's length, the header, and `data`.
std::string raw_safetensors(const std::string& header, const std::string& data = {});

std::string safetensors(const named_tensors& tensors, const nlohmann::json& metadata = nullptr);

struct stored_file {
  std::map<std::string, stored_tensor> tensors;
  std::map<std::string, std::string> metadata;
};

stored_file load_safetensors(const std::string& path);

} // namespace regroup::test
