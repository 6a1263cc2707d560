#pragma once

#include <bit>
#include <memory>
#include <vector>

#include "comm/messages/wire.h"
#include "ops/row_sparse.h"

// A step's slices are added in pairs, then the pairs in pairs, and so on: (0 + 1) + (2 + 3). A node of that
// tree is a range of slices. Its sum has the same bits whether a worker or a server makes it. So that this
// also holds on a lossy wire, every node's sum is rounded as if it had travelled.

namespace congru {

// The node that has `slice` in it, and at most `size` slices, which is a power of two.
constexpr Range node_around(Index slice, Index size, Index slices) {
  return chunk(slices, slice / size * size, size);
}

constexpr bool is_node(Range range, Index slices) {
  return range.first >= 0 && range.first < slices && range.count > 0 && range.count <= slices &&
         range ==
             node_around(range.first, static_cast<Index>(std::bit_ceil<std::uint64_t>(range.count)), slices);
}

// For two nodes, of which the right one begins where the left one ends.
constexpr bool are_siblings(Range left, Range right, Index slices) {
  return left.first % (2 * left.count) == 0 && (right.count == left.count || right.end() == slices);
}

// Which sum is being made. `slices` are all of the step's, or one that is applied on its own.
struct SumScope {
  Index step = 0;
  Range slices{0, 1};
};

// Both classes take the nodes of a run of slices in order, and add up what they can. The fewest nodes that
// cover the run are left, which is one for a whole step. A node that covers earlier ones replaces them.

// For some consecutive elements of a dense parameter.
class DenseTreeSum {
 public:
  struct Node {
    Range slices;
    bool has_values = false;
  };

  DenseTreeSum(Device& device, Allocator& allocator, Rounding rounding, Range elements)
      : device_(&device), allocator_(&allocator), rounding_(rounding), elements_(elements) {}

  // With a `result`, the first node is kept there.
  void begin(const SumScope& sum, float* result = nullptr);
  // Where the next node's values can be written, as one row.
  Matrix room() { return fresh_level(nodes_.size()); }
  // For one slice, whose values are in the room and not yet rounded.
  void add_from_room(Index slice);
  // `values` is null if nothing was pushed for those slices.
  void add(Range slices, const float* values);

  const std::vector<Node>& nodes() const { return nodes_; }
  // Of the node at that place, without a result.
  const Dense& values(std::size_t place) const { return levels_[place]; }

 private:
  Matrix level(std::size_t place);
  Matrix fresh_level(std::size_t place);

  Device* device_;
  Allocator* allocator_;
  Rounding rounding_;
  Range elements_;
  SumScope sum_;
  float* result_ = nullptr;
  std::vector<Node> nodes_;
  std::vector<Dense> levels_;
};

// For a table, or some of its rows.
class RowTreeSum {
 public:
  struct Rows {
    Ids ids;  // Ascending.
    ConstMatrix values;
    Ids counts;                         // See RowSparse. Empty means ones.
    std::shared_ptr<const void> owner;  // If it keeps the values alive, they need not be copied.
  };

  RowTreeSum(Device& device, Rounding rounding, const ParameterSpec& table);

  // With a `result`, the whole sum is put there.
  void begin(const SumScope& sum, RowSparse* result = nullptr);
  // For one slice, whose values are not yet rounded.
  void add_slice(Index slice, Ids ids, ConstMatrix values);
  void add(Range slices, Rows rows);

  // If these are all slices, the caller may fill the empty result itself, in place of `add`. Otherwise null.
  RowSparse* result_if_whole(Range slices) const { return slices == sum_.slices ? result_ : nullptr; }

  std::size_t node_count() const { return depth_; }
  Range slices(std::size_t place) const { return levels_[place].slices; }
  const Rows& rows(std::size_t place) const { return levels_[place].rows; }

 private:
  struct Level {
    RowSparse memory;
    Range slices;
    Rows rows;
    std::vector<Index> ids;  // These two are copies, for rows whose values were not copied.
    std::vector<Index> counts;
  };

  RowSparse empty_rows() const { return {*device_, table_rows_, cols_}; }
  void copy(const Rows& rows, RowSparse& out) const;
  void merge(const Rows& left, const Rows& right, RowSparse& out);
  void keep(Range slices, Rows rows, RowSparse* holder);

  Device* device_;
  Rounding rounding_;
  Index table_rows_;
  Index cols_;
  bool counts_slices_;
  SumScope sum_;
  RowSparse* result_ = nullptr;
  std::vector<Level> levels_;
  std::size_t depth_ = 0;  // The levels in use.
  RowSparse spare_;
  RowSparse other_spare_;
  std::vector<Index> merged_ids_;
  std::vector<Index> left_rows_;
  std::vector<Index> right_rows_;
};

}  // namespace congru
