#include "tests/emulator/reference_gru.h"

#include <algorithm>
#include <cmath>

namespace congru::emulator {
namespace {

enum Linear { kWr, kWi, kWn, kRr, kRi, kRn };

double logistic(double x) { return 0.5 + 0.5 * std::tanh(0.5 * x); }

// out[rows, outputs] = in[rows, inputs] * matrix^T + bias
void apply(const Floats& matrix, const Floats& bias, const float* in, int rows, float* out) {
  const auto outputs = static_cast<int>(bias.size());
  const auto inputs = static_cast<int>(matrix.size()) / outputs;
  for (int row = 0; row < rows; ++row) std::ranges::copy(bias, out + static_cast<std::size_t>(row) * outputs);
  gemm(true, false, outputs, rows, inputs, 1, matrix.data(), inputs, in, inputs, 1, out, outputs);
}

// in[rows, inputs] += out[rows, outputs] * matrix
void apply_transposed(const Floats& matrix, const Floats& out, int rows, float* in) {
  const auto outputs = static_cast<int>(out.size() / rows);
  const auto inputs = static_cast<int>(matrix.size()) / outputs;
  gemm(false, false, inputs, rows, outputs, 1, matrix.data(), inputs, out.data(), outputs, 1, in, inputs);
}

}  // namespace

ReferenceGru::ReferenceGru(GruProblem problem, std::vector<PseudoLayer> weights)
    : problem_(std::move(problem)), weights_(std::move(weights)), saved_(weights_.size()) {
  for (PseudoLayer& layer : weights_) {
    for (Floats& matrix : layer.matrices) matrix = rounded(std::move(matrix), problem_.factors);
  }
}

int ReferenceGru::time_of(int cell, int turn) const {
  return cell % problem_.directions == 0 ? turn : problem_.steps - 1 - turn;
}

Floats ReferenceGru::forward(Floats x, Floats& state) {
  const std::size_t state_size = static_cast<std::size_t>(problem_.batch()) * problem_.hidden;
  for (int layer = 0; layer < problem_.layers; ++layer) {
    Floats y(problem_.steps * state_size * problem_.directions);
    for (int cell = layer * problem_.directions; cell < (layer + 1) * problem_.directions; ++cell)
      forward_cell(cell, x, &state[cell * state_size], y);
    x = std::move(y);
  }
  return x;
}

// A sequence's state stands still in its padding, so the reverse direction starts at its own last step.
void ReferenceGru::forward_cell(int cell, const Floats& x, float* h, Floats& y) {
  const auto& [matrices, biases] = weights_[cell];
  const int batch = problem_.batch();
  const std::size_t hidden = problem_.hidden;
  const std::size_t step_size = batch * hidden;
  Saved& saved = saved_[cell];
  saved.x = rounded(x, problem_.factors);
  saved.h = saved.r = saved.i = saved.n = Floats(problem_.steps * step_size);
  saved.linear.fill(saved.h);
  auto& linear = saved.linear;
  for (const int id : {kWr, kWi, kWn})
    apply(matrices[id], biases[id], saved.x.data(), problem_.steps * batch, linear[id].data());
  for (int turn = 0; turn < problem_.steps; ++turn) {
    const int time = time_of(cell, turn);
    const std::size_t first = time * step_size;
    std::copy_n(h, step_size, &saved.h[first]);
    const Floats factor = rounded(Floats(h, h + step_size), problem_.factors);
    for (const int id : {kRr, kRi, kRn})
      apply(matrices[id], biases[id], factor.data(), batch, &linear[id][first]);
    for (std::size_t unit = 0; unit < step_size; ++unit) {
      if (time >= problem_.lengths[unit / hidden]) continue;
      const std::size_t at = first + unit;
      const double r = logistic(double{linear[kWr][at]} + linear[kRr][at]);
      const double i = logistic(double{linear[kWi][at]} + linear[kRi][at]);
      auto n = static_cast<float>(std::tanh(linear[kWn][at] + r * linear[kRn][at]));
      // PTX's tanh.approx is good to about 2^-11 of its value, as TF32 is.
      h[unit] = rounded(static_cast<float>((1 - i) * n + i * h[unit]), problem_.states);
      y[(at / hidden * problem_.directions + cell % problem_.directions) * hidden + at % hidden] = h[unit];
      saved.r[at] = static_cast<float>(r);
      saved.i[at] = static_cast<float>(i);
      saved.n[at] = n;
    }
  }
}

Floats ReferenceGru::backward_data(Floats dy, Floats& state_gradient) {
  const std::size_t batch = problem_.batch();
  for (int layer = problem_.layers - 1; layer >= 0; --layer) {
    Floats dx(problem_.steps * batch * problem_.input_of(layer));
    for (int cell = layer * problem_.directions; cell < (layer + 1) * problem_.directions; ++cell)
      backward_cell(cell, dy, &state_gradient[cell * batch * problem_.hidden], dx);
    dy = rounded(std::move(dx), problem_.states);
  }
  return dy;
}

void ReferenceGru::backward_cell(int cell, const Floats& dy, float* dh, Floats& dx) {
  const auto& matrices = weights_[cell].matrices;
  const int batch = problem_.batch();
  const std::size_t hidden = problem_.hidden;
  const std::size_t step_size = batch * hidden;
  Saved& saved = saved_[cell];
  auto& gradients = saved.gradients;
  gradients.fill(Floats(saved.h.size()));
  for (int turn = problem_.steps - 1; turn >= 0; --turn) {
    const int time = time_of(cell, turn);
    const std::size_t first = time * step_size;
    for (std::size_t unit = 0; unit < step_size; ++unit) {
      if (time >= problem_.lengths[unit / hidden]) continue;
      const std::size_t at = first + unit;
      const double r = saved.r[at];
      const double i = saved.i[at];
      const double n = saved.n[at];
      const double total =
          double{dh[unit]} +
          dy[(at / hidden * problem_.directions + cell % problem_.directions) * hidden + at % hidden];
      const double inside_tanh = total * (1 - i) * (1 - n) * (1 + n);
      gradients[kWn][at] = static_cast<float>(inside_tanh);
      gradients[kRn][at] = static_cast<float>(inside_tanh * r);
      gradients[kWr][at] = gradients[kRr][at] =
          static_cast<float>(inside_tanh * saved.linear[kRn][at] * (r - r * r));
      gradients[kWi][at] = gradients[kRi][at] = static_cast<float>(total * (saved.h[at] - n) * (i - i * i));
      dh[unit] = static_cast<float>(total * i);
    }
    for (const int id : {kRr, kRi, kRn}) {
      const float* const step = &gradients[id][first];
      apply_transposed(matrices[id], rounded(Floats(step, step + step_size), problem_.factors), batch, dh);
    }
  }
  for (const int id : {kWr, kWi, kWn})
    apply_transposed(matrices[id], rounded(gradients[id], problem_.factors), problem_.steps * batch,
                     dx.data());
}

void ReferenceGru::add_weight_gradients(std::vector<PseudoLayer>& sums) const {
  const int rows = problem_.steps * problem_.batch();
  const int hidden = problem_.hidden;
  for (std::size_t cell = 0; cell < sums.size(); ++cell) {
    const Saved& saved = saved_[cell];
    const Floats h = rounded(saved.h, problem_.factors);
    for (int id = kWr; id <= kRn; ++id) {
      const Floats& in = id < kRr ? saved.x : h;
      const Floats& out = saved.gradients[id];
      const auto inputs = static_cast<int>(in.size() / rows);
      gemm(false, true, inputs, hidden, rows, 1, in.data(), inputs, rounded(out, problem_.factors).data(),
           hidden, 1, sums[cell].matrices[id].data(), inputs);
      for (std::size_t at = 0; at < out.size(); ++at) sums[cell].biases[id][at % hidden] += out[at];
    }
  }
}

}  // namespace congru::emulator
