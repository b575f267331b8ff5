#pragma once

#include "runtime/pool/worker_pool.hpp"
#include "runtime/service/loaded_code.hpp"
#include "runtime/service/release_queue.hpp"

#include <regroup/python_actors.hpp>
#include <regroup/result.hpp>

#include <set>

namespace regroup::service {

/// Owns the ids, the names and the count of a world's modules and task libraries. It checks users'
/// code, and offers it to the workers.
class module_registry {
public:
  /// The code has not loaded yet. When it is destroyed, the release queue asks for `drop`.
  using outcome = std::variant<std::shared_ptr<detail::loaded_code>, failure>;

  module_registry(const config& settings, std::uint64_t world, runtime::worker_pool& workers,
                  std::shared_ptr<release_queue> releases)
      : on_nodes_{!settings.nodes.empty()}, world_{world}, workers_{workers},
        releases_{std::move(releases)} {}

  outcome add(const load_module& request);
  outcome add(const compile_module& request);
  outcome add(const load_library& request);
  /// The request must have passed `actor_table::check`.
  outcome add_actor(const load_actor& request);

  /// Has the workers and spares store a sequence. Returns null if there is no room for it.
  std::shared_ptr<const detail::loaded_code> add_sequence(std::string_view file);
  bool has_room_for_sequence() const { return sequences_.size() < runtime::most_stored_sequences; }

  /// Names the routines from what the workers have `returned`, and has the spares load the code.
  std::shared_ptr<const detail::loaded_code> finish_load(std::shared_ptr<detail::loaded_code> code,
                                                         std::span<const std::string> returned);

  void drop(runtime::module_id module);

  /// These take names that were given to `add`, and know them once the load has finished.
  result<std::shared_ptr<const detail::loaded_code>> find(const std::string& name,
                                                          bool library) const;
  std::optional<failure> drop_name(const std::string& name);
  /// Frees the name of code whose load has failed, if it has one.
  void abandon(const detail::loaded_code& code);

private:
  struct named_code {
    std::shared_ptr<const detail::loaded_code> code;
    bool library = false;
    bool loaded = false;
  };

  outcome offer(runtime::module_kind kind, std::string_view contents, const std::string& name,
                std::optional<failure> problem, const load_actor* actor = nullptr);

  bool on_nodes_;
  std::uint64_t world_;
  runtime::worker_pool& workers_;
  std::shared_ptr<release_queue> releases_;
  runtime::module_id last_id_ = 0;
  /// This does not count the sequences.
  std::size_t count_ = 0;
  std::set<runtime::module_id> sequences_;
  std::map<std::string, named_code> named_;
};

} // namespace regroup::service
