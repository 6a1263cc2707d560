#include "worker/layers/output.h"

#include <numeric>

namespace congru {

Output::Output(Device& device, const ModelInfo& model_info, Table& vectors, double smoothing)
    : device_(device),
      vectors_(vectors),
      bias_(device, model_info, "output.bias"),
      softmax_(device, static_cast<float>(smoothing)),
      corrections_(device) {}

void Output::train(Parameters& parameters, ConstMatrix features, Ids targets, Matrix feature_gradient) {
  scored_loss_.reset();
  softmax_.train(features, targets, weights_of(parameters, {0, vectors_.rows()}), feature_gradient,
                 {parameters.gradient(vectors_.id()), parameters.gradient(bias_.id()).data});
  parameters.push(bias_.id());
}

void Output::request(const Candidates& candidates, std::vector<Lookup>& lookups) const {
  bias_.request(candidates.index(), lookups);
}

void Output::train(Parameters& parameters, ConstMatrix features, const Candidates& candidates,
                   ConstMatrix vectors, Matrix feature_gradient, Matrix vector_gradient) {
  scored_loss_.reset();
  const Matrix offsets = bias_.look_up(parameters, candidates.index());
  corrections_.resize(offsets.rows, 1);
  corrections_.upload(candidates.corrections());
  device_.copy({corrections_.data(), 1, offsets.rows}, {offsets.data, 1, offsets.rows}, Write::kAdd);
  softmax_.train_sampled(features, candidates.targets(), candidates.negatives(), {vectors, offsets.data},
                         feature_gradient, {vector_gradient, bias_.gradient().data});
  bias_.push(parameters, candidates.index());
}

Range Output::classes_from(Index first) const {
  constexpr Index kClassesAtOnce = 2048;
  return chunk(vectors_.rows(), first, kClassesAtOnce);
}

void Output::request(Range classes, std::vector<Lookup>& lookups) {
  if (!vectors_.by_rows()) return;
  class_ids_.resize(classes.count);
  std::iota(class_ids_.begin(), class_ids_.end(), classes.first);
  class_index_.build(class_ids_);
  vectors_.request(class_index_, lookups);
  bias_.request(class_index_, lookups);
}

Linear<const float> Output::weights_of(Parameters& parameters, Range classes) {
  if (vectors_.by_rows()) {
    return {vectors_.look_up(parameters, class_index_), bias_.look_up(parameters, class_index_).data};
  }
  return {parameters.dense(vectors_.id()).row_range(classes),
          parameters.dense(bias_.id()).row(classes.first)};
}

Stages Output::score(Pulls& pulls, ConstMatrix features, Ids targets, Ranks ranks) {
  for (Range classes = classes_from(0); classes.count > 0; classes = classes_from(classes.end())) {
    request(classes, pulls.lookups);
    if (pulls.send()) co_await kNextStage;
    softmax_.score(features, targets, weights_of(*pulls.parameters, classes), classes.first, ranks);
  }
  scored_loss_ = softmax_.total_loss();
}

Stages Output::rank(Pulls& pulls, ConstMatrix features, Ranks ranks) {
  no_targets_.resize(features.rows);
  return score(pulls, features, no_targets_, ranks);
}

Stages Output::logits(Pulls& pulls, ConstMatrix features, Matrix out) {
  for (Range classes = classes_from(0); classes.count > 0; classes = classes_from(classes.end())) {
    request(classes, pulls.lookups);
    if (pulls.send()) co_await kNextStage;
    linear_forward(device_, weights_of(*pulls.parameters, classes), features, out.col_range(classes));
  }
}

}  // namespace congru
