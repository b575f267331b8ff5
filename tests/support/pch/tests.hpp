#include "tests/support/catch.hpp"
#include "tools/pch/command.hpp"

#include <regroup/regroup.hpp>
