#include "ops/optimizer.h"

#include <cmath>

namespace congru {

int Optimizer::moments() const {
  if (is_plain_sum()) return 0;
  if (kind == OptimizerKind::kSgd) return momentum == 0 ? 0 : 1;
  return kind == OptimizerKind::kAdagrad ? 1 : 2;
}

UpdateRule Optimizer::rule(Index step, double rate, double scale) const {
  const auto steps = static_cast<double>(step);
  return {.kind = kind,
          .moments = moments(),
          .scale = static_cast<float>(scale),
          .rate = static_cast<float>(rate),
          .momentum = static_cast<float>(momentum),
          .weight_decay = static_cast<float>(weight_decay),
          .adam_step_size = static_cast<float>(rate / (1 - std::pow(kAdamBeta1, steps))),
          .adam_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(kAdamBeta2, steps)))};
}

}  // namespace congru
