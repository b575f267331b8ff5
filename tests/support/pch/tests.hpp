#include "tests/support/catch.hpp"
#include "tools/pch/command.hpp"
