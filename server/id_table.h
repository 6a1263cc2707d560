#pragma once

#include <functional>
#include <map>
#include <vector>

#include "job/saved_pieces.h"
#include "ops/row_sparse.h"
#include "server/id_map.h"
#include "server/row_draws.h"

namespace congru {

// One shard's part of a table for any id. Rows are made and dropped only when a step is applied, by rules
// that depend on steps and ids alone. So the table is the same on any number of servers.
class IdTable {
 public:
  // `parts` are those of the pieces that the shard holds. The device must be the CPU.
  IdTable(Device& device, const Layout& layout, ParameterId table, std::vector<Index> parts, int moments,
          Index seed);

  Index size() const { return rows_.size(); }
  Index evictions() const { return evictions_; }
  std::vector<Index> ids() const;
  // An id without a row reads as its starting values if its first gradient would be applied to those, and
  // unless `known_only`. Otherwise it reads as zeros.
  void gather(Ids ids, bool known_only, Matrix out, int slot = kWeightSlot);
  // Ids without a row are passed over.
  void scatter(Ids ids, ConstMatrix values, int slot);
  void redraw(const Distribution& distribution, bool new_rows_only);
  // `sum` is merged, and has counts if `min_count` needs them. `step` rises from call to call.
  void apply(const RowSparse& sum, const UpdateRule& rule, Index step);

  // After the `last` call, the table has just the rows of these calls, as if `step` had trained them. Those
  // that it had before keep their optimizer state.
  void replace_rows(Ids ids, ConstMatrix values, Index step, bool last);

  // See docs/run-folder.md for the format.
  std::vector<NamedShape> saved_tensors() const;
  // Hands on the values of those tensors, in parts.
  void save(const std::function<void(std::span<const float>)>& write) const;
  // From the files of any number of servers. It calls `progressed` now and then.
  void load(const SavedPieces& saved, bool with_state, const std::function<void()>& progressed);

 private:
  Index part_of(Index id) const { return layout_.piece_of_row(table_, id) - layout_.pieces_of(table_).first; }
  void draw(Index id, float* row) const { draws_.draw(id, std::span(row, spec_.cols())); }
  Matrix slot_of_records(int slot) const;
  IdMap::Place make_row(Index id, std::uint32_t now);
  void count(Index id, Index slices, std::uint32_t now);
  void train(const RowSparse& sum, Range part, const UpdateRule& rule, std::uint32_t now);
  void drop_oldest(IdMap& map, std::uint32_t now) const;
  // It takes the first `floats` of each record, which must be all if `whole`.
  void load_map(const SavedPieces& saved, std::string_view kind, IdMap& map, Index floats, bool whole,
                const std::function<void()>& progressed) const;

  Device& device_;
  const Layout& layout_;
  ParameterId table_;
  const ParameterSpec& spec_;
  AnyId limits_;
  std::vector<Index> parts_;
  int moments_;
  RowDraws draws_;
  IdMap rows_;    // The weights, and then each moment. Its lists are the table's parts.
  IdMap counts_;  // Of the ids that have no row yet.
  Index evictions_ = 0;
  std::vector<IdMap::Place> places_;
  std::vector<IdMap::Place> count_place_;
  std::vector<Index> trained_entries_;
  std::vector<Index> trained_places_;
  Dense trained_gradient_;
  std::map<Index, Index> replaced_;  // By part, while `replace_rows` goes on.
};

}  // namespace congru
