#include "data/batches/candidates.h"

#include <numeric>

#include "data/corpus.h"

namespace congru {

void Candidates::draw(Ids targets, const Negatives& negatives, Index samples, Index step) {
  targets_ = targets.size();
  ids_.assign(targets.begin(), targets.end());
  for (Index number = 0; number < samples; ++number) ids_.push_back(negatives.draw(step, number));
  index_.build(ids_);
  corrections_.clear();
  for (const Index id : ids_) corrections_.push_back(-negatives.log_chance(id));
}

void Candidates::make_up(Index targets, Index samples) {
  targets_ = targets;
  ids_.resize(targets + samples);
  std::iota(ids_.begin(), ids_.end(), 0);
  index_.build(ids_);
  corrections_.resize(ids_.size());
}

void Sampler::draw(Ids targets, Index step, Candidates& candidates) {
  if (samples_ == 0) return;
  if (!negatives_) negatives_.emplace(MappedArray<Index>(counts_file(token_folder_)).values(), seed_);
  candidates.draw(targets, *negatives_, samples_, step);
}

}  // namespace congru
