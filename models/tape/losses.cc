// The losses. Each computes its value and all its gradients together, as the first step of backward.

#include "base/error.h"
#include "models/tape/operations.h"
#include "models/tape/runner.h"

namespace congru {
namespace {

enum { kFeatures, kWeight, kBias };

void record_loss(Operation operation, std::initializer_list<Tensor> inputs, Ids targets,
                 const Action& backward) {
  const Tensor first = *inputs.begin();
  expect(first.tape().is_training() && first.rows() == std::ssize(targets),
         "a loss in training, with a target for each row");
  first.tape().record({.operation = operation,
                       .writes = Writes::kOnlyAssigns,
                       .needs_inputs = true,
                       .is_loss = true,
                       .backward = backward},
                      inputs, std::nullopt);
}

Linear<const float> layer_of(const NodeCall& call) { return {call.in(kWeight), call.in(kBias).data}; }

Linear<float> gradients_of(const NodeCall& call) {
  return {call.in_gradient(kWeight).matrix, call.in_gradient(kBias).matrix.data};
}

}  // namespace

void softmax_loss(Tensor features, Tensor weight, Tensor bias, Ids targets, double smoothing) {
  const Index number = features.tape().add_loss(features.rows(), weight.rows());
  record_loss(Operation::kSoftmax, {features, weight, bias}, targets, [=](const NodeCall& call) {
    Softmax& softmax = call.runner().softmax(number);
    softmax.set_smoothing(static_cast<float>(smoothing));
    softmax.train(call.in(kFeatures), targets, layer_of(call), call.in_gradient(kFeatures).matrix,
                  gradients_of(call));
  });
}

void sampled_softmax_loss(Tensor features, Tensor vectors, Tensor offsets, Ids targets, Ids negatives) {
  const Index number = features.tape().add_loss(features.rows(), std::ssize(negatives));
  record_loss(Operation::kSampledSoftmax, {features, vectors, offsets}, targets, [=](const NodeCall& call) {
    call.runner().softmax(number).train_sampled(call.in(kFeatures), targets, negatives, layer_of(call),
                                                call.in_gradient(kFeatures).matrix, gradients_of(call));
  });
}

void position_loss(Tensor scores, Ids lengths, Ids targets) {
  const Index number = scores.tape().add_loss(scores.rows(), 0);
  record_loss(Operation::kAttention, {scores}, targets, [=](const NodeCall& call) {
    const Matrix gradient = call.in_gradient().matrix;
    call.device().copy(call.in(), gradient, Write::kAssign);
    call.runner().softmax(number).train_on_scores(gradient, lengths, targets);
  });
}

}  // namespace congru
