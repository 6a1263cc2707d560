#include "ops/cuda/persistent_gru.h"

#include <limits>

#include "base/error.h"

namespace congru::cuda {
namespace {

// Its old contents are not needed.
Matrix matrix_in(Dense& room, Index rows, Index cols) {
  room.resize(0, 0);
  return room.resize(rows, cols);
}

}  // namespace

PersistentGru::PersistentGru(Device& device, Stream& stream, const GruShape& shape, Index teams)
    : device_(device), stream_(stream), shape_(shape), teams_(teams) {
  for (Index layer = 0; layer < shape.layers; ++layer)
    layers_.push_back({Dense(device), Dense(device), Dense(device), Dense(device)});
}

ConstMatrix PersistentGru::input_of(const GruForward& pass, Index layer) const {
  return layer == 0 ? pass.input : layers_[layer - 1].output.view();
}

Recurrence PersistentGru::recurrence_of(const GruForward& pass, Index layer) {
  Layer& own = layers_[layer];
  const Index rows = shape_.directions() * pass.input.rows;
  expect(rows <= std::numeric_limits<int>::max(), "fewer than 2^30 tokens in a batch");
  const Index first_cell = layer * shape_.directions();
  const auto for_backward = [&](Dense& room) {
    return pass.training ? matrix_in(room, rows, shape_.hidden).data : nullptr;
  };
  return {.hidden = static_cast<int>(shape_.hidden),
          .directions = static_cast<int>(shape_.directions()),
          .lanes = static_cast<int>(pass.lanes),
          .steps = static_cast<int>(pass.steps()),
          .weights = {pass.weights[first_cell], pass.weights[first_cell + shape_.directions() - 1]},
          .initial_state = pass.initial_state.col_range(state_of(layer)),
          .final_state = pass.final_state.col_range(state_of(layer)),
          .output = layer + 1 == shape_.layers ? pass.output.data
                                               : matrix_in(own.output, pass.input.rows, shape_.output()).data,
          .gates = matrix_in(own.gates, rows, kGates * shape_.hidden).data,
          .earlier_states = for_backward(own.earlier_states),
          .recurrent_candidates = for_backward(own.recurrent_candidates)};
}

void PersistentGru::forward(const GruForward& pass) {
  if (pass.lanes == 0) return;
  expect(pass.output.contiguous(), "contiguous sequences");
  for (Index layer = 0; layer < shape_.layers; ++layer) {
    const Recurrence recurrence = recurrence_of(pass, layer);
    const ConstMatrix input = input_of(pass, layer);
    for (Index direction = 0; direction < shape_.directions(); ++direction) {
      device_.multiply({.left = input,
                        .right = {recurrence.weights.at(direction).input, kGates * shape_.hidden, input.cols},
                        .right_transposed = true,
                        .out = layers_[layer].gates.view().row_range({direction * input.rows, input.rows})});
    }
    recur_forward(stream_, recurrence, pass.lengths, teams_);
  }
}

void PersistentGru::backward(const GruForward& pass, const GruBackward& gradients) {
  const Index width = kGates * shape_.hidden;
  if (pass.lanes == 0) {
    for (Index cell = 0; cell < shape_.cells(); ++cell) {
      const GruCell<float>& out = gradients.weight_gradients[cell];
      device_.zero({out.input, width, shape_.input_of(cell / shape_.directions())});
      device_.zero({out.recurrent, width, shape_.hidden});
      for (float* const bias : {out.input_bias, out.recurrent_bias}) device_.zero({bias, 1, width});
    }
    return;
  }
  expect(gradients.output_gradient.contiguous(), "contiguous sequences");
  const Index rows = pass.input.rows;
  const Matrix recurrent_gradients = matrix_in(recurrent_gradients_, shape_.directions() * rows, width);
  const Matrix bias_parts = matrix_in(bias_parts_, shape_.directions() * pass.lanes, 2 * width);
  const Matrix between_layers = matrix_in(between_layers_, shape_.layers > 1 ? rows : 0, shape_.output());
  for (Index layer = shape_.layers - 1; layer >= 0; --layer) {
    const Recurrence recurrence = recurrence_of(pass, layer);
    recur_backward(
        stream_, recurrence,
        {.output = layer + 1 == shape_.layers ? gradients.output_gradient.data : between_layers.data,
         .final_state = gradients.final_gradient.col_range(state_of(layer)),
         .initial_state = gradients.initial_gradient.col_range(state_of(layer)),
         .recurrent_gates = recurrent_gradients.data,
         .bias_parts = bias_parts.data},
        pass.lengths, teams_);
    const ConstMatrix input = input_of(pass, layer);
    for (Index direction = 0; direction < shape_.directions(); ++direction) {
      const GruCell<float>& out = gradients.weight_gradients[layer * shape_.directions() + direction];
      const Range own_rows{direction * rows, rows};
      const ConstMatrix gate_gradients = layers_[layer].gates.view().row_range(own_rows);
      device_.multiply({.left = gate_gradients,
                        .right = {recurrence.weights.at(direction).input, width, input.cols},
                        .out = layer == 0 ? gradients.input_gradient : between_layers,
                        .write = direction == 0 ? Write::kAssign : Write::kAdd});
      device_.multiply({.left = gate_gradients,
                        .left_transposed = true,
                        .right = input,
                        .out = {out.input, width, input.cols}});
      device_.multiply({.left = recurrent_gradients.row_range(own_rows),
                        .left_transposed = true,
                        .right = layers_[layer].earlier_states.view().row_range(own_rows),
                        .out = {out.recurrent, width, shape_.hidden}});
      const ConstMatrix parts = bias_parts.row_range({direction * pass.lanes, pass.lanes});
      device_.sum_columns(parts.col_range({0, width}), out.input_bias, Write::kAssign);
      device_.sum_columns(parts.col_range({width, width}), out.recurrent_bias, Write::kAssign);
    }
  }
}

}  // namespace congru::cuda
