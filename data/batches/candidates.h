#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/file.h"
#include "data/batches/negatives.h"
#include "job/job.h"
#include "ops/row_index.h"

namespace congru {

// The classes that one slice's sampled softmax looks at: its targets, then the step's negatives.
class Candidates {
 public:
  void draw(Ids targets, const Negatives& negatives, Index samples, Index step);
  // Any classes, for a dry run.
  void make_up(Index targets, Index samples);

  const RowIndex& index() const { return index_; }
  Ids targets() const { return index_.ids().first(targets_); }
  Ids negatives() const { return index_.ids().subspan(targets_); }
  // The negated log of each one's chance to be drawn.
  std::span<const float> corrections() const { return corrections_; }

 private:
  std::vector<Index> ids_;
  std::size_t targets_ = 0;
  RowIndex index_;
  std::vector<float> corrections_;
};

// Draws the candidates of a training step, if the job samples.
class Sampler {
 public:
  Sampler(const Job& job, Path token_folder)
      : samples_(job.model.samples), seed_(job.train.seed), token_folder_(std::move(token_folder)) {}

  void draw(Ids targets, Index step, Candidates& candidates);

 private:
  Index samples_;
  Index seed_;
  Path token_folder_;
  std::optional<Negatives> negatives_;
};

}  // namespace congru
