#pragma once

#include "server/sorted_records.h"

namespace congru {

// The rows of a table whose ids count from 0, in the order of their ids.
class ArrayRows final : public RowStore {
 public:
  explicit ArrayRows(TableShare share);

  Index size() const override { return size_; }
  void each_id(const std::function<void(Ids)>& visit) const override;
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
  Index bytes_to_keep(Index rows) const override;

 private:
  struct Slot {
    std::size_t array = 0;
    Range cols;
  };

  bool is_whole() const { return std::ssize(share_.parts) == cut_.pieces(); }
  Matrix values(int slot);
  Index row_of(TableCut::Place place) const {
    return place.place * std::ssize(share_.parts) + rank_of_part_[place.part];
  }
  // It is valid until the next call.
  Ids rows_of(Ids ids);
  Index id_of(Index row) const {
    return is_whole() ? row
                      : cut_.id_at(share_.parts[row % share_.parts.size()], row / std::ssize(share_.parts));
  }
  // Before they change.
  void note(Ids ids, Ids rows);
  void add_piece(Snapshot& snapshot, Index part, int slot, const FrozenRecords::Field& field) const;

  TableShare share_;
  const ParameterSpec& spec_;
  const TableCut& cut_;
  std::vector<Index> rank_of_part_;  // Or -1.
  Index size_ = 0;
  std::vector<Dense> arrays_;
  std::vector<Slot> slots_;
  std::vector<std::weak_ptr<FrozenRows>> frozen_;  // By array.
  std::vector<Index> rows_;
  std::shared_ptr<RowChanges> changes_;
  std::vector<Index> first_changes_;
};

}  // namespace congru
