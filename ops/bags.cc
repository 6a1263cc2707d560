#include "ops/bags.h"

#include <algorithm>
#include <numeric>

namespace congru {

void Bags::assign(const Given& given) {
  mode_ = given.mode;
  given_ids_ = std::ssize(given.ids);
  ids_.assign(given.ids.begin(), given.ids.end());
  starts_.assign(given.starts.begin(), given.starts.end());
  starts_.resize(given.count + 1);
  const Index each = given.count > 0 ? given_ids_ / given.count : 0;
  for (Index bag = std::ssize(given.starts); bag < given.count; ++bag) starts_[bag] = bag * each;
  if (given.count == 0) ids_.clear();
  starts_.back() = std::ssize(ids_);
  factors_.assign(given.weights, given.weights + (given.weights != nullptr ? ids_.size() : 0));
  positions_.clear();
  if (given.padding && std::ranges::count(ids_, *given.padding) > 0) leave_out(*given.padding);
  if (mode_ != kMean) return;
  factors_.resize(ids_.size());
  for (Index bag = 0; bag < count(); ++bag) {
    const Index size = starts_[bag + 1] - starts_[bag];
    std::fill_n(factors_.begin() + starts_[bag], size, 1 / static_cast<float>(size));
  }
}

void Bags::leave_out(Index padding) {
  for (Index bag = 0, entry = 0; bag < count(); ++bag) {
    for (const Index end = starts_[bag + 1]; entry < end; ++entry) {
      if (ids_[entry] != padding) positions_.push_back(entry);
    }
    starts_[bag + 1] = std::ssize(positions_);
  }
  for (std::size_t kept = 0; kept < positions_.size(); ++kept) {
    ids_[kept] = ids_[positions_[kept]];
    if (!factors_.empty()) factors_[kept] = factors_[positions_[kept]];
  }
  ids_.resize(positions_.size());
}

RowSums Bags::forward(ConstMatrix rows, Matrix out) const {
  return {rows, index_.places(), starts_, factors_.empty() ? nullptr : factors_.data(), out};
}

RowSums Bags::backward(ConstMatrix out_gradient, Matrix gradient, Write write) {
  // Marks each start and adds the marks up, since a loop over each bag would often be guessed wrongly.
  bag_of_entry_.assign(ids_.size() + 1, 0);
  for (const Index start : Ids(starts_).subspan(1)) ++bag_of_entry_[start];
  std::partial_sum(bag_of_entry_.begin(), bag_of_entry_.end(), bag_of_entry_.begin());
  const Ids order = index_.order();
  bags_by_id_.resize(order.size());
  std::ranges::transform(order, bags_by_id_.begin(), [&](Index entry) { return bag_of_entry_[entry]; });
  if (factors_.empty()) return {out_gradient, bags_by_id_, index_.starts(), nullptr, gradient, write};
  factors_by_id_.resize(order.size());
  std::ranges::transform(order, factors_by_id_.begin(), [&](Index entry) { return factors_[entry]; });
  return {out_gradient, bags_by_id_, index_.starts(), factors_by_id_.data(), gradient, write};
}

void Bags::weight_gradient(ConstMatrix rows, ConstMatrix out_gradient, std::span<float> gradient) const {
  for (Index bag = 0; bag < count(); ++bag) {
    const float* const of_bag = out_gradient.row(bag);
    for (Index entry = starts_[bag]; entry < starts_[bag + 1]; ++entry)
      gradient[position_of(entry)] =
          std::inner_product(of_bag, of_bag + rows.cols, rows.row(index_.places()[entry]), 0.0F);
  }
}

void Bags::pool_maxima(ConstMatrix rows, Matrix out) {
  winners_.assign(out.size(), -1);
  for (Index bag = 0; bag < count(); ++bag) {
    std::fill_n(out.row(bag), out.cols, 0.0F);
    for (Index entry = starts_[bag]; entry < starts_[bag + 1]; ++entry) {
      for (Index col = 0; col < out.cols; ++col) {
        const Index place = index_.places()[entry] * out.cols + col;
        Index& winner = winners_[bag * out.cols + col];
        if (winner < 0 || rows.data[place] > rows.data[winner]) out.row(bag)[col] = rows.data[winner = place];
      }
    }
  }
}

void Bags::backward_of_maxima(ConstMatrix out_gradient, Matrix gradient, Write write) const {
  if (write == Write::kAssign) std::fill_n(gradient.data, gradient.size(), 0.0F);
  for (Index at = 0; at < std::ssize(winners_); ++at) {
    if (winners_[at] >= 0)
      gradient.data[winners_[at]] += out_gradient.row(at / gradient.cols)[at % gradient.cols];
  }
}

}  // namespace congru
