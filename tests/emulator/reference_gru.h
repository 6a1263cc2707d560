#pragma once

#include <array>
#include <vector>

#include "tests/emulator/numbers.h"

// The GRU of cuDNN's reference manual, under the manual's names, with no code or formula of Congru's:
//   r = sigmoid(Wr x + bWr + Rr h + bRr)       i = sigmoid(Wi x + bWi + Ri h + bRi)
//   n = tanh(Wn x + bWn + r * (Rn h + bRn))    h' = (1 - i) * n + i * h

namespace congru::emulator {

using Floats = std::vector<float>;

// One direction of one layer, by cuDNN's linLayerID: Wr, Wi, Wn, Rr, Ri, Rn. Matrices are row-major.
struct PseudoLayer {
  std::array<Floats, 6> matrices;
  std::array<Floats, 6> biases;
};

struct GruProblem {
  int input = 0;
  int hidden = 0;
  int layers = 0;
  int directions = 0;
  int steps = 0;
  std::vector<int> lengths;
  Format factors = Format::kFloat;  // What products round their factors to.
  Format states = Format::kFloat;   // What each step rounds its state to.

  int batch() const { return static_cast<int>(lengths.size()); }
  int input_of(int layer) const { return layer == 0 ? input : directions * hidden; }
};

// Sequences are [steps, batch, width] with zeros as padding, and states are [pseudo-layers, batch, hidden].
class ReferenceGru {
 public:
  ReferenceGru(GruProblem problem, std::vector<PseudoLayer> weights);

  // Returns y, and turns hx into hy.
  Floats forward(Floats x, Floats& state);
  // Returns dx, and turns dhy into dhx.
  Floats backward_data(Floats dy, Floats& state_gradient);
  void add_weight_gradients(std::vector<PseudoLayer>& sums) const;

 private:
  // What one pseudo-layer keeps for backward. All but `x` are [steps, batch, hidden].
  struct Saved {
    Floats x, h, r, i, n;
    std::array<Floats, 6> linear;     // Each matrix's product, plus its bias.
    std::array<Floats, 6> gradients;  // Of those.
  };

  void forward_cell(int cell, const Floats& x, float* h, Floats& y);
  void backward_cell(int cell, const Floats& dy, float* dh, Floats& dx);
  int time_of(int cell, int turn) const;

  GruProblem problem_;
  std::vector<PseudoLayer> weights_;
  std::vector<Saved> saved_;
};

}  // namespace congru::emulator
