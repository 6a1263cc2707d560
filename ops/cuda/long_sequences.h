#pragma once

#include <array>
#include <memory>
#include <vector>

#include "ops/dense.h"

namespace congru::cuda {

// Lifts cuDNN's limit of 65,535 time steps, for passes without backward. No job trains on more. A longer
// batch is run one cell, one lane and one part of the steps at a time, which also serves the reverse
// direction.
class LongSequences final : public Gru {
 public:
  // `gru` gets all other batches.
  LongSequences(Device& device, const GruShape& shape, std::unique_ptr<Gru> gru)
      : device_(device), shape_(shape), gru_(std::move(gru)) {}

  void forward(const GruForward& pass) override;
  void backward(const GruForward& pass, const GruBackward& gradients) override {
    gru_->backward(pass, gradients);
  }

 private:
  // `in` and `out` are those of the cell's layer.
  void run_lane(const GruForward& pass, Gru& one_cell, Index cell, Index lane, ConstMatrix in, Matrix out);

  Device& device_;
  GruShape shape_;
  std::unique_ptr<Gru> gru_;
  std::array<Dense, 2> layer_outputs_{Dense(device_), Dense(device_)};
  std::vector<Index> rows_;
  Dense part_input_{device_};
  Dense part_output_{device_};
  Dense state_{device_};
  Dense next_state_{device_};
};

}  // namespace congru::cuda
