#include "worker/data/token_rows.h"

#include "worker/data/corpus.h"

namespace congru {

void Candidates::draw(Ids targets, const Negatives& negatives, Index samples, Index step) {
  targets_ = targets.size();
  ids_.assign(targets.begin(), targets.end());
  for (Index number = 0; number < samples; ++number) ids_.push_back(negatives.draw(step, number));
  index_.build(ids_);
  corrections_.clear();
  for (const Index id : ids_) corrections_.push_back(-negatives.log_chance(id));
}

void TokenRows::assign(Ids input_ids) {
  inputs = std::ssize(input_ids);
  embedded.build(input_ids);
  sampled = false;
}

void Sampler::assign(Ids inputs, Ids targets, Index step, TokenRows& rows) {
  if (model_.samples == 0) return rows.assign(inputs);
  if (!negatives_) negatives_.emplace(MappedArray<Index>(counts_file(token_folder_)).values(), seed_);
  rows.inputs = std::ssize(inputs);
  rows.sampled = true;
  rows.candidates.draw(targets, *negatives_, model_.samples, step);
  const Ids drawn = rows.candidates.index().ids();
  ids_.assign(inputs.begin(), inputs.end());
  if (model_.tied) ids_.insert(ids_.end(), drawn.begin(), drawn.end());
  rows.embedded.build(ids_);
}

}  // namespace congru
