#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "ops/dropout.h"
#include "ops/elementwise.h"
#include "ops/gru.h"
#include "ops/matrix.h"
#include "ops/optimizer.h"
#include "ops/pooling.h"

namespace congru {

struct Int8Rounding;
namespace cpu {
class FixedWeights;
}  // namespace cpu

// Its last owner gives it back.
using Memory = std::shared_ptr<float>;

class Allocator {
 public:
  virtual ~Allocator() = default;
  // Filled with zeros.
  virtual Memory allocate(Index count) = 0;
};

// out = left * right + bias, or out += left * right. A transposed factor is given as it is stored.
struct Product {
  ConstMatrix left;
  bool left_transposed = false;
  ConstMatrix right;
  bool right_transposed = false;
  Matrix out;
  Write write = Write::kAssign;
  const float* bias = nullptr;  // [out.cols]

  constexpr Index depth() const { return left_transposed ? left.rows : left.cols; }
  constexpr Product lane(Index index, Index lanes) const {
    return {left.lane(index, lanes), left_transposed,        right.lane(index, lanes),
            right_transposed,        out.lane(index, lanes), write};
  }
  constexpr bool well_formed() const {
    return out.rows == (left_transposed ? left.cols : left.rows) &&
           out.cols == (right_transposed ? right.rows : right.cols) &&
           depth() == (right_transposed ? right.cols : right.rows) &&
           (bias == nullptr || write == Write::kAssign);
  }
};

// Some rows of a matrix, in which -1 stands for none.
struct ChosenRows {
  ConstMatrix values;
  Ids rows;
};

// The weights of out = in * weight^T + bias, or their gradients.
template <class T>
struct Linear {
  MatrixView<T> weight;  // [outputs, inputs]
  T* bias = nullptr;     // [outputs], or absent
};

// The output layer over some tokens, forward and backward. Gradients are those of the sum of the losses.
struct OutputLayer {
  ConstMatrix features;         // [tokens, width]
  Linear<const float> classes;  // With a bias.
  Matrix logits;                // [tokens, classes], to work in.
  float* losses = nullptr;
  Matrix feature_gradient;
  Linear<float> class_gradients;
  Write class_write = Write::kAssign;
};

// Tokens' losses against their own target and the negatives that all share, which are the layer's classes. An
// offset, like the layer's bias, is a class's bias less the log of its chance to be drawn.
struct SampledLoss {
  OutputLayer layer;
  Ids targets;                 // [tokens]
  Ids negatives;               // [samples]; one that equals a token's target is left out for that token.
  ConstMatrix target_vectors;  // [tokens, width]
  const float* target_offsets = nullptr;
  Matrix target_vector_gradient;
  float* target_offset_gradient = nullptr;
};

// How many logits each back end best holds at once. Each chunk of tokens reads all the classes' weights, so a
// chunk of fewer than kFewestChunkTokens would be bound by memory whatever its size.
constexpr Index kCpuLogitBudget = Index{1} << 22;
constexpr Index kFewestChunkTokens = 96;
// Each further chunk also reads and writes the weights' gradient again, so a larger layer gets larger chunks.
// With 17, a chunk holds 16 tokens for each hidden unit, whatever padding adds.
constexpr Index gpu_logit_budget(Index weights) {
  return std::clamp(17 * weights, Index{1} << 26, Index{1} << 29);
}

// What a GPU may rely on during one pass of training.
struct TrainingPass {
  // The dense parameters. None changes before its last use in the pass.
  std::span<const float* const> weights;
  bool has_new_weights = true;  // Otherwise they hold what they did in the pass before.
  bool is_ragged = false;       // The number of its tokens differs from pass to pass.
};

// One processor and its memory, used from one thread at a time. Work is done in the order of the calls, but
// perhaps later: only `wait` lets the host see results. Ids and uploaded bytes are read before a call
// returns. Empty matrices are allowed everywhere, and the same call always gives the same bits.
class Device : public Allocator {
 public:
  // If so, work is done before a call returns, host memory may stand in for the device's, and the device's
  // may be read by any thread and outlive it.
  virtual bool on_host() const { return false; }

  // Host bytes need no alignment.
  virtual void upload(std::span<const std::byte> host, float* to) = 0;
  virtual void download(const float* from, std::span<std::byte> host) = 0;
  virtual void wait() = 0;
  // A download that may run beside later work, which must therefore leave `from` as it is. It is complete,
  // with all earlier ones, after `finish_download` of the number returned, or after `wait`.
  virtual Index begin_download(const float* from, std::span<std::byte> host) {
    download(from, host);
    return 0;
  }
  virtual void finish_download(Index /*number*/) { wait(); }

