#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "comm/messages/messages.h"
#include "job/layout.h"
#include "job/saved_pieces.h"
#include "ops/row_sparse.h"
#include "server/id_table.h"

namespace congru {

// Some pieces on one device: their weights, their optimizer state, and the sum of one step's gradients.
//
// Dense pieces lie one after the other in whole blocks, padded with zeros that no optimizer moves. They form
// one matrix, so the norm and the update are one call each, however many pieces there are. Frozen pieces come
// last, and the sum and the optimizer state end before them.
class Shard {
 public:
  static constexpr Index kBlockFloats = Layout::kBlockFloats;

  // `pieces` ascends. The weights start as zeros. `moments` is for parameters without a rule of their own,
  // and `seed` for the rows of tables for any id.
  Shard(
      Device& device, const Layout& layout, std::vector<PieceId> pieces, int moments,
      std::function<void()> progressed = [] {}, Index seed = 0);

  // The highest step that was applied or loaded.
  Index last_step() const { return last_step_; }
  void set_last_step(Index step, std::vector<Skipped> skipped = {});
  // The steps in which a table has had a gradient.
  Index steps_of(ParameterId table) const { return last_step_ - skipped_[table].steps; }

  // For those that fill or save it, which can take long.
  void note_progress() const { progressed_(); }

  Device& device() const { return device_; }
  const Layout& layout() const { return layout_; }
  const std::vector<PieceId>& pieces() const { return pieces_; }
  bool holds(PieceId piece) const;
  bool holds_table(ParameterId table) const;
  // One of them that is not here, if there is any.
  std::optional<Index> missing_row(ParameterId table, Ids rows) const;

  // Null unless it is a table for any id, with pieces here.
  IdTable* id_table(ParameterId table) const {
    return holds_table(table) ? tables_[table]->by_id.get() : nullptr;
  }

  std::vector<TableSize> table_sizes() const;

  // None in a table for any id.
  int slots(PieceId piece) const;
  // Contiguous, in the piece's shape.
  Matrix values(PieceId piece, int slot);
  // A dense piece's weights. While the payload lives, later updates leave its memory alone.
  Payload lend(PieceId piece);
  // In these two, a slot that is narrower than the table takes the first columns, and one that it lacks none.
  void gather(ParameterId table, Ids ids, Matrix out, bool known_only = false, int slot = kWeightSlot);
  void scatter(ParameterId table, Ids ids, ConstMatrix values, int slot);
  // Lets a save and the lent pieces keep the dense values that they need.
  void prepare_for_dense_edits();

  // The rows of the dense matrix that hold a dense piece.
  Range blocks(PieceId piece) const;
  // [blocks, kBlockFloats]. The first slice of a step overwrites it.
  Matrix dense_sum();
  // Emptied by `apply`.
  RowSparse& row_sum(ParameterId table) { return tables_[table]->sum; }

  // A dense piece that nothing was pushed for counts neither in the norm nor in the update.
  void set_left_out(PieceId piece, bool left_out);
  // For a dense piece whose sum is whole, while it is still in the cache. Call this for every dense piece of
  // a step, or for none of them.
  void square(PieceId piece);
  // Closes the sums, and returns the sum of their squares. It waits for the device.
  ExactSum finish_sums();
  // The same, but the device also decides the rule's scale and applies the sums, and nothing waits for that.
  ExactSum finish_and_apply(const UpdateRule& rule, Clipping clipping);
  // Before an update of a store. `optimizer` is for the parameters without a rule of their own.
  void prepare_own_rules(const Apply& apply, const Optimizer& optimizer);
  void apply(const UpdateRule& rule);
  // The same in parts: the tables at once, and then the dense matrix from its start. Until `update_left` is
  // 0, nothing but lending an updated piece, and gathering, may come between.
  void begin_update(const UpdateRule& rule, const float* scale = nullptr);
  void update_blocks(Index count);
  // `begin_update` calls this before it changes anything, and holds the lock while it updates the tables.
  using BeforeUpdate = std::function<std::unique_lock<std::mutex>()>;
  void set_before_update(BeforeUpdate before_update) { before_update_ = std::move(before_update); }
  Index update_left() const { return unupdated_.count; }
  bool is_updated(PieceId piece) const {
    return update_left() == 0 || blocks(piece).end() <= unupdated_.first;
  }

 private:
  using Slots = std::vector<Dense>;
  struct Table {
    Slots slots;  // The rows of the held pieces, piece after piece.
    RowSparse sum;
    std::unique_ptr<IdTable> by_id;  // In place of the slots.
    Range squares;                   // Its part of `row_squares_`.
  };

  int moments_of(const ParameterSpec& spec) const;
  void make_table(ParameterId id, Index rows, Index seed);
  const UpdateRule& rule_of(ParameterId id) const { return own_rules_.empty() ? rule_ : own_rules_[id]; }
  void update_dense(Range part);
  Ids local_rows(ParameterId table, Ids ids);
  void square_sums();
  // Once the squares are on the host.
  ExactSum total_of_squares() const;
  Update update_of(const UpdateRule& rule, ConstMatrix gradient, Ids rows, Slots& slots, Range part) const;

  Device& device_;
  const Layout& layout_;
  std::vector<PieceId> pieces_;
  std::function<void()> progressed_;
  int moments_;
  std::vector<Index> rank_of_piece_;  // In `pieces_`, or -1.
  std::vector<Index> first_row_;      // By piece: in its table's slots, or in the dense ones.
  Index trained_blocks_ = 0;
  Slots dense_;
  Dense dense_sum_;
  std::vector<std::unique_ptr<Table>> tables_;  // By parameter; null where no rows are held.

  BeforeUpdate before_update_;
  std::set<PieceId> left_out_;
  UpdateRule rule_;
  std::vector<UpdateRule> own_rules_;  // By parameter. Empty while all go by `rule_`.
  std::vector<Skipped> skipped_;       // By parameter.
  Index last_step_ = 0;
  // Each dense piece's parameter, by its last block plus one.
  std::map<Index, ParameterId> parameter_before_;
  const float* scale_ = nullptr;  // See Update::scale.
  Dense decided_scale_{device_};
  Range unupdated_;  // Of the dense blocks.

  std::vector<Index> local_rows_;
  Dense row_squares_;  // Of the dense sum's blocks, and then of the tables' summed rows.
  bool dense_squared_ = false;
  std::vector<float> host_squares_;
};

}  // namespace congru
