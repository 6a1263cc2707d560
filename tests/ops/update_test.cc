#include <array>
#include <cmath>

#include "tests/support/devices.h"
#include "tests/support/grid.h"

namespace congru::test {
namespace {

CONGRU_ON_EVERY_DEVICE(Updates);

constexpr double kRate = 0.05;
constexpr double kScale = 0.25;

// As PyTorch's documentation gives them.
void plain_update(const Optimizer& optimizer, Index step, double gradient, double& weight, double& first,
                  double& second) {
  const double decayed = gradient + optimizer.weight_decay * weight;
  switch (optimizer.kind) {
    case OptimizerKind::kSgd:
      first = optimizer.momentum * first + decayed;
      weight -= kRate * first;
      break;
    case OptimizerKind::kAdam:
      first = 0.9 * first + 0.1 * gradient;
      second = 0.999 * second + 0.001 * gradient * gradient;
      weight -= kRate * optimizer.weight_decay * weight;
      weight -= kRate * first / (1 - std::pow(0.9, step)) /
                (std::sqrt(second / (1 - std::pow(0.999, step))) + 1e-8);
      break;
    case OptimizerKind::kAdagrad:
      first += decayed * decayed;
      weight -= kRate * decayed / (std::sqrt(first) + 1e-10);
      break;
    case OptimizerKind::kRowWiseAdagrad:
      FAIL() << "it is no formula of one value";
    case OptimizerKind::kAdd:
      weight += gradient;
      break;
    case OptimizerKind::kAssign:
      weight = gradient;
      break;
    case OptimizerKind::kAdadelta:
      first = 0.9 * first + 0.1 * decayed * decayed;
      const double delta = std::sqrt(second + 1e-6) / std::sqrt(first + 1e-6) * decayed;
      second = 0.9 * second + 0.1 * delta * delta;
      weight -= kRate * delta;
  }
}

// Each list is one step's rows. An empty list stands for a dense update.
void check_steps(Device& device, const Optimizer& optimizer, Index cols,
                 const std::vector<std::vector<Index>>& steps) {
  constexpr Index kRows = 12;
  Random random;
  std::array plain{random.grid(kRows, cols), Grid(kRows, cols), Grid(kRows, cols)};
  std::array slots{put(device, plain[0]), put(device, plain[1]), put(device, plain[2])};
  const auto slot = [&](int index) {
    return index <= optimizer.moments() ? slots.at(index).view() : Matrix{};
  };
  Index step = 0;
  for (const std::vector<Index>& rows : steps) {
    const Grid gradient = random.grid(rows.empty() ? kRows : std::ssize(rows), cols);
    device.update({optimizer.rule(++step, kRate, kScale), put(device, gradient).view(), rows, slot(0),
                   slot(1), slot(2)});
    for (Index at = 0; at < gradient.rows * cols; ++at) {
      const Index row = rows.empty() ? at / cols : rows[at / cols];
      plain_update(optimizer, step, kScale * gradient.values[at], plain[0](row, at % cols),
                   plain[1](row, at % cols), plain[2](row, at % cols));
    }
  }
  for (int index = 0; index <= optimizer.moments(); ++index) {
    EXPECT_TRUE(close(get(slots.at(index)), plain.at(index), 2e-6))
        << "optimizer " << static_cast<int>(optimizer.kind) << ", slot " << index << ", width " << cols;
  }
}

constexpr std::array<Optimizer, 9> kOptimizers{{{OptimizerKind::kAdd},
                                                {OptimizerKind::kAssign},
                                                {OptimizerKind::kSgd},
                                                {OptimizerKind::kSgd, 0.9, 0.1},
                                                {OptimizerKind::kAdam},
                                                {OptimizerKind::kAdam, 0, 0.1},
                                                {OptimizerKind::kAdagrad},
                                                {OptimizerKind::kAdagrad, 0, 0.1},
                                                {OptimizerKind::kAdadelta, 0, 0.1}}};

TEST_P(Updates, Dense) {
  for (const Optimizer& optimizer : kOptimizers) check_steps(device(), optimizer, 37, {{}, {}, {}, {}});
}

TEST_P(Updates, LazyOnesLeaveOtherRowsAlone) {
  for (const Optimizer& optimizer : kOptimizers) {
    for (const Index cols : {1, 3, 37})
      check_steps(device(), optimizer, cols, {{11, 0, 4}, {4}, {1, 2, 3, 4, 5, 11}});
  }
}

// A shard pads its dense pieces with zeros, and relies on this.
TEST_P(Updates, ZeroWeightsWithZeroGradientsStayZero) {
  for (const Optimizer& optimizer : kOptimizers) {
    std::array zeros{Dense(device(), 2, 5), Dense(device(), 2, 5), Dense(device(), 2, 5),
                     Dense(device(), 2, 5)};
    device().update(
        {optimizer.rule(1, 1, 1), zeros[0].view(), {}, zeros[1].view(), zeros[2].view(), zeros[3].view()});
    EXPECT_TRUE(close(get(zeros[1]), Grid(2, 5), 0));
  }
}

}  // namespace
}  // namespace congru::test
