#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "ops/matrix.h"

namespace congru {

// kAdd and kAssign are the store's plain sums, which are added to the weights or take their place.
// kRowWiseAdagrad keeps one sum for each row of a table, of the mean of its squares. Only a CPU has it.
enum class OptimizerKind : std::uint8_t { kSgd, kAdam, kAdagrad, kAdadelta, kAdd, kAssign, kRowWiseAdagrad };

// The weights of a running mean's old value and of the new one.
struct Smoothing {
  float keep = 0;
  float take = 1;

  bool operator==(const Smoothing&) const = default;
};

// The scalars of one update.
struct UpdateRule {
  OptimizerKind kind = OptimizerKind::kSgd;
  int moments = 0;
  float scale = 1;  // Multiplies the gradient first.
  float rate = 0;
  float momentum = 0;
  float weight_decay = 0;
  float adam_step_size = 0;   // The rate over the first moment's bias correction.
  float adam_correction = 1;  // One over the root of the second moment's.
  Smoothing first{};          // Of Adam's first moment, and of both of Adadelta's.
  Smoothing second{};
  float epsilon = 0;
  float initial_squares = 0;
  float undamped = 1;  // The share of the gradient that goes into SGD's momentum.
  bool nesterov = false;
  bool decoupled = true;  // Adam's weight decay. Otherwise it is added to the gradient.

  bool operator==(const UpdateRule&) const = default;
};

// The arguments and their defaults are torch.optim's.
struct Optimizer {
  OptimizerKind kind = OptimizerKind::kAdam;
  double momentum = 0;
  double weight_decay = 0;
  double dampening = 0;
  bool nesterov = false;
  double beta1 = 0.9;  // Also Adadelta's rho.
  double beta2 = 0.999;
  std::optional<double> epsilon;  // By default, the kind's.
  double rate_decay = 0;
  double initial_accumulator = 0;
  bool maximize = false;
  bool decoupled = true;  // Adam is AdamW.

  bool is_plain_sum() const { return kind == OptimizerKind::kAdd || kind == OptimizerKind::kAssign; }
  // The kinds of state for each weight: 0, 1 or 2.
  int moments() const;
  // The floats of each kind of state, for a row of that many weights.
  Index moment_cols(Index cols) const { return kind == OptimizerKind::kRowWiseAdagrad ? 1 : cols; }
  // `step` counts from 1.
  UpdateRule rule(Index step, double rate, double scale) const;
};

// How the sum of a step's gradients becomes what the optimizer gets.
struct Clipping {
  double limit = 0;    // On the norm after the division. 0 is none.
  double divisor = 1;  // Such as the number of tokens.
};

// A count of 0, as of an empty slice, leaves the sum as it is.
inline Clipping mean_over(Index count, double limit) {
  return {limit, static_cast<double>(count > 0 ? count : 1)};
}

CONGRU_HOST_DEVICE inline double gradient_norm(Clipping clipping, double squares) {
  return sqrt(squares) / clipping.divisor;
}

// What the sum is multiplied by, given the sum of its squares.
CONGRU_HOST_DEVICE inline double gradient_scale(Clipping clipping, double squares) {
  const double shrinking = clipping.limit / (gradient_norm(clipping, squares) + 1e-6);
  return (clipping.limit > 0 && shrinking < 1 ? shrinking : 1) / clipping.divisor;
}

// Row i of the gradient updates row rows[i] of the weights and moments; the others stay as they are. Without
// `rows` it updates row i. Moments that the rule does not use are absent.
struct Update {
  UpdateRule rule;
  ConstMatrix gradient;
  Ids rows;
  Matrix weights;
  Matrix first_moment;
  Matrix second_moment;
  const float* scale = nullptr;  // On the device. If given, it replaces the rule's.
};

}  // namespace congru
