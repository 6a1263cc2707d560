#pragma once

#include <map>

#include "data/batches/candidates.h"
#include "data/batches/windows.h"
#include "data/corpus.h"
#include "ops/row_index.h"

namespace congru::language {

// An evaluation reads its window in parts of this many time steps, to save memory.
constexpr Index kStepsEvaluatedAtOnce = 64;

struct Batch : Window {
  // Only in training.
  RowIndex input_ids;
  std::vector<Index> lane_numbers;
  RowIndex lane_ids;
  Candidates candidates;

  void index();
};

// Makes the batch of any slice.
class Batches {
 public:
  Batches(const Job& job, const Path& token_folder, Portion portion)
      : train_(job.train), portion_(portion), token_folder_(token_folder), sampler_(job, token_folder) {}

  void prepare(const Slice& slice, Batch& batch);

 private:
  TrainSpec train_;
  Portion portion_;
  Path token_folder_;
  Sampler sampler_;
  std::map<Split, MappedArray<TokenId>> streams_;
};

}  // namespace congru::language
