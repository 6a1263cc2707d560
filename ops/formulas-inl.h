// The element-wise arithmetic of every back end. A back end includes this inside its own namespace, once for
// each instruction set, after it has defined:
//   Real             a float or a vector of them, with + - * /
//   real(x)          a Real from a float
//   exp_of, sqrt_of  of a Real
//   where_positive   (test, value): 0 where test <= 0, and else value
//   CONGRU_FORMULA   the attributes of an inline function

CONGRU_FORMULA Real sigmoid(Real x) { return real(1) / (real(1) + exp_of(real(0) - x)); }
CONGRU_FORMULA Real tanh_of(Real x) { return real(2) * sigmoid(x + x) - real(1); }

CONGRU_FORMULA Real value_of(Formula formula, Real first, Real second, Real third) {
  switch (formula) {
    case Formula::kTanh:
      return tanh_of(first);
    case Formula::kTanhGradient:
      return first * (real(1) - second * second);
    case Formula::kRelu:
      return where_positive(first, first);
    case Formula::kReluGradient:
      return where_positive(second, first);
    case Formula::kGated:
      return first * sigmoid(second);
    case Formula::kGateGradient: {
      const Real open = sigmoid(second);
      return first * third * open * (real(1) - open);
    }
    default:
      return first;
  }
}

struct Gates {
  Real reset;
  Real update;
  Real candidate;
};

// Both projections include their bias.
CONGRU_FORMULA Gates activate(Gates input, Gates recurrent) {
  const Real reset = sigmoid(input.reset + recurrent.reset);
  return {reset, sigmoid(input.update + recurrent.update),
          tanh_of(input.candidate + reset * recurrent.candidate)};
}

CONGRU_FORMULA Real next_state(Gates gates, Real state) {
  return gates.candidate + gates.update * (state - gates.candidate);
}

// With respect to the input projection. The recurrent one's differs in the candidate, by the factor `reset`.
CONGRU_FORMULA Gates gate_gradients(Gates gates, Real recurrent_candidate, Real state, Real next_gradient) {
  const Real one = real(1);
  const Real candidate = next_gradient * (one - gates.update) * (one - gates.candidate * gates.candidate);
  return {candidate * recurrent_candidate * gates.reset * (one - gates.reset),
          next_gradient * (state - gates.candidate) * gates.update * (one - gates.update), candidate};
}

struct Trained {
  Real weight;
  Real first_moment;
  Real second_moment;
};

CONGRU_FORMULA Real running_mean(Real mean, Real value, Smoothing smoothing) {
  return real(smoothing.keep) * mean + real(smoothing.take) * value;
}

CONGRU_FORMULA Trained updated(const UpdateRule& rule, Trained old, Real raw_gradient) {
  const Real scaled = raw_gradient * real(rule.scale);
  if (rule.kind == OptimizerKind::kAdam) {
    const Real gradient = rule.decoupled ? scaled : scaled + real(rule.weight_decay) * old.weight;
    const Real mean = running_mean(old.first_moment, gradient, rule.first);
    const Real square = running_mean(old.second_moment, gradient * gradient, rule.second);
    const Real spread = sqrt_of(square) * real(rule.adam_correction) + real(rule.epsilon);
    const Real decayed = old.weight * real(rule.decoupled ? 1 - rule.rate * rule.weight_decay : 1);
    return {decayed - real(rule.adam_step_size) * mean / spread, mean, square};
  }
  if (rule.kind == OptimizerKind::kAdd) return {old.weight + scaled, old.first_moment, old.second_moment};
  if (rule.kind == OptimizerKind::kAssign) return {scaled, old.first_moment, old.second_moment};
  const Real gradient = scaled + real(rule.weight_decay) * old.weight;
  if (rule.kind == OptimizerKind::kAdagrad) {
    const Real squares = old.first_moment + gradient * gradient;
    return {old.weight - real(rule.rate) * gradient /
                             (sqrt_of(squares + real(rule.initial_squares)) + real(rule.epsilon)),
            squares, old.second_moment};
  }
  if (rule.kind == OptimizerKind::kAdadelta) {
    const Real square = running_mean(old.first_moment, gradient * gradient, rule.first);
    const Real delta =
        gradient * sqrt_of(old.second_moment + real(rule.epsilon)) / sqrt_of(square + real(rule.epsilon));
    return {old.weight - real(rule.rate) * delta, square,
            running_mean(old.second_moment, delta * delta, rule.first)};
  }
  const Real velocity = real(rule.momentum) * old.first_moment + real(rule.undamped) * gradient;
  const Real direction = rule.nesterov ? gradient + real(rule.momentum) * velocity : velocity;
  return {old.weight - real(rule.rate) * direction, velocity, old.second_moment};
}
