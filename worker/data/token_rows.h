#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/file.h"
#include "job/job.h"
#include "ops/row_index.h"
#include "worker/data/negatives.h"

namespace congru {

// The classes that one slice's sampled softmax looks at: its targets, then the step's negatives.
class Candidates {
 public:
  void draw(Ids targets, const Negatives& negatives, Index samples, Index step);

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

// The rows that a slice looks up in order to read its inputs and to predict its targets.
struct TokenRows {
  Index inputs = 0;
  RowIndex embedded;  // The inputs and, if the embedding is tied to a sampled softmax, the candidates.
  bool sampled = false;
  Candidates candidates;

  // Without sampling.
  void assign(Ids input_ids);
};

// Makes those of a training step, with its negatives if the job samples.
class Sampler {
 public:
  Sampler(const Job& job, Path token_folder)
      : model_(job.model), seed_(job.train.seed), token_folder_(std::move(token_folder)) {}

  void assign(Ids inputs, Ids targets, Index step, TokenRows& rows);

 private:
  ModelSpec model_;
  Index seed_;
  Path token_folder_;
  std::optional<Negatives> negatives_;
  std::vector<Index> ids_;
};

}  // namespace congru
