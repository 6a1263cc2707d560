// The softmax losses of training, each in one pass over the logits.

#include "ops/cuda/kernels.h"
#include "ops/cuda/loops.cuh"
#include "ops/cuda/probability.cuh"

namespace congru::cuda {
namespace {

// Each thread keeps up to this many of a row's quads in registers. Only classes beyond those are read twice.
constexpr int kMostKept = 10;
// A block takes this many consecutive rows at a time. A thread has as many of the other quads in flight.
constexpr int kTogether = 4;
constexpr int kBlockCols = kBlock * kQuad;

// Calls visit(slot, col) for the thread's next `kSlots` quads. Registers need the loop unrolled.
template <int kSlots, class Visit>
__device__ __forceinline__ void each_slot(int first, int cols, Visit visit) {
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    if (first + slot * kBlockCols < cols) visit(slot, first + slot * kBlockCols);
  }
}

// What turns one row's logits into their gradient.
struct Token {
  Index target;
  float largest;
  float scale;   // From exp(logit - largest) to the probability.
  float spread;  // Taken from every class.
  float peak;    // Taken from the target too.
};

struct FullSoftmax {
  const Index* targets;
  float smoothing;
  float* losses;

  __device__ bool excludes(Index /*target*/, int /*col*/) const { return false; }

  // One thread calls this, before any gradient replaces a logit.
  __device__ float target_logit(const float* logits, const float* bias, Index target) const {
    return logits[target] + bias[target];
  }

  // The whole block calls this, with the sum of the logits that each thread has read. It writes the loss.
  __device__ Token complete(Index row, Index classes, Normalizer all, float target_logit,
                            float own_sum) const {
    const float mean = smoothing > 0 ? block_sum(own_sum) / static_cast<float>(classes) : 0;
    if (threadIdx.x == 0) losses[row] = cross_entropy(all, smoothed_logit(target_logit, mean, smoothing));
    return {targets[row], all.largest, 1 / all.sum, smoothing / static_cast<float>(classes), 1 - smoothing};
  }
};

// The target is not among its logits.
struct SampledSoftmax {
  const Index* targets;
  const Index* negatives;
  ConstMatrix features;
  ConstMatrix target_vectors;
  const float* target_offsets;
  float* losses;
  Matrix feature_gradient;
  Matrix target_vector_gradient;
  float* target_offset_gradient;

  __device__ bool excludes(Index target, int col) const { return negatives[col] == target; }

  __device__ float target_logit(const float* /*logits*/, const float* /*bias*/, Index /*target*/) const {
    return 0;
  }

  // Adds the target, and writes the loss and all gradients that come through the target.
  __device__ Token complete(Index row, Index /*classes*/, Normalizer others, float /*target_logit*/,
                            float /*own_sum*/) const {
    const float* own = features.row(row);
    const float* vector = target_vectors.row(row);
    float product = 0;
    for (Index col = threadIdx.x; col < features.cols; col += blockDim.x) product += own[col] * vector[col];
    const float logit = block_sum(product) + target_offsets[row];
    const Normalizer all = joined(others, {logit, 1});
    const float scale = probability(others.largest, all);
    const float gradient = -others.sum * scale;
    for (Index col = threadIdx.x; col < features.cols; col += blockDim.x) {
      feature_gradient.row(row)[col] = gradient * vector[col];
      target_vector_gradient.row(row)[col] = gradient * own[col];
    }
    if (threadIdx.x == 0) {
      losses[row] = cross_entropy(all, logit);
      target_offset_gradient[row] = gradient;
    }
    return {targets[row], others.largest, scale, 0, 0};
  }
};

template <class Softmax, class Number>
struct alignas(float4) Loss {
  Softmax softmax;
  ConstMatrix logits;
  const float* bias;
  MatrixView<Number> gradient;  // With its padding. It may be the logits' own memory.
  Matrix bias_parts;
};

// The calling thread's work on the rows of a Loss.
template <int kKept, class Softmax, class Number>
class LossThread {
 public:
  __device__ LossThread(const Loss<Softmax, Number>& loss, Quad (&kept_sums)[kKept * kBlock])
      : loss_(loss),
        kept_sums_(&kept_sums[threadIdx.x]),
        classes_(static_cast<int>(loss.logits.cols)),
        cols_(static_cast<int>(loss.gradient.cols)) {}

