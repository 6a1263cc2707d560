#include "ops/cuda/persistent_gru.h"

#include <limits>

#include "base/error.h"
#include "ops/cuda/kernels.h"

namespace congru::cuda {
namespace {

// The padding starts as zeros, and stays so.
Index stride_for(Index cols) { return round_up(cols, Products::kWidestAlignment); }

}  // namespace

PersistentGru::PersistentGru(Device& device, Queue& queue, Products& products, const GruShape& shape,
                             Index teams)
    : device_(device), queue_(queue), products_(products), shape_(shape), teams_(teams) {
  for (Index layer = 0; layer < shape.layers; ++layer)
    layers_.push_back({Dense(device), Dense(device), Dense(device), Dense(device), Dense(device)});
  for (Index direction = 0; direction < shape.directions(); ++direction)
    rooms_.push_back({Dense(device), Dense(device), Dense(device), Dense(device)});
}

ConstMatrix PersistentGru::input_of(const GruForward& pass, Index layer) const {
  return layer == 0 ? pass.input : layers_[layer - 1].output.view();
}

Matrix PersistentGru::padded(Dense& buffer, Index direction, Index cols) const {
  return buffer.view()
      .row_range(share(buffer.rows(), shape_.directions(), direction))
      .col_range({0, products_.padded(cols)});
}

Values PersistentGru::input_weight(const GruForward& pass, Index layer, Index direction) {
  return products_.weight({pass.weights[layer * shape_.directions() + direction].input,
                           kGates * shape_.hidden, shape_.input_of(layer)},
                          rooms_[direction].weight);
}

Recurrence PersistentGru::recurrence_of(const GruForward& pass, Index layer) {
  Layer& own = layers_[layer];
  const Index rows = shape_.directions() * pass.input.rows;
  expect(rows <= std::numeric_limits<int>::max(), "fewer than 2^30 tokens in a batch");
  const Index first_cell = layer * shape_.directions();
  const auto for_backward = [&](Dense& room) {
    return pass.training ? room.room_for(rows, stride_for(shape_.hidden)).data : nullptr;
  };
  return {.hidden = static_cast<int>(shape_.hidden),
          .directions = static_cast<int>(shape_.directions()),
          .lanes = static_cast<int>(pass.lanes),
          .steps = static_cast<int>(pass.steps()),
          .gate_stride = static_cast<int>(stride_for(kGates * shape_.hidden)),
          .state_stride = static_cast<int>(stride_for(shape_.hidden)),
          .weights = {pass.weights[first_cell], pass.weights[first_cell + shape_.directions() - 1]},
          .initial_state = pass.initial_state.col_range(state_of(layer)),
          .final_state = pass.final_state.col_range(state_of(layer)),
          .output = layer + 1 == shape_.layers ? pass.output.data
                                               : own.output.room_for(pass.input.rows, shape_.output()).data,
          .gates = own.gates.room_for(rows, stride_for(kGates * shape_.hidden)).data,
          .earlier_states = for_backward(own.earlier_states),
          .recurrent_candidates = for_backward(own.recurrent_candidates)};
}

void PersistentGru::forward(const GruForward& pass) {
  if (pass.lanes == 0) return;
  expect(pass.output.contiguous(), "contiguous sequences");
  for (Index layer = 0; layer < shape_.layers; ++layer) {
    const Recurrence recurrence = recurrence_of(pass, layer);
    const ConstMatrix input = input_of(pass, layer);
    Layer& own = layers_[layer];
    own.input = products_.factor(input, input.rows, own.input_room);
    layer_products_.clear();
    for (Index direction = 0; direction < shape_.directions(); ++direction) {
      layer_products_.push_back({.left = own.input,
                                 .right = input_weight(pass, layer, direction),
                                 .right_transposed = true,
                                 .out = padded(own.gates, direction, kGates * shape_.hidden)});
    }
    products_.multiply_all(layer_products_);
    recur_forward(queue_, recurrence, pass.lengths, teams_);
  }
}

void PersistentGru::copy_bias_gradients(ConstMatrix parts, std::span<const GruCell<float>> cells) {
  const Index width = kGates * shape_.hidden;
  const Matrix sums = bias_sums_.room_for(2 * std::ssize(cells), width);
  sum_columns(queue_, parts, sums.data, Write::kAssign);
  Index row = 0;
  for (const GruCell<float>& cell : cells) {
    for (float* const bias : {cell.input_bias, cell.recurrent_bias})
      queue_.copy({sums.row_range({row++, 1}), Matrix{bias, 1, width}});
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
  const Matrix recurrent_gradients =
      recurrent_gradients_.room_for(shape_.directions() * rows, stride_for(width));
  const Matrix bias_parts = bias_parts_.room_for(pass.lanes, shape_.directions() * 2 * width);
  const Matrix between_layers = between_layers_.room_for(shape_.layers > 1 ? rows : 0, shape_.output());
  for (Index layer = shape_.layers - 1; layer >= 0; --layer) {
    const Recurrence recurrence = recurrence_of(pass, layer);
    recur_backward(
        queue_, recurrence,
        {.output = layer + 1 == shape_.layers ? gradients.output_gradient.data : between_layers.data,
         .final_state = gradients.final_gradient.col_range(state_of(layer)),
         .initial_state = gradients.initial_gradient.col_range(state_of(layer)),
         .recurrent_gates = recurrent_gradients.data,
         .bias_parts = bias_parts.data},
        pass.lengths, teams_);
    const auto cells = gradients.weight_gradients.subspan(layer * shape_.directions(), shape_.directions());
    copy_bias_gradients(bias_parts, cells);
    Layer& own = layers_[layer];
    const Index inputs = shape_.input_of(layer);
    layer_products_.clear();
    for (Index direction = 0; direction < shape_.directions(); ++direction) {
      FactorRooms& rooms = rooms_[direction];
      const Values of_inputs = products_.factor(padded(own.gates, direction, width), rows, rooms.of_inputs);
      const Values of_states =
          products_.factor(padded(recurrent_gradients_, direction, width), rows, rooms.of_states);
      const Values states =
          products_.factor(padded(own.earlier_states, direction, shape_.hidden), rows, rooms.states);
      layer_products_.push_back({.left = of_inputs,
                                 .right = input_weight(pass, layer, direction),
                                 .out = layer == 0 ? gradients.input_gradient : between_layers,
                                 .write = direction == 0 ? Write::kAssign : Write::kAdd});
      layer_products_.push_back({.left = of_inputs,
                                 .left_transposed = true,
                                 .right = own.input,
                                 .out = {cells[direction].input, width, inputs}});
      layer_products_.push_back({.left = of_states,
                                 .left_transposed = true,
                                 .right = states,
                                 .out = {cells[direction].recurrent, width, shape_.hidden}});
    }
    products_.multiply_all(layer_products_);
  }
}

}  // namespace congru::cuda