  // Around a slice's forward and backward passes, and the update if that follows at once. A GPU launches what
  // is between them as one graph, which it replays when the shapes repeat.
  virtual void begin_training(const TrainingPass& /*pass*/) {}
  virtual void end_training() {}

  // A promise that those never change. They must outlive its last use.
  virtual void rely_on(cpu::FixedWeights& /*weights*/) {}

  virtual void zero(Matrix out) = 0;
  virtual void copy(ConstMatrix in, Matrix out, Write write) = 0;
  virtual void round_to_bfloat16(Matrix values) = 0;
  // `ids` has one for each row, or is empty if all are 0.
  virtual void round_to_int8(const Int8Rounding& rounding, Ids ids, Matrix values) = 0;
  virtual void multiply(const Product& product) = 0;
  // A product for each lane of three time-major sequences, without a bias.
  virtual void multiply_lanes(const Product& product, Index lanes) = 0;
  virtual void sum_columns(ConstMatrix in, float* sums, Write write) = 0;
  // The sum of each row's squares, whatever the other rows are.
  virtual void square_rows(ConstMatrix in, float* squares) = 0;

  // out[i] = table[ids[i]]
  virtual void gather_rows(ConstMatrix table, Ids ids, Matrix out) = 0;
  // table[ids[i]] = in[i], or +=. The ids are distinct.
  virtual void scatter_rows(ConstMatrix in, Ids ids, Matrix table, Write write) = 0;
  // out[i] = the sum of in[order[j]], for j rising from starts[i] to below starts[i + 1]. No run is empty.
  virtual void merge_rows(ConstMatrix in, Ids order, Ids starts, Matrix out) = 0;
  // out[i] = left's row i + right's row i. Where one has none, it is a copy of the other.
  virtual void add_rows(ChosenRows left, ChosenRows right, Matrix out) = 0;

  // `in` may be `out`.
  virtual void dropout(const Dropout& dropout, ConstMatrix in, Matrix out) = 0;

  virtual void elementwise(const Elementwise& task) = 0;

  virtual void pool(const Pooling& pooling) = 0;
  // Adds to `sequence_gradient`, and uses `pooled_gradient` up.
  virtual void pool_backward(const Pooling& pooling, Matrix pooled_gradient, Matrix sequence_gradient) = 0;

  // In each row of a time-major sequence, over as many columns as its lane's length. The others become zero.
  virtual void masked_softmax(Matrix scores, Ids lengths) = 0;
  // Turns the gradient of those weights into that of the scores.
  virtual void softmax_backward(ConstMatrix weights, Matrix gradient) = 0;
  // Each row's cross entropy over its first `lengths` scores. Their gradient replaces them, and zeros the
  // rest.
  virtual void masked_loss(Matrix scores, Ids lengths, Ids targets, float* losses) = 0;

  // The product, each token's cross entropy, and all gradients.
  virtual void softmax_loss(const OutputLayer& layer, Ids targets, float smoothing) = 0;
  virtual void sampled_loss(const SampledLoss& loss) = 0;
  // A softmax over classes that come in consecutive ranges, from class 0 on. `folds` is [rows, kFoldColumns].
  virtual void fold_logits(ConstMatrix logits, Index first_class, Ids targets, Matrix folds) = 0;
  // Keeps each row's highest logits over ascending ranges of classes, of which the first is `fresh`. `top` is
  // [rows, entries * kTopColumns].
  virtual void fold_top(ConstMatrix logits, Index first_class, bool fresh, Matrix top) = 0;
  // For a layer with that many weights.
  virtual Index logit_budget(Index weights) const = 0;
  // The rows that an OutputLayer's logits need room for. Their stride must be a multiple of 8.
  virtual Index logit_rows(Index tokens) const { return tokens; }

  // Writes to `scale` what `gradient_scale` gives for the sum of `squares`, which is one row.
  virtual void clipping_scale(ConstMatrix squares, Clipping clipping, float* scale) = 0;
  virtual void update(const Update& update) = 0;

  virtual std::unique_ptr<Gru> make_gru(const GruShape& shape) = 0;
  // Those that it has for that shape. All are off until they are set, which only later GRUs heed.
  virtual std::vector<FastPath> fast_paths(const GruShape& /*shape*/) const { return {}; }
  virtual void set_fast_path(FastPath /*path*/, FastPathMode /*mode*/) {}
};

}  // namespace congru
