#include "data/batches/shuffle.h"

#include <algorithm>
#include <bit>

#include "ops/random.h"

namespace congru {
namespace {

constexpr Index kPoolBatches = 100;

}  // namespace

// A Feistel network orders the next power of four, and is applied until the result is below `count`.
Index shuffled(Index place, Index count, Index seed, Index stream) {
  constexpr std::uint32_t kRounds = 6;
  const auto half = static_cast<int>(std::max<Index>(
      2, divide_up(static_cast<Index>(std::bit_width(static_cast<std::uint64_t>(count))), 2)));
  const Index mask = (Index{1} << half) - 1;
  do {
    Index left = place >> half;
    Index right = place & mask;
    for (std::uint32_t round = 0; round < kRounds; ++round) {
      const RandomBits bits = random_bits(low_word(seed), RandomUse::kShuffle, round,
                                          {{low_word(right), 0, low_word(stream), high_word(stream)}});
      left = std::exchange(right, (left + bits[0]) & mask);
    }
    place = left << half | right;
  } while (place >= count);
  return place;
}

void Shuffle::fill_pool(const Examples& examples, Index epoch, Range places) {
  by_length_.clear();
  numbers_.clear();
  for (Index place = 0; place < places.count; ++place) {
    numbers_.push_back(shuffled(places.first + place, examples.size(), train_.seed, 2 * epoch));
    by_length_.emplace_back(posed(form_, examples[numbers_.back()], train_.length).input.size(), place);
  }
  std::ranges::sort(by_length_);
  pool_.clear();
  for (const auto& entry : by_length_) pool_.push_back(numbers_[entry.second]);
}

Ids Shuffle::batch(const Examples& examples, Index step) {
  const Index steps = divide_up(examples.size(), train_.batch);
  const Index position = (step - 1) % steps;
  const Index first_step = step - 1 - position % kPoolBatches;
  const Range places = chunk(examples.size(), position / kPoolBatches * kPoolBatches * train_.batch,
                             kPoolBatches * train_.batch);
  if (first_step != first_step_) fill_pool(examples, (step - 1) / steps, places);
  first_step_ = first_step;
  const Index chosen = shuffled(position % kPoolBatches, divide_up(places.count, train_.batch), train_.seed,
                                2 * first_step + 1);
  const Range own = chunk(places.count, chosen * train_.batch, train_.batch);
  return Ids(pool_).subspan(own.first, own.count);
}

}  // namespace congru
