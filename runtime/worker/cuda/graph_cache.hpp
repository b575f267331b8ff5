#pragma once

#include "runtime/worker/cuda/launcher.hpp"

#include <map>

namespace regroup::runtime {

/// Owns the CUDA graphs of stored sequences, for one communicator or for none.
///
/// A kernel or built-in operation is a node, and a task or collective is captured as a child graph.
/// So when a step changes, only its own node is updated.
class graph_cache final : public graph_player {
public:
  /// Takes steps in place of the stream that runs them. A worker's caches can share one.
  struct recorder {
    runtime::stream stream;
    launcher bench{stream};
  };

  graph_cache(modules& code, recorder& shared) : modules_{code}, recorder_{shared} {}

  std::size_t play(const std::shared_ptr<stored_part>& part, std::size_t first,
                   const work_item& head, const surroundings& around) override;

  /// Builds those of the part's graphs that need no task to be called.
  void prepare(const std::shared_ptr<stored_part>& part);
  /// Destroys the graphs of sequences that have been unloaded. It is quick if none has.
  void sweep();
  /// NCCL's abort does not return while a graph has its communicator.
  void clear() { plans_.clear(); }

private:
  struct node {
    /// A step that launches nothing has none.
    CUgraphNode handle = nullptr;
    std::uint64_t revision = 0;
  };

  struct graph {
    std::span<stored_part::step> steps;
    std::vector<node> nodes{};
    graph_ptr source{};
    executable_ptr executable{};
  };

  struct plan {
    /// The key is the number of the first step.
    std::map<std::size_t, graph> graphs;
    std::uint64_t runs = 0;
  };

  plan& plan_of(const std::shared_ptr<stored_part>& part, const surroundings& around);
  bool fits_graph(const bound_item& work, const surroundings& around);
  bool build(graph& made, const work_item& head, const surroundings& around);
  bool update(graph& known, const work_item& head, const surroundings& around);
  template <class F>
  bool record(interpreter& reader, bound_item& work, F take);
  graph_ptr capture(bound_item& work, const work_item& head, const surroundings& around);
  interpreter make_reader(const surroundings& around);

  modules& modules_;
  recorder& recorder_;
  std::map<std::weak_ptr<stored_part>, plan, std::owner_less<>> plans_;
  std::uint64_t swept_after_ = 0;
};

} // namespace regroup::runtime
