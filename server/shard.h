#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "comm/messages/messages.h"
#include "server/dense_pieces.h"
#include "server/tables.h"

namespace congru {

struct ShardOptions {
  Optimizer rule;  // For parameters without one of their own.
  Index seed = 0;
  std::function<void()> progressed = [] {};
  Allocator* for_messages = nullptr;  // For the dense weights, in place of the device.
  TableLimits limits;
};

// Some pieces on one device: their weights, their optimizer state, and the sum of one step's gradients.
class Shard {
 public:
  // `pieces` ascends. The weights start as zeros.
  Shard(Device& device, const Layout& layout, const std::vector<PieceId>& pieces, ShardOptions options);

  // The highest step that was applied or loaded.
  Index last_step() const { return last_step_; }
  void set_last_step(Index step, std::vector<Skipped> skipped = {});
  // The steps in which a table has had a gradient.
  Index steps_of(ParameterId table) const { return last_step_ - skipped_[table].steps; }

  // For those that fill or save it, which can take long.
  void note_progress() const { options_.progressed(); }

  Device& device() const { return device_; }
  const Layout& layout() const { return layout_; }
  const std::vector<PieceId>& pieces() const { return pieces_; }
  bool holds(PieceId piece) const;
  int slots(ParameterId parameter) const { return slots_[parameter]; }
  DensePieces& dense() { return dense_; }

  // Those that it has pieces of, ascending.
  const std::vector<ParameterId>& tables() const { return tables_.ids(); }
  bool holds_table(ParameterId table) const { return tables_.has(table); }
  Tables& all_tables() { return tables_; }
  // Whether it holds the table, and that has such ids. Its row store refuses those of other shards.
  bool may_hold(ParameterId table, Ids ids) const;
  RowStore& rows(ParameterId table) { return tables_.rows(table); }
  // Emptied by an update.
  RowSparse& row_sum(ParameterId table) { return tables_.sum(table); }
  // Of the tables for any id.
  std::vector<TableSize> table_sizes() const;
  // In these two, a slot that is narrower than the table takes the first columns, and one that it lacks none.
  void gather(ParameterId table, Ids ids, Matrix out, bool known_only = false, int slot = kWeightSlot);
  void scatter(ParameterId table, Ids ids, ConstMatrix values, int slot);
  // It is called with the ids of a table that `scatter` or an update has changed. They ascend after an
  // update.
  using RowsChanged = std::function<void(ParameterId, Ids)>;
  void watch_rows(RowsChanged rows_changed) { rows_changed_ = std::move(rows_changed); }

  // The shard must be between two updates, and outlive the result. It is a delta if the lineage allows that,
  // it is at most half of a whole one, and its chain at most twice that. No other may be under way.
  std::shared_ptr<Snapshot> snapshot(Path path, Index most_bytes, const Lineage& lineage = {});
  // See kShareKey.
  std::string share() const;
  // It holds just what that file's chain has, so its next save may be a delta from there. Null for none.
  void set_parent(std::shared_ptr<const SavedShard> parent);
  // Lets a snapshot and the lent pieces keep the dense values that they need.
  void prepare_for_dense_edits();

  // For a dense piece whose sum is whole, while it is still in the cache. Call this for every dense piece of
  // a step, or for none of them.
  void square(PieceId piece);
  // Closes the sums, and returns the sum of their squares. It waits for the device.
  ExactSum finish_sums();
  // The same, but the device also decides the scale and applies the sums, and nothing waits for that.
  ExactSum finish_and_apply(const Apply& order, Clipping clipping);
  // It updates the tables, and leaves the dense pieces to DensePieces::update_blocks. Until that is done,
  // nothing but lending an updated piece, and gathering, may come between.
  void begin_update(const Apply& order, const float* scale = nullptr);
  void finish_update() { dense_.update_blocks(dense_.update_left()); }

 private:
  std::vector<TableShare> shares_of_tables() const;
  SaveBytes save_bytes() const;
  void choose_rules(const Apply& order);
  void square_sums();
  // Once the squares are on the host.
  ExactSum total_of_squares();

  Device& device_;
  const Layout& layout_;
  ShardOptions options_;
  std::vector<PieceId> pieces_;
  std::vector<bool> is_held_;  // By piece.
  std::vector<int> slots_;     // By parameter, as are the next two.
  std::vector<UpdateRule> rules_;
  std::vector<Skipped> skipped_;
  DensePieces dense_;
  Tables tables_{shares_of_tables(), options_.limits};
  Index last_step_ = 0;
  std::weak_ptr<Snapshot> snapshot_;
  std::shared_ptr<const SavedShard> parent_;
  Index dense_bytes_ = 0;   // Of a save, as is the next.
  Index header_bytes_ = 0;  // At most, for the tables.
  RowsChanged rows_changed_;

  Dense decided_scale_{device_};
  Dense squares_{device_};  // Of the dense sum's blocks, and then of the tables' summed rows.
  bool dense_squared_ = false;
  std::vector<float> host_squares_;
};

}  // namespace congru
