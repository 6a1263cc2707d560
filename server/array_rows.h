#pragma once

#include "server/sorted_records.h"

namespace congru {

// The rows of a table whose ids count from 0. In memory they lie in the order of their ids. On disk they lie
// piece by piece, as saves take them.
class ArrayRows final : public RowStore {
 public:
  explicit ArrayRows(TableShare share);

  Index size() const override { return size_; }
  void each_id(const std::function<void(Ids)>& visit) const override;
  Index bytes_with(Index more_ids) const override;
  std::vector<Index> pages_needed(Ids ids) override { return share_.cache->pages_needed(rows_of(ids), 0); }
  void gather(Ids ids, int slot, bool known_only, Matrix out) override;
  Ids apply(const RowSparse& sum, const UpdateRule& rule, const float* scale, Index step) override;
  void scatter(Ids ids, int slot, ConstMatrix values) override;
  void replace(Ids ids, ConstMatrix values, Index /*step*/, bool /*last*/) override {
    scatter(ids, kWeightSlot, values);
  }
  void load(const SavedPieces& saved, int slots, const std::function<void()>& progressed) override;
  void note_changes(bool from_now_on) override;
  SaveBytes save_bytes() const override;
  void add_to(Snapshot& snapshot, bool as_delta) override;
  Index bytes_to_keep(Index rows, Index step) const override;

 private:
  bool is_on_disk() const { return share_.cache != nullptr; }
  bool ids_are_rows() const { return std::ssize(share_.parts) == cut_.pieces() && !is_on_disk(); }
  Index places() const { return ids_are_rows() ? spec_.rows() : cut_.rows_in(0) * std::ssize(share_.parts); }
  Matrix in_memory(int slot);
  Index row_of(TableCut::Place place) const {
    return place.place * place_step_ + rank_of_part_[place.part] * rank_step_;
  }
  // It is valid until the next call.
  Ids rows_of(Ids ids);
  Index id_of(Index row) const;
  // Before they change.
  void note(Ids ids, Ids rows);
  void add_piece(Snapshot& snapshot, Index part, int slot) const;

  TableShare share_;
  const ParameterSpec& spec_;
  const TableCut& cut_;
  std::vector<Index> rank_of_part_;  // Or -1.
  Index place_step_;
  Index rank_step_;
  Index size_ = 0;
  std::vector<Dense> arrays_;  // One for all slots, or one for each.
  StoredRows values_;
  std::weak_ptr<FrozenRows> frozen_;
  std::vector<Index> rows_;
  std::shared_ptr<RowChanges> changes_;
};

}  // namespace congru
