// What versioned_tasks.cpp links to.

#include "tests/support/versioned_helper.hpp"

int helper_offset() {
  return 100;
}

int helper_count() {
  return shared_count;
}
