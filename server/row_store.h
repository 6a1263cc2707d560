#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "ops/row_sparse.h"
#include "saves/saved_pieces.h"
#include "server/snapshot.h"

namespace congru {

// Which rows of which table a store holds.
struct TableShare {
  Device& device;
  const Layout& layout;
  ParameterId table = 0;
  std::vector<Index> parts;  // Of its pieces, ascending.
  int slots = 1;

  const ParameterSpec& spec() const { return layout.parameter(table); }
  Index row_floats() const { return spec().cols() + (slots - 1) * spec().moment_cols(); }
  [[noreturn]] void refuse_other_rows() const {
    throw Error("a worker has sent this server rows of {} that belong to another",
                layout.parameter(table).name);
  }
};

// About what a save would write.
struct SaveBytes {
  Index whole = 0;
  std::optional<Index> delta;  // If the changes are known.
};

// One shard's rows of a table, with their optimizer state. Matrices are on the shard's device. It keeps no
// row of another share.
class RowStore {
 public:
  virtual ~RowStore() = default;

  virtual Index size() const = 0;
  virtual Index evictions() const { return 0; }
  // In parts, and in no order.
  virtual void each_id(const std::function<void(Ids)>& visit) const = 0;

  // `out` has the slot's width. With `known_only`, an id without a row reads as zeros.
  virtual void gather(Ids ids, int slot, bool known_only, Matrix out) = 0;
  // `sum` is merged, and `step` rises from call to call. See Update for `scale`. It returns the ids that may
  // now read otherwise, ascending, which are valid as long as the sum is.
  virtual Ids apply(const RowSparse& sum, const UpdateRule& rule, const float* scale, Index step) = 0;

  // These change rows outside an update, so no snapshot may be under way.

  // It makes no row.
  virtual void scatter(Ids ids, int slot, ConstMatrix values) = 0;
  // After the `last` call, the table has just the rows of these calls, as if `step` had trained them. Those
  // that it had before keep their optimizer state.
  virtual void replace(Ids ids, ConstMatrix values, Index step, bool last) = 0;
  // For the rows that are made from now on.
  virtual void set_distribution(const Distribution& /*distribution*/) {}
  // Into an empty store. The other slots stay zeros.
  virtual void load(const SavedPieces& saved, int slots, const std::function<void()>& progressed) = 0;

  // Begins anew to note which rows change, or ceases to.
  virtual void note_changes(bool from_now_on) = 0;
  virtual SaveBytes save_bytes() const = 0;
  // While the snapshot lives, `apply` must be called with its lock. A delta gets the changes, so they must be
  // noted anew.
  virtual void add_to(Snapshot& snapshot, bool as_delta) = 0;
  // What an update of so many rows may copy for it.
  virtual Index bytes_to_keep(Index rows) const = 0;
};

}  // namespace congru
