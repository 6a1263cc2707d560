#pragma once

#include "server/row_store.h"

namespace congru {

// The rows of a table whose ids count from 0, in the order of their ids.
class ArrayRows final : public RowStore {
 public:
  explicit ArrayRows(TableShare share);

  Index size() const override;
  void each_id(const std::function<void(Ids)>& visit) const override;
  void gather(Ids ids, int slot, bool known_only, Matrix out) override;
  Ids apply(const RowSparse& sum, const UpdateRule& rule, const float* scale, Index step) override;
  void scatter(Ids ids, int slot, ConstMatrix values) override;
  void replace(Ids ids, ConstMatrix values, Index /*step*/, bool /*last*/) override {
    scatter(ids, kWeightSlot, values);
  }
  void load(const SavedPieces& saved, int slots, const std::function<void()>& progressed) override;
  void add_to(Snapshot& snapshot) override;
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
  std::vector<Index> rows_in_piece(Index part, Range places) const;

  TableShare share_;
  const ParameterSpec& spec_;
  const TableCut& cut_;
  std::vector<Index> rank_of_part_;  // Or -1.
  std::vector<Dense> arrays_;
  std::vector<Slot> slots_;
  std::vector<std::weak_ptr<FrozenRows>> frozen_;  // By array.
  std::vector<Index> rows_;
};

}  // namespace congru
