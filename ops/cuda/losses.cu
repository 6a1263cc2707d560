// The softmax losses of training, each in one pass over the logits.

#include <cuda_bf16.h>

#include "ops/cuda/kernels.h"
#include "ops/cuda/loops.cuh"
#include "ops/cuda/probability.cuh"

namespace congru::cuda {
namespace {

// Each thread keeps up to this many of a row's logits in registers. Only classes beyond those are read twice.
constexpr int kMostSlots = 40;
// A block takes this many consecutive rows at a time.
constexpr int kRowsTogether = 4;

// Calls visit(slot, col) for the thread's kept columns. Registers need the loop unrolled.
template <int kSlots, class Visit>
__device__ void each_kept(Index cols, Visit visit) {
  const int first = static_cast<int>(threadIdx.x);
  const int end = static_cast<int>(cols < kSlots * kBlock ? cols : kSlots * kBlock);
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    if (first + slot * kBlock < end) visit(slot, Index{first} + slot * kBlock);
  }
}

__device__ void store(float value, float& to) { to = value; }
__device__ void store(float value, __nv_bfloat16& to) { to = __float2bfloat16(value); }

// What is known of one row of the logits.
struct Token {
  Index row;
  Index target;
  Normalizer all;
  float mean_logit;
};

struct FullSoftmax {
  const Index* targets;
  float smoothing;
  float classes;
  float* losses;

  __device__ bool excludes(const Token& /*token*/, Index /*col*/) const { return false; }

  // The whole block calls this, once `token.all` covers the logits. `own_sum` is that of the ones that this
  // thread has read.
  __device__ void complete(Token& token, float own_sum) const {
    if (smoothing > 0) token.mean_logit = block_sum(own_sum) / classes;
  }

  // At the target, it also writes the loss.
  __device__ float gradient(const Token& token, Index col, float logit) const {
    if (col == token.target)
      losses[token.row] = cross_entropy(token.all, smoothed_logit(logit, token.mean_logit, smoothing));
    return probability(logit, token.all) - smoothing / classes - (col == token.target ? 1 - smoothing : 0.0F);
  }
};

// The target is not among its logits.
struct SampledSoftmax {
  SampledLoss loss;  // Its ids are on the host.
  const Index* targets;
  const Index* negatives;

  __device__ bool excludes(const Token& token, Index col) const { return negatives[col] == token.target; }

  // Adds the target, and writes the loss and all gradients that come through the target.
  __device__ void complete(Token& token, float /*own_sum*/) const {
    const Index width = loss.layer.features.cols;
    const float* features = loss.layer.features.row(token.row);
    const float* vector = loss.target_vectors.row(token.row);
    float product = 0;
    for (Index col = threadIdx.x; col < width; col += blockDim.x) product += features[col] * vector[col];
    const float target_logit = block_sum(product) + loss.target_offsets[token.row];
    const Normalizer others = token.all;
    token.all = joined(others, {target_logit, 1});
    const float gradient = -others.sum * probability(others.largest, token.all);
    for (Index col = threadIdx.x; col < width; col += blockDim.x) {
      loss.layer.feature_gradient.row(token.row)[col] = gradient * vector[col];
      loss.target_vector_gradient.row(token.row)[col] = gradient * features[col];
    }
    if (threadIdx.x != 0) return;
    loss.layer.losses[token.row] = cross_entropy(token.all, target_logit);
    loss.target_offset_gradient[token.row] = gradient;
  }

