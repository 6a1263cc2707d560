#include "ops/optimizer.h"

#include <cmath>

namespace congru {
namespace {

Smoothing smoothing(double keep) { return {static_cast<float>(keep), static_cast<float>(1 - keep)}; }

double usual_epsilon(OptimizerKind kind) {
  return kind == OptimizerKind::kAdam ? 1e-8 : kind == OptimizerKind::kAdadelta ? 1e-6 : 1e-10;
}

}  // namespace

int Optimizer::moments() const {
  if (is_plain_sum()) return 0;
  if (kind == OptimizerKind::kSgd) return momentum == 0 ? 0 : 1;
  return kind == OptimizerKind::kAdam || kind == OptimizerKind::kAdadelta ? 2 : 1;
}

UpdateRule Optimizer::rule(Index step, double rate, double scale) const {
  const auto steps = static_cast<double>(step);
  return {.kind = kind,
          .moments = moments(),
          .scale = static_cast<float>(maximize ? -scale : scale),
          .rate = static_cast<float>(rate / (1 + (steps - 1) * rate_decay)),
          .momentum = static_cast<float>(momentum),
          .weight_decay = static_cast<float>(weight_decay),
          .adam_step_size = static_cast<float>(rate / (1 - std::pow(beta1, steps))),
          .adam_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, steps))),
          .first = smoothing(beta1),
          .second = smoothing(beta2),
          .epsilon = static_cast<float>(epsilon.value_or(usual_epsilon(kind))),
          .initial_squares = static_cast<float>(initial_accumulator),
          // PyTorch starts the momentum from the whole first gradient.
          .undamped = static_cast<float>(step == 1 || momentum == 0 ? 1 : 1 - dampening),
          .nesterov = nesterov,
          .decoupled = decoupled};
}

}  // namespace congru
