#pragma once

#pragma GCC visibility push(default)

/// As a header's registry or logger, which a library and its users must agree on.
inline int shared_count = 0;

int helper_offset();
int helper_count();

#pragma GCC visibility pop
