#include "runtime/worker/cuda/graph_cache.hpp"

namespace regroup::runtime {
namespace {

/// A sequence is cut into graphs that double in size from this, so that the GPU runs one while the
/// next is being updated.
constexpr std::size_t first_graph_steps = 20;

/// Returns whether it is not known what the step launches.
bool needs_capture(const bound_item& work, const surroundings& around) {
  if (is_collective(work.item.what.kind))
    return around.exchange != nullptr;
  return work.code.code == opcode::task || work.code.shape.cooperative;
}

} // namespace

std::size_t graph_cache::play(const std::shared_ptr<stored_part>& part, std::size_t first,
                              const work_item& head, const surroundings& around) {
  auto& own = plan_of(part, around);
  own.runs += first == 0 ? 1 : 0;
  const auto found = own.graphs.find(first);
  // NCCL may connect to its peers the first time, and a capture could not be aborted meanwhile.
  if (found == own.graphs.end() || (around.exchange && own.runs == 1))
    return 0;
  auto& next = found->second;
  if (!(next.executable && update(next, head, around)) && !build(next, head, around)) {
    own.graphs.erase(found);
    return 0;
  }
  REGROUP_CU(cuGraphLaunch, next.executable.get(), static_cast<CUstream>(around.stream));
  return next.steps.size();
}

void graph_cache::prepare(const std::shared_ptr<stored_part>& part) {
  const auto calls_out = [](const stored_part::step& each) { return needs_capture(each.work, {}); };
  for (auto& [first, each] : plan_of(part, {}).graphs) {
    if (std::ranges::none_of(each.steps, calls_out))
      build(each, {}, {});
  }
}

void graph_cache::sweep() {
  if (const auto unloaded = modules_.unloaded(); std::exchange(swept_after_, unloaded) != unloaded)
    std::erase_if(plans_, [](const auto& each) { return each.first.expired(); });
}

graph_cache::plan& graph_cache::plan_of(const std::shared_ptr<stored_part>& part,
                                        const surroundings& around) {
  if (const auto known = plans_.find(part); known != plans_.end())
    return known->second;
  auto& made = plans_[part];
  const auto steps = part->steps();
  for (std::size_t first = 0, most = first_graph_steps; first < steps.size();) {
    auto end = first;
    while (end < std::min(steps.size(), first + most) && fits_graph(steps[end].work, around))
      ++end;
    if (end != first)
      made.graphs.emplace(first, graph{steps.subspan(first, end - first)});
    most *= end == first + most ? 2 : 1;
    first = std::max(end, first + 1);
  }
  return made;
}

bool graph_cache::fits_graph(const bound_item& work, const surroundings& around) try {
  // During a capture, another thread's wait for the whole context would fail.
  if (modules_.shares_context() && needs_capture(work, around))
    return false;
  const auto& code = work.code;
  if (code.code == opcode::task)
    return modules_.get(code.module).routines()[code.routine].capturable;
  // Each run fetches to other memory, and a host buffer may not be pinned.
  return code.code != opcode::fetch && code.code != opcode::transfer;
} catch (const instruction_error&) {
  return false;
}

interpreter graph_cache::make_reader(const surroundings& around) {
  return {modules_,
          recorder_.bench,
          {recorder_.stream.get(), &recorder_.stream, around.communicator,
           around.await_communicator, around.exchange}};
}

/// Gives `take` the step's kernel, if it has one. Returns false if that fails.
template <class F>
bool graph_cache::record(interpreter& reader, bound_item& work, F take) {
  bool taken = true;
  recorder_.stream.divert([&taken, &take](const kernel_call& call) {
    taken = take(call);
    return CUDA_SUCCESS;
  });
  reader.execute(work);
  recorder_.stream.divert({});
  return taken && !reader.failed();
}

/// Returns null if the step fails, returns bytes, or does what a capture forbids.
graph_ptr graph_cache::capture(bound_item& work, const work_item& head,
                               const surroundings& around) {
  auto* queue = recorder_.stream.get();
  auto reader = make_reader(around);
  work.item.ticket = head.ticket;
  REGROUP_CU(cuStreamBeginCapture, queue, CU_STREAM_CAPTURE_MODE_RELAXED);
  reader.execute(work);
  const bool launched =
      around.communicator == nullptr || around.await_communicator(ncclSuccess).empty();
  CUgraph captured = nullptr;
  driver().cuStreamEndCapture(queue, &captured);
  graph_ptr owner{captured};
  return launched && !reader.failed() && !reader.has_returned() ? std::move(owner) : nullptr;
}

bool graph_cache::build(graph& made, const work_item& head, const surroundings& around) {
  made = {made.steps};
  CUgraph source = nullptr;
  if (driver().cuGraphCreate(&source, 0) != CUDA_SUCCESS)
    return false;
  made.source.reset(source);
  auto reader = make_reader(around);
  CUgraphNode last = nullptr;
  for (auto& each : made.steps) {
    auto& added = made.nodes.emplace_back(node{nullptr, each.revision}).handle;
    const std::size_t earlier = last != nullptr ? 1 : 0;
    const auto add_kernel = [&](const kernel_call& call) {
      return driver().cuGraphAddKernelNode(&added, source, &last, earlier, &call) == CUDA_SUCCESS;
    };
    const auto add_child = [&](const graph_ptr& child) {
      return child && driver().cuGraphAddChildGraphNode(&added, source, &last, earlier,
                                                        child.get()) == CUDA_SUCCESS;
    };
    if (!(needs_capture(each.work, around) ? add_child(capture(each.work, head, around))
                                           : record(reader, each.work, add_kernel)))
      return false;
    last = added != nullptr ? added : last;
  }
  CUgraphExec executable = nullptr;
  driver().cuGraphInstantiate(&executable, source, 0);
  made.executable.reset(executable);
  return executable != nullptr;
}

/// Returns false if a step has changed by more than its node can.
bool graph_cache::update(graph& known, const work_item& head, const surroundings& around) {
  auto* executable = known.executable.get();
  auto reader = make_reader(around);
  for (auto own = known.nodes.begin(); auto& each : known.steps) {
    auto* handle = own->handle;
    if (std::exchange(own++->revision, each.revision) == each.revision)
      continue;
    bool launches = false;
    const auto set_kernel = [&](const kernel_call& call) {
      launches = true;
      return handle != nullptr &&
             driver().cuGraphExecKernelNodeSetParams(executable, handle, &call) == CUDA_SUCCESS;
    };
    const auto set_child = [&](const graph_ptr& child) {
      return child && driver().cuGraphExecChildGraphNodeSetParams(executable, handle,
                                                                  child.get()) == CUDA_SUCCESS;
    };
    if (!(needs_capture(each.work, around)
              ? set_child(capture(each.work, head, around))
              : record(reader, each.work, set_kernel) && launches == (handle != nullptr)))
      return false;
  }
  return true;
}

} // namespace regroup::runtime
