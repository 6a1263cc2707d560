#include "ops/row_index.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace congru {

// A radix sort, in two passes, by the highest bits in which the ids differ. That is all of them in most
// tables, and leaves few ties among scattered ids. A short list takes smaller digits, which are quicker to
// count.
void RowIndex::sort_by_id() {
  constexpr int kMostDigitBits = 11;
  const Index count = std::ssize(ids_);
  Index lowest = ids_.front();
  Index highest = lowest;
  for (const Index id : ids_) {
    lowest = std::min(lowest, id);
    highest = std::max(highest, id);
  }
  const auto distance = [from = static_cast<std::uint64_t>(lowest)](Index id) {
    return static_cast<std::uint64_t>(id) - from;
  };
  const auto bits = static_cast<int>(std::bit_width(distance(highest)));
  const int digit_bits =
      std::min({kMostDigitBits, (bits + 1) / 2, static_cast<int>(std::bit_width(ids_.size()))});
  const std::size_t digits = std::size_t{1} << digit_bits;
  const int shift = std::max(0, bits - 2 * digit_bits);
  const auto key_of = [=](Index id) { return distance(id) >> shift; };
  std::array<Index, 2U << kMostDigitBits> counts;
  std::fill_n(counts.begin(), 2 * digits, 0);
  Index* const by_low = counts.data();
  Index* const by_high = by_low + digits;
  for (const Index id : ids_) {
    ++by_low[key_of(id) & (digits - 1)];
    ++by_high[key_of(id) >> digit_bits];
  }
  for (Index* starts : {by_low, by_high}) std::exclusive_scan(starts, starts + digits, starts, Index{0});
  const Index* const ids = ids_.data();
  for (Index entry = 0; entry < count; ++entry) places_[by_low[key_of(ids[entry]) & (digits - 1)]++] = entry;
  for (const Index entry : places_) order_[by_high[key_of(ids[entry]) >> digit_bits]++] = entry;

  for (Index at = 1; at < count && shift > 0; ++at) {
    if (ids[order_[at - 1]] <= ids[order_[at]]) continue;
    const auto ties = [&](Index other) { return key_of(ids[order_[other]]) == key_of(ids[order_[at]]); };
    Index first = at;
    Index end = at;
    while (first > 0 && ties(first - 1)) --first;
    while (end < count && ties(end)) ++end;
    std::sort(order_.begin() + first, order_.begin() + end, [&](Index one, Index other) {
      return std::pair(ids[one], one) < std::pair(ids[other], other);
    });
    at = end;
  }
}

void RowIndex::build(Ids ids) {
  const Index count = std::ssize(ids);
  if (ids.size() >= ids_.capacity()) {
    // With room to spare, since the length of a list of merged rows differs from step to step.
    for (auto* list : {&ids_, &distinct_, &places_, &order_, &starts_, &counting_})
      list->reserve(2 * count + 1);
  }
  ids_.assign(ids.begin(), ids.end());
  ascend_ = ascend(ids);
  while (ascend_ && counting_.size() <= ids.size()) counting_.push_back(std::ssize(counting_));
  if (ascend_) return;
  for (auto* list : {&places_, &order_, &distinct_}) list->resize(count);
  starts_.resize(count + 1);
  sort_by_id();

  // Without a branch, which would be guessed wrongly: a repeat writes to the place after its own.
  Index found = 0;
  Index last = ~ids[order_.front()];
  for (Index rank = 0; rank < count; ++rank) {
    const Index entry = order_[rank];
    const Index id = ids[entry];
    distinct_[found] = id;
    starts_[found] = rank;
    found += static_cast<Index>(id != std::exchange(last, id));
    places_[entry] = found - 1;
  }
  distinct_.resize(found);
  starts_.resize(found + 1);
  starts_.back() = count;
}

}  // namespace congru
