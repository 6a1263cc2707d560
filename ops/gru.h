#pragma once

#include <cstdint>
#include <span>

#include "ops/matrix.h"

namespace congru {

class RowIndex;

constexpr Index kGates = 3;

struct GruShape {
  Index input = 0;
  Index hidden = 0;
  Index layers = 1;
  bool bidirectional = false;

  constexpr Index directions() const { return bidirectional ? 2 : 1; }
  // A cell is one direction of one layer, numbered layer * directions + direction.
  constexpr Index cells() const { return layers * directions(); }
  constexpr Index output() const { return hidden * directions(); }
  constexpr Index input_of(Index layer) const { return layer == 0 ? input : output(); }
  constexpr bool operator==(const GruShape&) const = default;
};

// An optional, quicker way to run a GRU. Graphs are only for training, and take the rest of a step too. cuDNN
// is optional wherever the persistent kernel can take its place.
enum class FastPath : std::uint8_t { kGraphs, kPersistentKernel, kCudnnForLargeBatches };
// If a library refuses a fast path that is on trial, that is an Error. If it refuses one that is on, the
// standard path takes over, with a warning.
enum class FastPathMode : std::uint8_t { kOff, kOnTrial, kOn };

// In PyTorch's layout: the gates reset, update and candidate, one after the other.
template <class T>
struct GruCell {
  T* input;           // [3 * hidden, the layer's input]
  T* recurrent;       // [3 * hidden, hidden]
  T* input_bias;      // [3 * hidden]
  T* recurrent_bias;  // [3 * hidden]
};

// Sequences are contiguous and time-major: row = time * lanes + lane. States are [lanes, cells * hidden].
struct GruForward {
  std::span<const GruCell<const float>> weights;
  Index lanes = 0;
  Ids lengths;  // At least 1 each; empty if every lane is full. Padding must be finite, and has no effect.
  ConstMatrix input;
  ConstMatrix initial_state;  // Absent means zeros.
  Matrix output;              // Zero at padding.
  Matrix final_state;         // May be absent, but must not overlap the initial state.
  bool training = true;       // Whether backward may follow.
  // Rows of the input with the same id here are equal. A device may then multiply each only once, and give
  // the gradient of them all to the first.
  const RowIndex* input_ids = nullptr;
  bool has_tokens = false;  // The input's rows are tokens' vectors, so later passes will meet them again.

  constexpr Index steps() const { return input.rows / lanes; }
};

// Every result is overwritten. The gradients of the states may be absent.
struct GruBackward {
  ConstMatrix output_gradient;
  ConstMatrix final_gradient;
  Matrix input_gradient;
  Matrix initial_gradient;
  std::span<const GruCell<float>> weight_gradients;
};

// A stack of layers, with the memory that it keeps between forward and backward.
class Gru {
 public:
  virtual ~Gru() = default;

  virtual void forward(const GruForward& pass) = 0;
  // Once after each forward, whose arguments must still hold the same values.
  virtual void backward(const GruForward& pass, const GruBackward& gradients) = 0;
};

}  // namespace congru
