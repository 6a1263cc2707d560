#include "models/layers/evaluator.h"

#include <numeric>

namespace congru {

void Evaluator::start(Parameters& parameters, const Slice& slice) {
  parameters_ = &parameters;
  slice_ = slice;
  has_pulled_ = false;
}

Tape& Evaluator::begin() {
  runner_.tape().begin_inference();
  return runner_.tape();
}

Matrix Evaluator::room(Shape2d shape, std::size_t slot) {
  while (slots_.size() <= slot) slots_.emplace_back(runner_.device());
  return slots_[slot].room_for(shape.rows, shape.cols);
}

ConstMatrix Evaluator::keep(Tensor tensor, std::size_t slot) {
  const Matrix out = room(shape_of(tensor), slot);
  copy_out(tensor, out);
  return out;
}

// A slice's first pull also brings the dense weights.
bool Evaluator::pull(std::span<const Lookup> lookups) {
  if (std::exchange(has_pulled_, true) && lookups.empty()) return false;
  parameters_->pull(slice_, lookups);
  return true;
}

Stages Evaluator::run() {
  if (pull(runner_.prepare())) co_await std::suspend_always{};
  runner_.advance(*parameters_);
}

std::vector<float> Evaluator::to_host(ConstMatrix kept) const {
  std::vector<float> values(kept.size());
  runner_.device().download(kept.data, std::as_writable_bytes(std::span(values)));
  runner_.device().wait();
  return values;
}

Stages Evaluator::each_range_of_classes(const ClassOutput& output, UseClasses use) {
  constexpr Index kClassesAtOnce = 2048;
  const ParameterSpec& weight = spec_of(output.weight());
  for (Index first = 0; first < weight.rows(); first += kClassesAtOnce) {
    const Range classes = chunk(weight.rows(), first, kClassesAtOnce);
    if (!weight.by_rows()) {
      use(classes, {parameters_->dense(output.weight()).row_range(classes),
                    parameters_->dense(output.bias()).row(first)});
      continue;
    }
    class_ids_.resize(classes.count);
    std::iota(class_ids_.begin(), class_ids_.end(), first);
    class_index_.build(class_ids_);
    const std::array<Lookup, 2> lookups{{{output.weight(), &class_index_}, {output.bias(), &class_index_}}};
    pull(lookups);
    co_await std::suspend_always{};
    parameters_->gather(lookups[0], class_weights_.resize(classes.count, weight.cols()));
    parameters_->gather(lookups[1], class_biases_.resize(classes.count, 1));
    use(classes, {class_weights_.view(), class_biases_.data()});
  }
}

Stages Evaluator::score(const ClassOutput& output, ConstMatrix features, Ids targets, Ranks ranks) {
  Softmax& softmax = runner_.softmax(0);
  const UseClasses fold = [&](Range classes, Linear<const float> layer) {
    softmax.score(features, targets, layer, classes.first, ranks);
  };
  Stages sweep = each_range_of_classes(output, fold);
  co_await sweep;
  total_loss_ = softmax.total_loss();
}

Stages Evaluator::rank(const ClassOutput& output, ConstMatrix features, Ranks ranks) {
  no_targets_.resize(features.rows);
  return score(output, features, no_targets_, ranks);
}

Stages Evaluator::logits(const ClassOutput& output, ConstMatrix features, Matrix out) {
  return each_range_of_classes(output, [=, this](Range classes, Linear<const float> layer) {
    linear_forward(runner_.device(), layer, features, out.col_range(classes));
  });
}

}  // namespace congru
