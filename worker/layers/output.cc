#include "worker/layers/output.h"

#include <numeric>

namespace congru {

void Candidates::draw(Ids targets, const Negatives& negatives, Index samples, Index step) {
  targets_ = targets.size();
  ids_.assign(targets.begin(), targets.end());
  for (Index number = 0; number < samples; ++number) ids_.push_back(negatives.draw(step, number));
  index_.build(ids_);
  corrections_.clear();
  for (const Index id : ids_) corrections_.push_back(-negatives.log_chance(id));
}

Output::Output(Device& device, const Blueprint& blueprint, Table& vectors)
    : device_(device),
      vectors_(vectors),
      bias_(device, blueprint, "output.bias"),
      softmax_(device),
      corrections_(device) {}

void Output::train(Parameters& parameters, ConstMatrix features, Ids targets, Matrix feature_gradient) {
  softmax_.train(features, targets, weights_of(parameters, {0, vectors_.rows()}), feature_gradient,
                 {parameters.gradient(vectors_.id()), parameters.gradient(bias_.id()).data});
  parameters.push(bias_.id());
}

void Output::request(const Candidates& candidates, std::vector<Lookup>& lookups) const {
  bias_.request(candidates.index(), lookups);
}

void Output::train(Parameters& parameters, ConstMatrix features, const Candidates& candidates,
                   ConstMatrix vectors, Matrix feature_gradient, Matrix vector_gradient) {
  const Matrix offsets = bias_.look_up(parameters, candidates.index());
  corrections_.resize(offsets.rows, 1);
  corrections_.upload(candidates.corrections());
  device_.copy({corrections_.data(), 1, offsets.rows}, {offsets.data, 1, offsets.rows}, Write::kAdd);
  softmax_.train_sampled(features, candidates.targets(), candidates.negatives(), {vectors, offsets.data},
                         feature_gradient, {vector_gradient, bias_.gradient().data});
  bias_.push(parameters, candidates.index());
}

Range Output::classes_from(Index first, Index classes) {
  constexpr Index kClassesAtOnce = 2048;
  return chunk(classes, first, kClassesAtOnce);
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

void Output::score(Parameters& parameters, ConstMatrix features, Ids targets, Range classes) {
  softmax_.score(features, targets, weights_of(parameters, classes), classes.first);
}

void Output::logits(Parameters& parameters, ConstMatrix features, Range classes, Matrix out) {
  linear_forward(device_, weights_of(parameters, classes), features, out);
}

}  // namespace congru
