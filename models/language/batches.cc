#include "models/language/batches.h"

#include <numeric>

#include "data/text_corpus.h"

namespace congru::language {

void Batch::index() {
  input_ids.build(inputs);
  lane_numbers.resize(lanes.count);
  std::iota(lane_numbers.begin(), lane_numbers.end(), lanes.first);
  lane_ids.build(lane_numbers);
}

void Batches::prepare(const Slice& slice, Batch& batch) {
  if (!streams_.contains(slice.split)) streams_.emplace(slice.split, ids_file(token_folder_, slice.split));
  const auto stream = streams_.at(slice.split).values();
  if (slice.split != Split::kTrain) return cut_evaluation_window(stream, slice.index, batch, portion_);
  cut_training_window(stream, train_, slice, batch, portion_);
  batch.index();
  sampler_.draw(batch.targets, slice.step, batch.candidates);
}

}  // namespace congru::language
