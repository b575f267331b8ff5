#pragma once

#include "runtime/ledger/program_writer.hpp"
#include "runtime/service/bindings.hpp"
#include "runtime/service/loaded_code.hpp"

namespace regroup::service {

/// Owns what the service needs to run a sequence that the workers have. A run looks only at what is
/// variable, and at each distinct such thing once, however many steps there are. It points into the
/// sequence, and `sequence_recorder` makes it.
class stored_program {
public:
  /// Adds a step to a writer, as if it had never been seen.
  using step_reader = std::function<std::optional<failure>(const sequence::step&)>;

  /// Returns false if the run is at all unlike the one that was recorded, or is wrong. The writer
  /// must then restart, and take the steps one by one.
  bool write(runtime::program_writer& to, const run_sequence& run, const step_reader& read);

  /// Tells the writer of the teams, before `write`. Returns whether they have the ranks that they
  /// had.
  bool enlist_teams(runtime::program_writer& to) const;

  void set_module(std::shared_ptr<const detail::loaded_code> module) {
    module_ = std::move(module);
  }

private:
  friend class sequence_recorder;

  // Each `at` is a place in `arguments_`, and each `region` an index in `regions_`.

  struct variable_buffer {
    const any_buffer* symbol;
    std::uint32_t region;
    runtime::memory_kind kind;
    /// Steps list ranges up to here.
    std::uint64_t least_bytes = 1;
    /// Unless this is `none`, an earlier region is sliced alike from a buffer of the same size, as
    /// the rows of a cache's layers are. This one lies `shift` further on in its own allocation.
    std::uint32_t like = runtime::none;
    std::uint64_t shift = 0;
  };

  struct variable_value {
    std::size_t index;
    value model;
    std::uint32_t at;
  };

  struct variable_grid {
    const launch* step;
    std::uint32_t at;
  };

  /// A collective has three regions for each member, as in `step_trace`. Its argument bytes are its
  /// count, its fingerprint and each member's factor.
  struct variable_operation {
    std::uint32_t region;
    std::uint32_t at;
  };

  struct touch {
    std::uint32_t member;
    bool writes;
    /// Unless this is `none`, the touch is all of that region, or else `bytes.range` within it.
    std::uint32_t region;
    bool whole;
    runtime::region bytes;
  };

  struct operand_source {
    std::uint32_t region;
    dtype type;
  };

  /// Says where one share of a phase finds its operands, and its arguments in `arguments_`.
  struct share_source {
    std::vector<operand_source> operands{};
    std::vector<runtime::byte_range> arguments{};
  };

  bool bind_buffers(const runtime::allocation_table& memory, bindings& given);
  bool bind_values(const run_sequence& run, bindings& given);
  void take_operations(const runtime::job& draft, const runtime::allocation_table& memory);
  void fill_shares(const runtime::allocation_table& memory);
  void find_uses();
  void put(std::uint32_t at, runtime::byte_view bytes);

  std::shared_ptr<const detail::loaded_code> module_;
  std::size_t buffer_count_ = 0;
  std::size_t value_count_ = 0;
  /// The request's team is first, with no name.
  std::vector<std::pair<std::string, std::vector<rank_id>>> teams_;
  std::vector<rank_id> ranks_;
  bool user_code_ = false;
  std::vector<runtime::stored_phase> phases_;

  std::vector<variable_buffer> buffers_;
  std::vector<variable_value> values_;
  std::vector<variable_grid> grids_;
  /// These steps are checked anew in each run. The collectives among them are `operations_`.
  std::vector<const sequence::step*> reread_;
  std::vector<variable_operation> operations_;
  /// There is one for each share of `phases_`, in their order.
  std::vector<share_source> sources_;

  /// These are in the order of the steps, and none comes twice.
  std::vector<touch> touches_;
  /// What nothing variable touched when it was recorded has its uses ready, by allocation.
  std::vector<touch> unsettled_touches_;
  std::vector<runtime::use> settled_uses_;

  // These belong to the run in hand.
  std::vector<runtime::region> regions_;
  std::vector<std::byte> arguments_;
  std::vector<runtime::use> touched_;
  std::vector<runtime::use> uses_;
};

} // namespace regroup::service
