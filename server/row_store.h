#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/checksum.h"
#include "ops/row_sparse.h"
#include "saves/saved_pieces.h"
#include "server/snapshot.h"
#include "server/stored_rows.h"

namespace congru {

// Which rows of which table a store holds.
struct TableShare {
  Device& device;
  const Layout& layout;
  ParameterId table = 0;
  std::vector<Index> parts;  // Of its pieces, ascending.
  int slots = 1;
  Index seed = 0;
  RowCache* cache = nullptr;  // If the rows are on disk.

  const ParameterSpec& spec() const { return layout.parameter(table); }
  ElementType weight_type() const { return spec().is_bf16 ? ElementType::kBf16 : ElementType::kF32; }
  RowForm form() const {
    RowForm form{.is_bf16 = spec().is_bf16};
    for (int slot = 0; slot < slots; ++slot) form.add_slot(spec().slot_cols(slot), spec().slot_words(slot));
    return form;
  }
  StoredRows values(StoredRows::InMemory in_memory) const {
    return {device, form(), std::move(in_memory), cache,
            hash_of(std::as_bytes(std::span(spec().name))) + hash_of_id(seed)};
  }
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

  // What it keeps in memory with so many more ids, beside the frames of its cache.
  virtual Index bytes_with(Index more_ids) const = 0;
  // Likewise the places that its cache needs.
  virtual Index places_with(Index /*more_ids*/) const { return 0; }
  // How many of them have no row.
  virtual Index count_new(Ids /*ids*/) { return 0; }
  // See RowCache::pages_needed. The store must have a cache.
  virtual std::vector<Index> pages_needed(Ids ids) = 0;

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
  // What that step's update of so many rows may copy for it.
  virtual Index bytes_to_keep(Index rows, Index step) const = 0;
};

}  // namespace congru
