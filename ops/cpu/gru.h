#pragma once

#include <vector>

#include "ops/cpu/fixed_weights.h"
#include "ops/cpu/thread_pool.h"
#include "ops/cpu/token_products.h"
#include "ops/dense.h"

namespace congru::cpu {

// All inputs are projected before the time loop, and the weights' gradients are formed after it. Inside it,
// each thread keeps to its own hidden units, so its part of the packed recurrent weights stays in its cache.
class CpuGru final : public Gru {
 public:
  // `fixed` may be null.
  CpuGru(Device& device, const Kernels& kernels, ThreadPool& pool, FixedWeights* fixed,
         const GruShape& shape);

  void forward(const GruForward& pass) override;
  void backward(const GruForward& pass, const GruBackward& gradients) override;

 private:
  // What forward leaves for backward.
  struct Trace {
    Dense gates;      // [steps * lanes, 3 * hidden]
    Dense recurrent;  // [steps * lanes, 3 * hidden]
    Dense states;     // [(steps + 1) * lanes, hidden], in time order whatever the direction.
  };
  class Walk;

  void forward_cell(const GruForward& pass, Index cell, ConstMatrix input, Matrix output);
  void backward_cell(const GruForward& pass, const GruBackward& gradients, Index cell,
                     ConstMatrix output_gradient);
  std::array<const float*, kGates> recurrent_panels(const float* weights, Index lanes);
  void project_input(const GruForward& pass, Index cell, ConstMatrix input, Matrix gates);
  void backward_of_input(const GruForward& pass, Index cell, GruCell<float> into, Matrix input_gradient,
                         Write write);
  bool has_repeats(const GruForward& pass, Index cell) const;
  ConstMatrix input_of(const GruForward& pass, Index layer) const;
  // Calls `work` with ranges of hidden units, in whole panels, on several threads.
  template <class Work>
  void share_units(Index lanes, const Work& work);
  // Multiplies panel by panel, so that each is read from memory once for all lanes.
  void multiply_units(ConstMatrix left, const float* panels, Range units, Matrix out,
                      ConstMatrix addend) const;

  Device& device_;
  const Kernels& kernels_;
  ThreadPool& pool_;
  FixedWeights* fixed_;
  std::map<const float*, TokenProducts> token_products_;  // By the weights.
  GruShape shape_;
  std::vector<Trace> traces_;
  std::vector<Dense> between_;            // The output of each layer but the last...
  std::vector<Dense> between_gradients_;  // ...and its gradient.
  Dense panels_;
  Dense carried_;
  // For an input with repeats: where each id first occurs, and a row for each id.
  std::vector<Index> first_rows_;
  Dense distinct_input_{device_};
  Dense distinct_gates_{device_};
};

}  // namespace congru::cpu
