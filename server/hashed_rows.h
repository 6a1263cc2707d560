#pragma once

#include <map>

#include "server/row_draws.h"
#include "server/sorted_records.h"

namespace congru {

// The rows of a table for any id, on the CPU. They are made and dropped only when a step is applied, by rules
// that depend on steps and ids alone. So the table is the same on any number of servers.
class HashedRows final : public RowStore {
 public:
  explicit HashedRows(TableShare share);

  Index size() const override { return rows_.map.size(); }
  Index evictions() const override { return evictions_; }
  void each_id(const std::function<void(Ids)>& visit) const override;
  Index bytes_with(Index more_ids) const override;
  Index places_with(Index more_ids) const override { return rows_.map.places_with(more_ids); }
  Index count_new(Ids ids) override;
  std::vector<Index> pages_needed(Ids ids) override;
  // An id without a row reads as its starting values if its first gradient would be applied to those.
  void gather(Ids ids, int slot, bool known_only, Matrix out) override;
  // `sum` has counts if `min_count` needs them.
  Ids apply(const RowSparse& sum, const UpdateRule& rule, const float* scale, Index step) override;
  void scatter(Ids ids, int slot, ConstMatrix values) override;
  void replace(Ids ids, ConstMatrix values, Index step, bool last) override;
  void set_distribution(const Distribution& distribution) override { draws_.set_distribution(distribution); }
  void load(const SavedPieces& saved, int slots, const std::function<void()>& progressed) override;
  void note_changes(bool from_now_on) override;
  SaveBytes save_bytes() const override;
  void add_to(Snapshot& snapshot, bool as_delta) override;
  Index bytes_to_keep(Index rows, Index step) const override;

 private:
  // A save reads a piece at a time, in the order of the ids. On disk, that is quick only if few pages have
  // it.
  static constexpr Index kRunOnDisk = 64;

  // Its lists are the table's parts.
  struct Records {
    IdMap map;
    const TableCut& cut;
    StoredRows values;  // In the map, unless they are on disk.
    std::weak_ptr<FrozenRows> frozen;
    std::shared_ptr<RowChanges> changes;
    mutable std::pair<Index, Index> idle{-1, 0};  // A step, and the records that it finds idle.

    bool is_watched() const { return changes || !frozen.expired(); }
    // Before they change. Some may be kNowhere.
    void keep(Ids places) const;
    IdMap::Place add(Index id, Index list, std::uint32_t now);
    // After `keep`.
    void remove(Index place, Index list);
    // Before the values of places that were added are used.
    void clear(Ids places);
    Index bytes_with(Index more_ids) const;
  };

  bool drops_rows() const { return limits_.max_rows > 0 || limits_.max_idle_steps > 0; }
  bool is_idle(const IdMap& map, IdMap::Place place, std::uint32_t now) const {
    return limits_.max_idle_steps > 0 &&
           static_cast<std::int32_t>(now - map.last_use(place)) > limits_.max_idle_steps;
  }
  Index own_part_of(Index id) const;
  IdMap::Place make_row(Index id, std::uint32_t now);
  void count(Index id, Index slices, std::uint32_t now);
  void train(const RowSparse& sum, Range part, const UpdateRule& rule, Index step);
  void draw_new_rows();
  // It notes their ids.
  void drop_oldest(Records& records, std::uint32_t now);
  void add_records(Snapshot& snapshot, Records& records, const IdFields& names, bool as_delta);
  void load_records(Records& records, const std::function<void(const RowsVisitor&)>& read,
                    const std::function<void()>& progressed) const;

  TableShare share_;
  const ParameterSpec& spec_;
  const TableCut& cut_;
  AnyId limits_;
  std::vector<bool> is_held_;  // By part.
  RowDraws draws_;
  Records rows_;     // The weights, and then each moment.
  Records waiting_;  // The counts of the ids that have no row yet.
  Index evictions_ = 0;
  std::vector<IdMap::Place> places_;
  std::vector<IdMap::Place> count_place_;
  std::vector<Index> trained_entries_;
  std::vector<Index> trained_places_;
  std::vector<Index> trained_ids_;
  std::vector<Index> new_ids_;
  std::vector<Index> new_rows_;
  std::vector<Index> changed_;
  Dense room_;
  std::map<Index, Index> replaced_;  // By part, while `replace` goes on.
};

}  // namespace congru
