#pragma once

#include <vector>

#include "ops/softmax.h"
#include "worker/data/token_rows.h"
#include "worker/layers/stages.h"
#include "worker/layers/table.h"

namespace congru {

// The output layer and its loss. It keeps the bias, and is given the table of class vectors, which a tied
// model also uses as its embedding.
class Output {
 public:
  Output(Device& device, const ModelInfo& model_info, Table& vectors, double smoothing);

  // The full softmax. It pushes the bias, and leaves the vectors' dense gradient written but not pushed.
  void train(Parameters& parameters, ConstMatrix features, Ids targets, Matrix feature_gradient);

  // The sampled softmax. The caller requests, looks up and pushes the candidates' vectors.
  void request(const Candidates& candidates, std::vector<Lookup>& lookups) const;
  void train(Parameters& parameters, ConstMatrix features, const Candidates& candidates, ConstMatrix vectors,
             Matrix feature_gradient, Matrix vector_gradient);

  // These go forward only, over one range of classes at a time, so that no table is ever held whole.
  Stages score(Pulls& pulls, ConstMatrix features, Ids targets, Ranks ranks = {});
  // For want of targets, only the ranks and their probabilities mean anything.
  Stages rank(Pulls& pulls, ConstMatrix features, Ranks ranks);
  Stages logits(Pulls& pulls, ConstMatrix features, Matrix out);

  // Of the last `train`, or of `score`. After `train` it waits for the device.
  double total_loss() { return scored_loss_ ? *scored_loss_ : softmax_.total_loss(); }
  // After `score` or `rank`.
  TokenScore token(Index row) const { return softmax_.token(row); }

 private:
  Range classes_from(Index first) const;
  void request(Range classes, std::vector<Lookup>& lookups);
  Linear<const float> weights_of(Parameters& parameters, Range classes);

  Device& device_;
  Table& vectors_;
  Table bias_;
  Softmax softmax_;
  Dense corrections_;
  std::optional<double> scored_loss_;
  std::vector<Index> class_ids_;
  RowIndex class_index_;
  std::vector<Index> no_targets_;
};

}  // namespace congru