  __device__ void begin() const {
    each_slot<kKept>(first_kept(), cols_, [&](int slot, int /*col*/) { kept_sums_[slot * kBlock] = {}; });
    for (int col = first_other(); col < cols_; col += kBlockCols) store_aligned({}, bias_part() + col);
  }

  // Reads the whole row, and writes the gradients of its kept columns.
  __device__ Token begin_row(Index row) const {
    const float* const logits = loss_.logits.row(row);
    const Index target = loss_.softmax.targets[row];
    const float target_logit = threadIdx.x == 0 ? loss_.softmax.target_logit(logits, loss_.bias, target) : 0;
    float sum = 0;
    Normalizer others{kExcluded, 0};
    for (int first = first_other(); first < cols_; first += kTogether * kBlockCols) {
      Quad quads[kTogether];
      const float largest = fmaxf(others.largest, read(quads, logits, first, target, sum));
      others = {largest, others.sum * expf(others.largest - largest) + exponentiate(quads, first, largest)};
    }
    Quad kept[kKept];
    const float largest = block_max(fmaxf(others.largest, read(kept, logits, first_kept(), target, sum)));
    const float powers =
        others.sum * expf(others.largest - largest) + exponentiate(kept, first_kept(), largest);
    const Token token =
        loss_.softmax.complete(row, classes_, {largest, block_sum(powers)}, target_logit, sum);
    Number* const gradient = loss_.gradient.row(row);
    each_slot<kKept>(first_kept(), cols_, [&](int slot, int col) {
      kept_sums_[slot * kBlock] =
          kept_sums_[slot * kBlock] + write_gradient(token, kept[slot], gradient, col);
    });
    return token;
  }

  // The other columns' sums are in GPU memory, so they are updated only once for these rows.
  __device__ void finish_rows(Range rows, const Token (&tokens)[kTogether]) const {
    const ConstMatrix logits = loss_.logits.row_range(rows);
    const MatrixView<Number> gradient = loss_.gradient.row_range(rows);
    const float* const biases = loss_.bias;
    float* const sums = bias_part();
    for (int col = first_other(); col < cols_; col += kBlockCols) {
      Quad quads[kTogether];
#pragma unroll
      for (int at = 0; at < kTogether; ++at)
        quads[at] = at < rows.count ? load_aligned(logits.row(at) + col) : Quad{};
      const Quad bias = load_aligned(biases + col);
      Quad sum = load_aligned(sums + col);
#pragma unroll
      for (int at = 0; at < kTogether; ++at) {
        if (at >= rows.count) continue;
        const Token token = tokens[at];
        const Quad powers = powers_of(masked(quads[at] + bias, token.target, col), token.largest);
        sum = sum + write_gradient(token, powers, gradient.row(at), col);
      }
      store_aligned(sum, sums + col);
    }
  }

  __device__ void finish() const {
    each_slot<kKept>(first_kept(), cols_,
                     [&](int slot, int col) { store_aligned(kept_sums_[slot * kBlock], bias_part() + col); });
    for (Index row = loss_.logits.rows + blockIdx.x; row < loss_.gradient.rows; row += gridDim.x) {
      for (int col = first_kept(); col < cols_; col += kBlockCols)
        store_aligned({}, loss_.gradient.row(row) + col);
    }
  }

 private:
  __device__ static int first_kept() { return static_cast<int>(threadIdx.x) * kQuad; }
  __device__ int first_other() const { return kKept < kMostKept ? cols_ : kKept * kBlockCols + first_kept(); }
  __device__ float* bias_part() const { return loss_.bias_parts.row(blockIdx.x); }

  __device__ Quad masked(Quad logits, Index target, int col) const {
    each_in_quad([&](int place) {
      if (col + place >= classes_ || loss_.softmax.excludes(target, col + place))
        logits.at[place] = kExcluded;
    });
    return logits;
  }

  __device__ static Quad powers_of(Quad logits, float largest) {
    each_in_quad([&](int place) { logits.at[place] = expf(logits.at[place] - largest); });
    return logits;
  }

  // Returns the largest, and adds all to `sum`. No load waits for another.
  template <int kSlots>
  __device__ float read(Quad (&quads)[kSlots], const float* logits, int first, Index target,
                        float& sum) const {
    const float* const bias = loss_.bias;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int col = first + slot * kBlockCols;
      quads[slot] = col < cols_ ? load_aligned(logits + col) + load_aligned(bias + col) : Quad{};
    }
    float largest = kExcluded;
    each_slot<kSlots>(first, cols_, [&](int slot, int col) {
      each_in_quad([&](int place) { sum += col + place < classes_ ? quads[slot].at[place] : 0; });
      quads[slot] = masked(quads[slot], target, col);
      each_in_quad([&](int place) { largest = fmaxf(largest, quads[slot].at[place]); });
    });
    return largest;
  }

