#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "comm/payload.h"
#include "job/layout.h"
#include "job/saved_pieces.h"
#include "ops/row_sparse.h"

namespace congru {

// Some pieces on one device: their weights, their optimizer state, and the sum of one step's gradients.
//
// Dense pieces lie one after the other in whole blocks, padded with zeros that no optimizer moves. They form
// one matrix, so the norm and the update are one call each, however many pieces there are. Frozen pieces come
// last, and the sum and the optimizer state end before them.
class Shard {
 public:
  static constexpr Index kBlockFloats = 1024;

  // `pieces` ascends. The weights start as zeros.
  Shard(
      Device& device, const Layout& layout, std::vector<PieceId> pieces, int moments,
      std::function<void()> progressed = [] {});

  // For those that fill or save it, which can take long.
  void note_progress() const { progressed_(); }

  Device& device() const { return device_; }
  const Layout& layout() const { return layout_; }
  const std::vector<PieceId>& pieces() const { return pieces_; }
  bool holds(PieceId piece) const;
  bool holds_table(ParameterId table) const;
  // One of them that is not here, if there is any.
  std::optional<Index> missing_row(ParameterId table, Ids rows) const;

  int slots(PieceId piece) const;
  // Contiguous, in the piece's shape.
  Matrix values(PieceId piece, int slot);
  // A dense piece's weights. While the payload lives, later updates leave its memory alone.
  Payload lend(PieceId piece);
  void gather(ParameterId table, Ids ids, Matrix out);
  // For rows that will be gathered or updated. See Device::upload_ahead.
  void upload_rows_ahead(ParameterId table, Ids ids);

  // The rows of the dense matrix that hold a dense piece.
  Range blocks(PieceId piece) const;
  // [blocks, kBlockFloats]. The first slice of a step overwrites it.
  Matrix dense_sum();
  // Emptied by `apply`.
  RowSparse& row_sum(ParameterId table) { return tables_[table]->sum; }
  void clear_row_sums();

  // A dense piece that nothing was pushed for counts neither in the norm nor in the update.
  void set_left_out(PieceId piece, bool left_out);
  // For a dense piece whose sum is whole, while it is still in the cache. Call this for every dense piece of
  // a step, or for none of them.
  void square(PieceId piece);
  // Closes the sums, and returns each piece's sum of squares. It waits for the device.
  const std::vector<double>& finish_sums();
  // The same, but the device also decides the rule's scale and applies the sums, and nothing waits for that.
  const std::vector<double>& finish_and_apply(const UpdateRule& rule, Clipping clipping);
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
  };

  Slots make_slots(Index rows, Index cols, int count) const;
  Ids local_rows(ParameterId table, Ids ids);
  void square_sums();
  // Once the squares are on the host.
  const std::vector<double>& squares_by_piece();
  Update update_of(ConstMatrix gradient, Ids rows, Slots& slots, Range part) const;

  Device& device_;
  const Layout& layout_;
  std::vector<PieceId> pieces_;
  std::function<void()> progressed_;
  std::vector<Index> rank_of_piece_;  // In `pieces_`, or -1.
  std::vector<Index> first_row_;      // By piece: in its table's slots, or in the dense ones.
  Index trained_blocks_ = 0;
  Slots dense_;
  Dense dense_sum_;
  std::vector<std::unique_ptr<Table>> tables_;  // By parameter; null where no rows are held.

  BeforeUpdate before_update_;
  std::set<PieceId> left_out_;
  UpdateRule rule_;
  const float* scale_ = nullptr;  // See Update::scale.
  Dense decided_scale_{device_};
  Range unupdated_;  // Of the dense blocks.

  std::vector<Index> local_rows_;
  Dense row_squares_;               // Of the dense sum's blocks, and then of the tables' summed rows.
  std::vector<Index> rank_of_row_;  // In `pieces_`, for each of those summed rows.
  bool dense_squared_ = false;
  std::vector<float> host_squares_;
  std::vector<double> squares_;
};

}  // namespace congru
