#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/row_index.h"
#include "ops/row_sums.h"

namespace congru {

// The ids of one look-up, in bags, on the host. Its rows are those of the distinct ids: they are pooled into
// the bags, and the bags' gradients are summed by id. So each row travels once in each direction.
class Bags {
 public:
  enum Mode : std::uint8_t { kSum, kMean, kMax };
  struct Given {
    Ids ids;
    Ids starts;  // Of each bag among the ids, ascending from 0. Without them, there are `count` equal bags.
    Index count = 0;
    const float* weights = nullptr;  // For each id.
    Mode mode = kSum;
    std::optional<Index> padding;  // It is left out.
  };

  void assign(const Given& given);
  Mode mode() const { return mode_; }
  Index count() const { return std::ssize(starts_) - 1; }
  Index given_ids() const { return given_ids_; }
  // Without the padding. The index must be built of these before any call below.
  Ids ids() const { return ids_; }
  RowIndex& index() { return index_; }
  Ids distinct() const { return index_.distinct(); }
  Ids starts() const { return starts_; }
  // Of one of `ids`, among those that were given.
  Index position_of(Index entry) const { return positions_.empty() ? entry : positions_[entry]; }

  // Unless the mode is kMax. The second is valid until its next call.
  RowSums forward(ConstMatrix rows, Matrix out) const;
  RowSums backward(ConstMatrix out_gradient, Matrix gradient, Write write);
  void weight_gradient(ConstMatrix rows, ConstMatrix out_gradient, std::span<float> gradient) const;

  void pool_maxima(ConstMatrix rows, Matrix out);
  void backward_of_maxima(ConstMatrix out_gradient, Matrix gradient, Write write) const;

 private:
  void leave_out(Index padding);

  Mode mode_ = kSum;
  Index given_ids_ = 0;
  std::vector<Index> ids_;
  std::vector<Index> starts_{0};  // With the end.
  std::vector<float> factors_;    // None, if all are 1.
  std::vector<Index> positions_;  // None, if there was no padding.
  RowIndex index_;
  std::vector<Index> bag_of_entry_;
  std::vector<Index> bags_by_id_;
  std::vector<float> factors_by_id_;
  std::vector<Index> winners_;  // For each maximum, its place among the rows' values, or -1 in an empty bag.
};

}  // namespace congru
