#include "comm/messages/tree_sum.h"

#include <algorithm>
#include <utility>

namespace congru {
namespace {

RowTreeSum::Rows rows_in(const RowSparse& sum) { return {sum.ids(), sum.values(), sum.counts()}; }

}  // namespace

void DenseTreeSum::begin(const SumScope& sum, float* result) {
  sum_ = sum;
  result_ = result;
  nodes_.clear();
}

Matrix DenseTreeSum::level(std::size_t place) {
  if (place == 0 && result_ != nullptr) return {result_, 1, elements_.count};
  while (levels_.size() <= place) levels_.emplace_back(*device_, *allocator_);
  return levels_[place].resize(1, elements_.count);
}

Matrix DenseTreeSum::fresh_level(std::size_t place) {
  if (place < levels_.size()) levels_[place].abandon_if_shared();
  return level(place);
}

void DenseTreeSum::add_from_room(Index slice) {
  const Matrix values = level(nodes_.size());
  rounding_.round_dense(*device_, sum_.step, {slice, 1}, elements_.first, values);
  add({slice, 1}, values.data);
}

void DenseTreeSum::add(Range slices, const float* values) {
  while (!nodes_.empty() && nodes_.back().slices.first >= slices.first) nodes_.pop_back();
  while (!nodes_.empty() && are_siblings(nodes_.back().slices, slices, sum_.slices.end())) {
    const Node left = nodes_.back();
    nodes_.pop_back();
    slices = {left.slices.first, left.slices.count + slices.count};
    if (!left.has_values) continue;
    const Matrix sum = level(nodes_.size());
    if (values != nullptr) {
      device_->copy({values, 1, sum.cols}, sum, Write::kAdd);
      rounding_.round_dense(*device_, sum_.step, slices, elements_.first, sum);
    }
    values = sum.data;
  }
  if (values != nullptr && values != level(nodes_.size()).data)
    device_->copy({values, 1, elements_.count}, room(), Write::kAssign);
  nodes_.push_back({slices, values != nullptr});
}

RowTreeSum::RowTreeSum(Device& device, Rounding rounding, const ParameterSpec& table)
    : device_(&device),
      rounding_(rounding),
      table_rows_(table.rows()),
      cols_(table.cols()),
      counts_slices_(table.any_id && table.any_id->min_count > 1),
      spare_(empty_rows()),
      other_spare_(empty_rows()) {}

void RowTreeSum::begin(const SumScope& sum, RowSparse* result) {
  sum_ = sum;
  result_ = result;
  if (result != nullptr) result->clear();
  for (; depth_ > 0; --depth_) levels_[depth_ - 1].rows = {};
}

void RowTreeSum::copy(const Rows& rows, RowSparse& out) const {
  out.clear();
  device_->copy(rows.values, out.append(rows.ids), Write::kAssign);
  out.counts().assign(rows.counts.begin(), rows.counts.end());
}

void RowTreeSum::merge(const Rows& left, const Rows& right, RowSparse& out) {
  const Index lefts = std::ssize(left.ids);
  const Index rights = std::ssize(right.ids);
  for (auto* list : {&merged_ids_, &left_rows_, &right_rows_}) {
    if (std::ssize(*list) < lefts + rights) list->resize(2 * (lefts + rights));
  }
  Index count = 0;
  Index next_left = 0;
  Index next_right = 0;
  // In arithmetic, since a branch would be guessed wrongly half of the time.
  const auto take = [&](Index id, Index from_left, Index from_right) {
    merged_ids_[count] = id;
    left_rows_[count] = next_left | (from_left - 1);
    right_rows_[count++] = next_right | (from_right - 1);
    next_left += from_left;
    next_right += from_right;
  };
  while (next_left < lefts && next_right < rights) {
    const Index one = left.ids[next_left];
    const Index other = right.ids[next_right];
    take(std::min(one, other), static_cast<Index>(one <= other), static_cast<Index>(other <= one));
  }
  while (next_left < lefts) take(left.ids[next_left], 1, 0);
  while (next_right < rights) take(right.ids[next_right], 0, 1);

  out.clear();
  device_->add_rows({left.values, Ids(left_rows_).first(count)},
                    {right.values, Ids(right_rows_).first(count)}, out.append(Ids(merged_ids_).first(count)));
  const auto count_in = [](const Rows& rows, Index row) {
    return row < 0 ? 0 : rows.counts.empty() ? 1 : rows.counts[row];
  };
  for (Index at = 0; at < count && counts_slices_; ++at)
    out.counts().push_back(count_in(left, left_rows_[at]) + count_in(right, right_rows_[at]));
}

void RowTreeSum::add_slice(Index slice, Ids ids, ConstMatrix values) {
  if (rounding_.wire() == Wire::kFp32) return add({slice, 1}, {ids, values});
  copy({ids, values}, other_spare_);
  rounding_.round_rows(*device_, sum_.step, {slice, 1}, ids, other_spare_.values());
  add({slice, 1}, rows_in(other_spare_));
}

void RowTreeSum::add(Range slices, Rows rows) {
  while (depth_ > 0 && levels_[depth_ - 1].slices.first >= slices.first) levels_[--depth_].rows = {};
  RowSparse* holder = nullptr;
  while (depth_ > 0 && are_siblings(levels_[depth_ - 1].slices, slices, sum_.slices.end())) {
    Level& left = levels_[--depth_];
    slices = {left.slices.first, left.slices.count + slices.count};
    holder = slices == sum_.slices && result_ != nullptr ? result_
             : holder == &spare_                         ? &other_spare_
                                                         : &spare_;
    merge(std::exchange(left.rows, {}), rows, *holder);
    rounding_.round_rows(*device_, sum_.step, slices, holder->ids(), holder->values());
    rows = rows_in(*holder);
  }
  if (slices != sum_.slices || result_ == nullptr) return keep(slices, std::move(rows), holder);
  if (holder != result_) copy(rows, *result_);
}

void RowTreeSum::keep(Range slices, Rows rows, RowSparse* holder) {
  if (depth_ == levels_.size()) levels_.push_back({empty_rows()});
  Level& level = levels_[depth_++];
  level.slices = slices;
  if (rows.owner) {
    level.ids.assign(rows.ids.begin(), rows.ids.end());
    level.counts.assign(rows.counts.begin(), rows.counts.end());
    level.rows = {level.ids, rows.values, level.counts, std::move(rows.owner)};
    return;
  }
  holder != nullptr ? std::swap(*holder, level.memory) : copy(rows, level.memory);
  level.rows = rows_in(level.memory);
}

}  // namespace congru
