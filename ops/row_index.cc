#include "ops/row_index.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace congru {

// A radix sort by the 22 highest bits in which the ids differ. That is all of them in most tables, and leaves
// few ties among scattered ids.
void RowIndex::sort_by_id() {
  constexpr int kDigitBits = 11;
  constexpr std::size_t kDigits = 1U << kDigitBits;
  const Index count = std::ssize(ids_);
  if (count < 256) {
    for (Index entry = 0; entry < count; ++entry) sorted_[entry] = {ids_[entry], entry};
    return std::sort(sorted_.begin(), sorted_.end());
  }
  Index lowest = ids_.front();
  Index highest = lowest;
  for (const Index id : ids_) {
    lowest = std::min(lowest, id);
    highest = std::max(highest, id);
  }
  const auto distance = [from = static_cast<std::uint64_t>(lowest)](Index id) {
    return static_cast<std::uint64_t>(id) - from;
  };
  const int shift = std::max(0, static_cast<int>(std::bit_width(distance(highest))) - 2 * kDigitBits);
  const auto key_of = [&](Index id) { return distance(id) >> shift; };
  std::array<Index, kDigits + 1> by_low{};
  std::array<Index, kDigits + 1> by_high{};
  for (const Index id : ids_) {
    ++by_low[key_of(id) % kDigits + 1];
    ++by_high[key_of(id) / kDigits + 1];
  }
  for (auto* starts : {&by_low, &by_high}) std::partial_sum(starts->begin(), starts->end(), starts->begin());
  order_.resize(count);
  for (Index entry = 0; entry < count; ++entry) order_[by_low[key_of(ids_[entry]) % kDigits]++] = entry;
  for (const Index entry : order_) sorted_[by_high[key_of(ids_[entry]) / kDigits]++] = {ids_[entry], entry};

  for (Index at = 1; at < count && shift > 0; ++at) {
    if (sorted_[at - 1].first <= sorted_[at].first) continue;
    const auto [first, last] = std::equal_range(
        sorted_.begin(), sorted_.end(), sorted_[at],
        [&](const auto& one, const auto& other) { return key_of(one.first) < key_of(other.first); });
    std::sort(first, last);
    at = last - sorted_.begin();
  }
}

void RowIndex::build(Ids ids) {
  const Index count = std::ssize(ids);
  if (ids.size() >= ids_.capacity()) {
    // With room to spare, since the length of a list of merged rows differs from step to step.
    for (auto* list : {&ids_, &distinct_, &places_, &order_, &starts_, &counting_})
      list->reserve(2 * count + 1);
    sorted_.reserve(2 * count);
  }
  ids_.assign(ids.begin(), ids.end());
  ascend_ = ascend(ids);
  while (ascend_ && counting_.size() <= ids.size()) counting_.push_back(std::ssize(counting_));
  if (ascend_) return;
  sorted_.resize(count);
  sort_by_id();

  places_.resize(count);
  order_.resize(count);
  distinct_.clear();
  starts_.clear();
  for (Index rank = 0; rank < count; ++rank) {
    const auto [id, entry] = sorted_[rank];
    if (distinct_.empty() || distinct_.back() != id) {
      distinct_.push_back(id);
      starts_.push_back(rank);
    }
    order_[rank] = entry;
    places_[entry] = std::ssize(distinct_) - 1;
  }
  starts_.push_back(count);
}

}  // namespace congru
