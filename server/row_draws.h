#pragma once

#include <span>

#include "job/model_info.h"
#include "ops/cpu/kernels.h"

namespace congru {

// A table's starting rows. Each is a function of the seed, the table's name and its id, so it is the same on
// any server, and when the store gains a parameter.
class RowDraws {
 public:
  RowDraws(const ParameterSpec& table, Index seed);

  void set_distribution(const Distribution& distribution) { distribution_ = distribution; }
  // Into those rows of `out`, on the host.
  void draw(Ids ids, Ids rows, Matrix out) const;

 private:
  void draw_by(const Distribution& distribution, Index id, std::span<float> row) const;

  void (*draw_uniform_)(const cpu::UniformRows&) = cpu::best_kernels().draw_rows;
  float bound_;
  std::optional<Distribution> distribution_;
  std::uint32_t seed_;
  std::uint32_t name_key_;
};

}  // namespace congru
