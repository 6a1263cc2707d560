#include "worker/layers/recurrent.h"

#include <fmt/core.h>

#include <algorithm>

#include "worker/layers/usual_bound.h"

namespace congru {
namespace {

// Each cell declares these many parameters in a row, in the order of GruCell.
constexpr Index kCellParameters = 4;

template <class T, class Find>
GruCell<T> cell_at(ParameterId first, const Find& find) {
  return {find(first).data, find(first + 1).data, find(first + 2).data, find(first + 3).data};
}

std::vector<GruShape> stage_shapes(const GruShape& shape, bool with_dropout) {
  const Index layers = with_dropout ? 1 : shape.layers;
  std::vector<GruShape> stages;
  for (Index layer = 0; layer < shape.layers; layer += layers)
    stages.push_back({shape.input_of(layer), shape.hidden, layers, shape.bidirectional});
  return stages;
}

}  // namespace

void Recurrent::declare(ModelInfo& model_info, const std::string& name, const GruShape& shape,
                        bool with_dropout) {
  std::vector<GruShape>& shapes = model_info.workload.grus.shapes;
  for (const GruShape& stage : stage_shapes(shape, with_dropout)) {
    if (std::ranges::count(shapes, stage) == 0) shapes.push_back(stage);
  }
  const Index width = kGates * shape.hidden;
  const float bound = usual_bound(shape.hidden);
  for (Index cell = 0; cell < shape.cells(); ++cell) {
    const Index layer = cell / shape.directions();
    const auto add = [&](std::string_view part, Shape extents) {
      model_info.parameters.push_back({.name = fmt::format("{}.{}_l{}{}", name, part, layer,
                                                           cell % shape.directions() == 1 ? "_reverse" : ""),
                                       .shape = std::move(extents),
                                       .bound = bound});
    };
    add("weight_ih", {width, shape.input_of(layer)});
    add("weight_hh", {width, shape.hidden});
    add("bias_ih", {width});
    add("bias_hh", {width});
    model_info.workload.gru_floats += width * (shape.input_of(layer) + shape.hidden);
  }
  // A cell keeps both projections of its three gates, its states, its output before and after dropout, and a
  // gradient.
  model_info.workload.activation_floats +=
      {10 * shape.cells() * shape.hidden, shape.layers * width * shape.hidden};
}

Recurrent::Recurrent(Device& device, const ModelInfo& model_info, const std::string& name,
                     const GruShape& shape, bool with_dropout)
    : device_(device),
      shape_(shape),
      first_parameter_(model_info.find(name + ".weight_ih_l0")),
      weights_(shape.cells()),
      gradients_(shape.cells()) {
  for (const GruShape& part : stage_shapes(shape, with_dropout)) {
    stages_.push_back({device.make_gru(part),
                       {std::ssize(stages_) * part.cells(), part.cells()},
                       {},
                       Dense(device),
                       Dense(device),
                       Dense(device)});
  }
}

ConstMatrix Recurrent::forward(Parameters& parameters, const Input& input) {
  for (Index cell = 0; cell < shape_.cells(); ++cell) {
    weights_[cell] = cell_at<const float>(first_parameter_ + cell * kCellParameters,
                                          [&](ParameterId id) { return parameters.dense(id); });
  }
  masks_ = input.masks;
  drops_output_ = input.drops_output;
  masks_.apply(device_, 0, input.values, input.values);
  ConstMatrix values = input.values;
  for (Stage& stage : stages_) {
    const Range state = state_of(stage);
    stage.pass = {.weights = std::span(weights_).subspan(stage.cells.first, stage.cells.count),
                  .lanes = input.lanes,
                  .lengths = input.lengths,
                  .input = values,
                  .initial_state = input.initial_state.col_range(state),
                  .output = stage.output.resize(values.rows, shape_.output()),
                  .final_state = input.final_state.col_range(state),
                  .training = input.training,
                  .input_ids = &stage == &stages_.front() && !masks_.active() ? input.ids : nullptr};
    stage.gru->forward(stage.pass);
    values = stage.pass.output;
    if (drops_after(stage)) {
      const Matrix dropped = stage.dropped.resize(values.rows, values.cols);
      masks_.apply(device_, stage.cells.end() / shape_.directions(), values, dropped);
      values = dropped;
    }
  }
  return values;
}

Matrix Recurrent::output_gradient() {
  Stage& last = stages_.back();
  return last.output_gradient.resize(last.output.rows(), last.output.cols());
}

void Recurrent::backward(Parameters& parameters, Matrix input_gradient, Matrix initial_gradient) {
  for (Index index = std::ssize(stages_) - 1; index >= 0; --index) {
    Stage& stage = stages_[index];
    const Matrix gradient = stage.output_gradient.view();
    if (drops_after(stage))
      masks_.apply(device_, stage.cells.end() / shape_.directions(), gradient, gradient);
    for (Index cell = stage.cells.first; cell < stage.cells.end(); ++cell) {
      gradients_[cell] = cell_at<float>(first_parameter_ + cell * kCellParameters,
                                        [&](ParameterId id) { return parameters.gradient(id); });
    }
    stage.gru->backward(
        stage.pass,
        {.output_gradient = gradient,
         .input_gradient = index == 0
                               ? input_gradient
                               : stages_[index - 1].output_gradient.resize(gradient.rows, gradient.cols),
         .initial_gradient = initial_gradient.col_range(state_of(stage)),
         .weight_gradients = std::span(gradients_).subspan(stage.cells.first, stage.cells.count)});
    for (Index part = stage.cells.first * kCellParameters; part < stage.cells.end() * kCellParameters;
         ++part) {
      parameters.push(first_parameter_ + part);
    }
  }
  masks_.apply(device_, 0, input_gradient, input_gradient);
}

}  // namespace congru
