#include "server/row_draws.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "job/layout.h"
#include "ops/random.h"

namespace congru {
namespace {

std::uint32_t key_of(std::string_view name) {
  std::uint64_t key = 0;
  for (const char byte : name) key = hash_of_id(static_cast<Index>(key + static_cast<unsigned char>(byte)));
  return static_cast<std::uint32_t>(key);
}

// In (0, 1).
double fraction(std::uint32_t bits) { return (bits + 0.5) * 0x1p-32; }

// By Box and Muller's method.
std::array<double, 4> normal_values(const RandomBits& bits) {
  std::array<double, 4> values{};
  for (std::size_t word = 0; word < values.size(); word += 2) {
    const double radius = std::sqrt(-2 * std::log(fraction(bits[word])));
    const double angle = 2 * std::numbers::pi * fraction(bits[word + 1]);
    values[word] = radius * std::cos(angle);
    values[word + 1] = radius * std::sin(angle);
  }
  return values;
}

std::array<double, 4> uniform_values(const RandomBits& bits) {
  std::array<double, 4> values{};
  for (std::size_t word = 0; word < values.size(); ++word) values[word] = 2 * fraction(bits[word]) - 1;
  return values;
}

}  // namespace

RowDraws::RowDraws(const ParameterSpec& table, Index seed)
    : bound_(table.bound),
      distribution_(table.distribution),
      seed_(low_word(seed)),
      name_key_(key_of(table.name)) {}

void RowDraws::draw(Ids ids, Ids rows, Matrix out) const {
  if (!distribution_ && bound_ != 0)
    return draw_uniform_({random_key(seed_, RandomUse::kRowOfAnyId, 0), name_key_, bound_, ids, rows, out});
  for (std::size_t at = 0; at < ids.size(); ++at) {
    const std::span row(out.row(rows[at]), out.cols);
    distribution_ ? draw_by(*distribution_, ids[at], row) : std::fill(row.begin(), row.end(), 0.0F);
  }
}

// A truncation drops the values outside. The Store refuses one that keeps too few.
void RowDraws::draw_by(const Distribution& distribution, Index id, std::span<float> row) const {
  const auto& [normal, mean, spread, lowest, highest] = distribution;
  auto next = row.begin();
  for (std::uint32_t draw = 0; next != row.end(); ++draw) {
    const RandomBits bits = random_bits(seed_, RandomUse::kRowByDistribution, 0,
                                        {{low_word(id), high_word(id), draw, name_key_}});
    for (const double standard : normal ? normal_values(bits) : uniform_values(bits)) {
      const double value = mean + spread * standard;
      if (next != row.end() && !(value < lowest || value > highest)) *next++ = static_cast<float>(value);
    }
  }
}

}  // namespace congru
