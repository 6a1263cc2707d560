#include "ops/check_values.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/random.h"

namespace congru {

Matrix CheckMatrices::random(Index rows, Index cols, double lowest, double spread) {
  std::vector<float> values(rows * cols);
  for (float& value : values)
    value = static_cast<float>(lowest + spread * random_fraction(1, RandomUse::kWeights, 0, drawn_++));
  const Matrix made = zeros(rows, cols);
  matrices_.back().upload(values);
  return made;
}

CheckValues CheckMatrices::values() const {
  constexpr Index kMostValues = 1 << 16;
  CheckValues all;
  for (const Dense& matrix : matrices_) {
    const std::vector<float> whole = matrix.to_host();
    // An odd distance does not keep to the same few columns.
    const Index distance = divide_up(std::ssize(whole), kMostValues) | 1;
    std::vector<float>& kept = all.emplace_back();
    for (Index at = 0; at < std::ssize(whole); at += distance) kept.push_back(whole[at]);
  }
  return all;
}

void CheckMatrices::zero_all() {
  for (Dense& matrix : matrices_) device_.zero(matrix.view());
}

std::optional<std::string> disagreement(const CheckValues& actual, const CheckValues& on_cpu,
                                        Precision precision) {
  // Of the largest value in a matrix. TF32 keeps 10 bits of each factor, and bfloat16 keeps 7.
  const float tolerance = std::array{1e-4F, 1e-2F, 6e-2F}.at(static_cast<std::size_t>(precision));
  for (std::size_t part = 0; part < on_cpu.size(); ++part) {
    const std::vector<float>& expected = on_cpu[part];
    const float scale = std::abs(std::ranges::max(expected, {}, [](float value) { return std::abs(value); }));
    for (std::size_t at = 0; at < expected.size(); ++at) {
      if (std::abs(actual[part][at] - expected[at]) <= tolerance * scale) continue;
      return fmt::format("gives {} where the CPU gives {}", actual[part][at], expected[at]);
    }
  }
  return std::nullopt;
}

Error failed_check(const std::string& finding) {
  return Error(
      "the check at start failed: {}; try another GPU or --device cpu, and check the driver and "
      "libraries that `congru devices` lists",
      finding);
}

}  // namespace congru
