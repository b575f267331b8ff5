#include "tools/pch/actors.hpp"

#include <nlohmann/json.hpp>
