#pragma once

#include <utility>
#include <vector>

#include "data/batches/examples.h"
#include "job/job.h"

namespace congru {

// Where `place` goes in a random order of `count` things. It takes no memory, however many they are.
Index shuffled(Index place, Index count, Index seed, Index stream);

// Which examples make each step's batch. An epoch shuffles them all, sorts each pool of a hundred batches by
// length, and shuffles that pool's batches. It holds one pool.
class Shuffle {
 public:
  Shuffle(ExampleForm form, const TrainSpec& train) : form_(form), train_(train) {}

  // Valid until the next call. An epoch has one batch that may be short.
  Ids batch(const Examples& examples, Index step);

 private:
  void fill_pool(const Examples& examples, Index epoch, Range places);

  ExampleForm form_;
  TrainSpec train_;
  Index first_step_ = -1;  // Of the pool that it holds, from 0.
  std::vector<std::pair<Index, Index>> by_length_;
  std::vector<Index> numbers_;
  std::vector<Index> pool_;
};

}  // namespace congru
