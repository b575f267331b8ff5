#pragma once

#include "runtime/link/stored_step.hpp"
#include "runtime/service/collective_reader.hpp"
#include "runtime/service/stored_program.hpp"

#include <map>
#include <set>

namespace regroup::service {

/// Watches a sequence being written step by step, and makes of that a `stored_program` and the file
/// that the workers need. Each `note` comes right after the writer has accepted what it is about.
class sequence_recorder {
public:
  sequence_recorder(runtime::program_writer& writer, const run_sequence& run);
  sequence_recorder(const sequence_recorder&) = delete;
  sequence_recorder& operator=(const sequence_recorder&) = delete;
  ~sequence_recorder() { writer_.trace_into(nullptr); }

  void begin_step(const sequence::step& step, const std::string& team);
  void note_routine(std::span<const argument> arguments,
                    std::span<const any_buffer* const> buffers);
  /// `buffers` are the operands after any scalar.
  void note_built_in(const scalar* by, std::initializer_list<const any_buffer*> buffers);
  void note_collective(const collective_operands& given);

  /// Returns whether this run shows all of the sequence, as it does unless a variable buffer is
  /// empty.
  bool is_whole() const { return whole_; }

  /// Returns null if a run would not fit an instruction.
  std::unique_ptr<stored_program> finish(std::string& file);

private:
  using patches = std::vector<runtime::patch>;

  /// Owns what one member's steps in one phase need of a run. A share is sent no more than that, or
  /// a run of many phases would grow with the square of its steps.
  struct share_needs {
    stored_program::share_source source{};
    std::uint32_t argument_bytes = 0;
    std::map<std::uint32_t, std::uint32_t> known_regions{};
    std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> known_bytes{};
  };

  /// Returns whether every collective is a trip of its own, and so no part of what is stored.
  bool has_trips() const { return !writer_.one_stream() && draft_.ranks.size() > 1; }
  std::uint32_t add_bytes(std::size_t count);
  std::uint32_t add_regions(std::size_t count, dtype type);
  runtime::patch patch_value(runtime::patch::target to, std::uint32_t at, std::size_t index);
  std::uint32_t variable_for(const any_buffer& symbol);
  void note_likeness(stored_program::variable_buffer& added);
  patches& note_instruction(std::span<const any_buffer* const> operands);
  void add_touch(const stored_program::touch& next);
  void settle_touches();
  patches pointed_into_share(patches all);
  void store_instruction(runtime::stored_step head, std::size_t step, std::string& file);
  void store_collective(runtime::stored_step head, std::uint32_t operation, std::uint32_t member,
                        std::string& file);
  void store_phase(const runtime::program::phase_plan& plan, std::size_t first, std::string& file);

  runtime::program_writer& writer_;
  const runtime::job& draft_;
  const run_sequence& run_;
  std::unique_ptr<stored_program> made_ = std::make_unique<stored_program>();
  runtime::step_trace trace_;
  const sequence::step* step_ = nullptr;
  std::string team_;
  std::size_t steps_seen_ = 0;
  bool whole_ = true;
  /// Each share so far fits an instruction.
  bool fits_ = true;

  /// These are by the writer's step, and by its operation. An operation that is fixed has `none`.
  /// Until a patch is stored, its `from` is a region or a place in the program's arguments.
  std::map<std::size_t, patches> patches_;
  std::vector<std::uint32_t> variable_operations_;
  std::vector<dtype> region_types_;
  /// This belongs to the share that is being stored.
  share_needs share_;

  // These find what has been seen before, by a text that says all about it.
  std::map<std::string, std::uint32_t> known_buffers_;
  std::map<std::string, std::uint32_t> known_slicings_;
  std::map<std::string, std::uint32_t> known_grids_;
  std::map<std::string, std::uint32_t> known_steps_;
  std::set<std::string> known_touches_;
  std::map<std::size_t, std::uint32_t> known_values_;
};

} // namespace regroup::service
