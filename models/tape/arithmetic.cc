// The operations that compute each row from the same row of their inputs.

#include "base/error.h"
#include "models/tape/operations.h"
#include "models/tape/runner.h"
#include "ops/linear.h"

namespace congru {
namespace {

void expect_same_shape(Tensor one, Tensor other) {
  expect(one.rows() == other.rows() && one.cols() == other.cols(), "tensors of one shape");
}

// For a function whose slope can be told from its result.
Tensor activation(Tensor in, Formula function, Formula gradient, float factor = 1) {
  const auto forward = [=](const NodeCall& call) {
    call.device().elementwise({function, {call.in()}, call.out(), Write::kAssign, factor});
  };
  const auto backward = [=](const NodeCall& call) {
    const auto [matrix, write] = call.in_gradient();
    const Matrix result = function == Formula::kSame ? Matrix{} : call.out();
    call.device().elementwise({gradient, {call.out_gradient(), result}, matrix, write, factor});
  };
  return in.tape().record({.operation = Operation::kElementwise,
                           .needs_outputs = function != Formula::kSame,
                           .forward = forward,
                           .backward = backward},
                          {in}, shape_of(in));
}

}  // namespace

Tensor linear(Tensor in, Tensor weight, Tensor bias) {
  enum { kIn, kWeight, kBias };
  expect(in.cols() == weight.cols() && (!bias || bias.rows() == weight.rows()),
         "a layer as wide as its input");
  const auto forward = [](const NodeCall& call) {
    linear_forward(call.device(), {call.in(kWeight), call.in(kBias).data}, call.in(kIn), call.out());
  };
  const auto backward = [](const NodeCall& call) {
    const Matrix gradient = call.out_gradient();
    const NodeCall::Gradient of_in = call.in_gradient(kIn);
    const NodeCall::Gradient of_weight = call.in_gradient(kWeight);
    const NodeCall::Gradient of_bias = call.in_gradient(kBias);
    if (call.needs_gradient(kIn))
      linear_backward(call.device(), call.in(kWeight), gradient, of_in.matrix, of_in.write);
    linear_gradients(call.device(), call.in(kIn), gradient, {of_weight.matrix}, of_weight.write);
    if (call.needs_gradient(kBias)) call.device().sum_columns(gradient, of_bias.matrix.data, of_bias.write);
  };
  return in.tape().record({.needs_inputs = true, .forward = forward, .backward = backward},
                          {in, weight, bias}, Shape2d{in.rows(), weight.rows()});
}

Tensor add(Tensor one, Tensor other) {
  expect_same_shape(one, other);
  const auto forward = [](const NodeCall& call) {
    call.device().copy(call.in(0), call.out(), Write::kAssign);
    call.device().copy(call.in(1), call.out(), Write::kAdd);
  };
  const auto backward = [](const NodeCall& call) {
    for (const Index place : {0, 1}) {
      const auto [matrix, write] = call.in_gradient(place);
      if (call.needs_gradient(place)) call.device().copy(call.out_gradient(), matrix, write);
    }
  };
  return one.tape().record({.forward = forward, .backward = backward}, {one, other}, shape_of(one));
}

Tensor scale(Tensor in, float factor) { return activation(in, Formula::kSame, Formula::kSame, factor); }
Tensor tanh(Tensor in) { return activation(in, Formula::kTanh, Formula::kTanhGradient); }
Tensor relu(Tensor in) { return activation(in, Formula::kRelu, Formula::kReluGradient); }

Tensor gated(Tensor values, Tensor gates) {
  enum { kValues, kGateInputs };
  expect_same_shape(values, gates);
  const auto forward = [](const NodeCall& call) {
    call.device().elementwise({Formula::kGated, {call.in(kValues), call.in(kGateInputs)}, call.out()});
  };
  const auto backward = [](const NodeCall& call) {
    const std::array<ConstMatrix, 3> given{call.out_gradient(), call.in(kGateInputs), call.in(kValues)};
    for (const auto& [place, formula] :
         {std::pair{kValues, Formula::kGated}, {kGateInputs, Formula::kGateGradient}}) {
      const auto [matrix, write] = call.in_gradient(place);
      call.device().elementwise({formula, given, matrix, write});
    }
  };
  return values.tape().record(
      {.operation = Operation::kElementwise, .needs_inputs = true, .forward = forward, .backward = backward},
      {values, gates}, shape_of(values));
}

// Backward draws the same mask again.
Tensor dropout(Tensor in) {
  const Dropout mask = in.tape().next_dropout();
  if (mask.rate == 0) return in;
  const auto forward = [mask](const NodeCall& call) { call.device().dropout(mask, call.in(), call.out()); };
  const auto backward = [mask](const NodeCall& call) {
    call.device().dropout(mask, call.out_gradient(), call.in_gradient().matrix);
  };
  return in.tape().record({.operation = Operation::kDropout,
                           .writes = Writes::kOnlyAssigns,
                           .forward = forward,
                           .backward = backward},
                          {in}, shape_of(in));
}

}  // namespace congru
