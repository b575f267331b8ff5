#include "tools/pch/standard.hpp"

#include <regroup/basic_client.hpp>

#include <nlohmann/json.hpp>
