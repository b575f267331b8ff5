#pragma once

// The requests for buffers that `allocate` has given a name. Each rank has names of its own.

#include <regroup/requests.hpp>

#pragma GCC visibility push(default)
namespace regroup {

/// Gives another handle to a buffer whose `allocate` has succeeded, and is answered at once.
struct find {
  using reply = any_buffer;

  rank_id rank = 0;
  std::string name;
};

struct named_buffer {
  std::string name;
  any_buffer buffer;
  bool sealed = false;
  std::vector<std::size_t> shape{};
  /// For a tensor of a type that no buffer can have, the buffer holds its bytes, and this is the
  /// type's name in safetensors, such as "BOOL".
  std::string file_type{};
};

struct buffer_listing {
  /// The buffers are ordered by rank, and then by name.
  std::vector<named_buffer> buffers{};
};

/// Asks for all named buffers, and is answered at once.
struct list_buffers {
  using reply = buffer_listing;
};

/// Frees the name at once. The memory stays for as long as a handle or a request uses it.
struct drop {
  using reply = done;

  rank_id rank = 0;
  std::string name;
};

/// Makes all of a buffer that was allocated under a name read-only, once earlier requests on it are
/// over. Later requests that would write it are refused, and code that writes it faults.
struct seal {
  using reply = done;

  any_buffer buffer;
  regroup::options options{};
};

} // namespace regroup
#pragma GCC visibility pop
