#pragma once

#include "runtime/ledger/ledger.hpp"
#include "runtime/pool/worker_pool.hpp"
#include "runtime/service/completion.hpp"
#include "runtime/service/name_table.hpp"

#include <regroup/python_actors.hpp>

#include <list>

namespace regroup::service {

/// Owns what the service knows of Python actors: their ranks, and the buffers that they have made.
class actor_table {
public:
  struct actor {
    std::string name;
    std::vector<rank_id> ranks;
    bool together = false;
    std::vector<runtime::actor_memory> memory{};
    /// These keep `memory` alive, item by item.
    std::vector<named_buffer> buffers{};
  };

  /// The table makes and seals buffers by ordinary requests.
  struct requests {
    std::function<void(const regroup::allocate&, completion<any_buffer>)> allocate;
    std::function<void(const regroup::seal&)> seal;
  };

  actor_table(const config& settings, runtime::ledger& ledger, runtime::actor_pool* workers,
              name_table& names, requests ask)
      : settings_{settings}, ledger_{ledger}, workers_{workers}, names_{names},
        ask_{std::move(ask)} {}

  std::optional<failure> check(const load_actor& request) const;
  void add(runtime::module_id id, const load_actor& request);
  /// Returns null for a module that is no actor.
  const actor* find(runtime::module_id id) const;
  /// If this is an actor's record, returns how many buffers the actor has on its rank, and else 0.
  std::size_t count_beside(const buffer_id& record) const;
  /// These two do nothing for a module that is no actor.
  void note_loaded(runtime::module_id id);
  void drop(runtime::module_id id);

  /// Goes on with the buffers that actors have asked for. Returns whether there was anything to do.
  bool serve();

private:
  struct open_wish : runtime::buffer_wish {
    std::string full_name;
    std::optional<result<any_buffer>> outcome{};
  };

  std::optional<failure> check_restored(const load_actor& request) const;
  void begin(runtime::buffer_wish wish);
  std::optional<failure> check_backup(const actor& owner, const runtime::buffer_wish& wish) const;
  void finish(const open_wish& wish, const result<any_buffer>& outcome);
  void adopt(actor& owner, const runtime::buffer_wish& wish, const named_buffer& own);
  void drop_name(const named_buffer& own);

  const config& settings_;
  runtime::ledger& ledger_;
  runtime::actor_pool* workers_;
  name_table& names_;
  requests ask_;
  std::map<runtime::module_id, actor> actors_;
  std::list<open_wish> wishes_;
  /// These have been loaded, and their weights are not sealed yet.
  std::vector<any_buffer> to_seal_;
};

} // namespace regroup::service