  __device__ float gradient(const Token& token, Index /*col*/, float logit) const {
    return probability(logit, token.all);
  }
};

// Each block adds up the gradients of its rows, as its part of the bias's. `gradient` may be the logits' own
// memory.
template <int kSlots, class Softmax, class Number>
__global__ void __launch_bounds__(kBlock, 2)
    softmax_gradient(Softmax softmax, ConstMatrix logits, const float* bias, MatrixView<Number> gradient,
                     Matrix bias_parts) {
  // In registers too, these would leave room for only one block at a time. No thread reads another's.
  __shared__ float kept_sums[kSlots * kBlock];
  __shared__ Token tokens[kRowsTogether];
  float kept[kSlots] = {};
  const Index first_not_kept = Index{kSlots} * kBlock + threadIdx.x;
  const auto logit_at = [&](const Token& token, Index col) {
    return softmax.excludes(token, col) ? kExcluded : logits.row(token.row)[col] + bias[col];
  };
  const auto write_gradient = [&](const Token& token, Index col, float logit) {
    const float value = softmax.gradient(token, col, logit);
    store(value, gradient.row(token.row)[col]);
    return value;
  };
  // Reads the whole row, and writes the gradients of its kept columns.
  const auto begin_row = [&](Index row) {
    Token token{row, softmax.targets[row], {}, 0};
    float largest = kExcluded;
    float sum = 0;
    each_kept<kSlots>(logits.cols, [&](int slot, Index col) {
      kept[slot] = logit_at(token, col);
      largest = fmaxf(largest, kept[slot]);
      sum += kept[slot];
    });
    Normalizer rest{kExcluded, 0};
    for (Index col = first_not_kept; col < logits.cols; col += kBlock) {
      const float logit = logit_at(token, col);
      rest = joined(rest, {logit, 1});
      sum += logit;
    }
    largest = block_max(fmaxf(largest, rest.largest));
    float powers = rest.sum * expf(rest.largest - largest);
    each_kept<kSlots>(logits.cols, [&](int slot, Index /*col*/) { powers += expf(kept[slot] - largest); });
    token.all = {largest, block_sum(powers)};
    softmax.complete(token, sum);
    each_kept<kSlots>(logits.cols,
                      [&](int slot, Index col) { kept_sums[col] += write_gradient(token, col, kept[slot]); });
    return token;
  };

  float* const bias_part = bias_parts.row(blockIdx.x);
  const Index start = Index{blockIdx.x} * kRowsTogether;
  each_kept<kSlots>(logits.cols, [&](int /*slot*/, Index col) { kept_sums[col] = 0; });
  for (Index first = start; first < logits.rows; first += Index{gridDim.x} * kRowsTogether) {
    const Index count = chunk(logits.rows, first, kRowsTogether).count;
#pragma unroll 1
    for (Index at = 0; at < count; ++at) {
      const Token token = begin_row(first + at);
      if (threadIdx.x == 0) tokens[at] = token;
    }
    __syncthreads();
    // The other columns' sums are in GPU memory, so they are updated only once for these rows.
    for (Index col = first_not_kept; col < logits.cols; col += kBlock) {
      float sum = first == start ? 0 : bias_part[col];
      for (Index at = 0; at < count; ++at) sum += write_gradient(tokens[at], col, logit_at(tokens[at], col));
      bias_part[col] = sum;
    }
  }
  each_kept<kSlots>(logits.cols, [&](int /*slot*/, Index col) { bias_part[col] = kept_sums[col]; });
}

template <class Softmax, class Number>
void launch_into(MatrixView<Number> gradient, Stream& stream, const Softmax& softmax,
                 const OutputLayer& layer, Matrix bias_parts) {
  // A short row has a thread for each column, and needs few registers and little shared memory.
  const auto kernel = gradient.cols <= kBlock ? softmax_gradient<1, Softmax, Number>
                                              : softmax_gradient<kMostSlots, Softmax, Number>;
  launch(stream, "softmax_gradient", bias_parts.rows, threads_for_rows_of(gradient.cols), kernel, softmax,
         layer.logits, layer.classes.bias, gradient, bias_parts);
}

template <class Softmax>
void launch_loss(Stream& stream, const Softmax& softmax, const OutputLayer& layer,
                 const LogitGradient& results) {
  const Matrix logits = layer.logits;
  if (logits.rows == 0) return;
  if (results.narrow.data == nullptr) return launch_into(logits, stream, softmax, layer, results.bias_parts);
  const MatrixView<__nv_bfloat16> narrow{static_cast<__nv_bfloat16*>(results.narrow.data), logits.rows,
                                         logits.cols, results.narrow.stride};
  launch_into(narrow, stream, softmax, layer, results.bias_parts);
}

}  // namespace

// One for each block: enough to fill a large GPU, and more where rows are short.
Index bias_part_count(ConstMatrix logits) {
  const Index most = std::clamp<Index>((Index{1} << 22) / std::max<Index>(1, logits.cols), 256, 2048);
  return std::min(divide_up(logits.rows, kRowsTogether), most);
}

void softmax_loss(Stream& stream, const OutputLayer& layer, Ids targets, float smoothing,
                  const LogitGradient& results) {
  const auto classes = static_cast<float>(layer.logits.cols);
  launch_loss(stream, FullSoftmax{stream.stage(targets), smoothing, classes, layer.losses}, layer, results);
}

void sampled_loss(Stream& stream, const SampledLoss& loss, const LogitGradient& results) {
  const auto staged = stream.stage(loss.targets, loss.negatives);
  launch_loss(stream, SampledSoftmax{loss, staged[0], staged[1]}, loss.layer, results);
}

}  // namespace congru::cuda