  // Replaces the logits with their powers, and returns the sum of those.
  template <int kSlots>
  __device__ float exponentiate(Quad (&quads)[kSlots], int first, float largest) const {
    float sum = 0;
    each_slot<kSlots>(first, cols_, [&](int slot, int /*col*/) {
      quads[slot] = powers_of(quads[slot], largest);
      each_in_quad([&](int place) { sum += quads[slot].at[place]; });
    });
    return sum;
  }

  __device__ Quad write_gradient(const Token& token, Quad powers, Number* row, int col) const {
    Quad gradient;
    each_in_quad([&](int place) {
      const float wanted = token.spread + (col + place == token.target ? token.peak : 0);
      gradient.at[place] = col + place < classes_ ? powers.at[place] * token.scale - wanted : 0;
    });
    store_aligned(gradient, row + col);
    return gradient;
  }

  const Loss<Softmax, Number>& loss_;
  Quad* kept_sums_;
  int classes_;
  int cols_;
};

// Each block adds up the gradients of its rows, as its part of the bias's.
template <int kKept, class Softmax, class Number>
__global__ void __launch_bounds__(kBlock, 2) softmax_gradient(Staged<Loss<Softmax, Number>> staged) {
  // In registers too, these would leave room for only one block at a time. No thread reads another's.
  __shared__ Quad kept_sums[kKept * kBlock];
  __shared__ Token tokens[kTogether];
  const LossThread<kKept, Softmax, Number> thread(*staged.data, kept_sums);
  const Index all_rows = staged.data->logits.rows;
  thread.begin();
  for (Index first = Index{blockIdx.x} * kTogether; first < all_rows; first += Index{gridDim.x} * kTogether) {
    const Range rows = chunk(all_rows, first, kTogether);
#pragma unroll 1
    for (Index at = 0; at < rows.count; ++at) {
      const Token token = thread.begin_row(first + at);
      if (threadIdx.x == 0) tokens[at] = token;
    }
    __syncthreads();
    thread.finish_rows(rows, tokens);
  }
  thread.finish();
}

template <class Number, class Softmax>
void launch_loss_in(Queue& queue, const Softmax& softmax, const LogitWork& work) {
  const Values& to = work.gradient;
  const MatrixView<Number> gradient{static_cast<Number*>(const_cast<void*>(to.data)), to.rows, to.cols,
                                    to.stride};
  // A short row has a thread for each quad, and needs few registers and little shared memory.
  const auto kernel = to.cols <= kBlockCols ? softmax_gradient<1, Softmax, Number>
                                            : softmax_gradient<kMostKept, Softmax, Number>;
  launch(queue, "softmax_gradient", {work.bias_parts.rows}, threads_for_rows_of(to.cols / kQuad), kernel,
         Loss<Softmax, Number>{softmax, work.logits, work.bias, gradient, work.bias_parts});
}

template <class Softmax>
void launch_loss(Queue& queue, const Softmax& softmax, const LogitWork& work) {
  if (work.logits.rows == 0) return;
  work.gradient.narrow ? launch_loss_in<__nv_bfloat16>(queue, softmax, work)
                       : launch_loss_in<float>(queue, softmax, work);
}

}  // namespace

// One for each block: enough to fill a large GPU, and more where rows are short.
Index bias_part_count(ConstMatrix logits) {
  const Index most = std::clamp<Index>((Index{1} << 22) / std::max<Index>(1, logits.cols), 256, 2048);
  return std::min(divide_up(logits.rows, kTogether), most);
}

void softmax_loss(Queue& queue, const OutputLayer& layer, Ids targets, float smoothing,
                  const LogitWork& work) {
  launch_loss(queue, FullSoftmax{queue.stage(targets), smoothing, layer.losses}, work);
}

void sampled_loss(Queue& queue, const SampledLoss& loss, const LogitWork& work) {
  launch_loss(
      queue,
      SampledSoftmax{queue.stage(loss.targets), queue.stage(loss.negatives), loss.layer.features,
                     loss.target_vectors, loss.target_offsets, loss.layer.losses, loss.layer.feature_gradient,
                     loss.target_vector_gradient, loss.target_offset_gradient},
      work);
}

}  // namespace congru::cuda
