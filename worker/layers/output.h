#pragma once

#include <span>
#include <vector>

#include "ops/softmax.h"
#include "worker/data/negatives.h"
#include "worker/layers/table.h"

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

// The output layer and its loss. It keeps the bias, and is given the table of class vectors, which a tied
// model also uses as its embedding.
class Output {
 public:
  Output(Device& device, const Blueprint& blueprint, Table& vectors);

  // The full softmax. It pushes the bias, and leaves the vectors' dense gradient written but not pushed.
  void train(Parameters& parameters, ConstMatrix features, Ids targets, Matrix feature_gradient);

  // The sampled softmax. The caller requests, looks up and pushes the candidates' vectors.
  void request(const Candidates& candidates, std::vector<Lookup>& lookups) const;
  void train(Parameters& parameters, ConstMatrix features, const Candidates& candidates, ConstMatrix vectors,
             Matrix feature_gradient, Matrix vector_gradient);

  // Forward only, one range of classes at a time, so that no table is ever held whole.
  static Range classes_from(Index first, Index classes);
  void request(Range classes, std::vector<Lookup>& lookups);
  void score(Parameters& parameters, ConstMatrix features, Ids targets, Range classes);
  void logits(Parameters& parameters, ConstMatrix features, Range classes, Matrix out);

  // Of the last `train`, or of `score` over all classes. It waits for the device.
  double total_loss() { return softmax_.total_loss(); }

 private:
  Linear<const float> weights_of(Parameters& parameters, Range classes);

  Device& device_;
  Table& vectors_;
  Table bias_;
  Softmax softmax_;
  Dense corrections_;
  std::vector<Index> class_ids_;
  RowIndex class_index_;
};

}  // namespace congru
