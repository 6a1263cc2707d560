#pragma once

#include <optional>

#include "ops/device.h"
#include "ops/prefetch.h"
#include "ops/random.h"
#include "ops/row_sums.h"

namespace congru::cpu {

// A row of fewer floats does not repay a call, or a vector, of its own.
constexpr Index kNarrowRow = 8;

// The most rows of a product that are summed in registers at once.
constexpr Index kTileRows = 6;

// out = left * panels + addend. An addend with a stride of 0 is a bias; it may also be `out`, or absent.
struct Block {
  ConstMatrix left;
  bool left_transposed = false;
  const float* panels = nullptr;
  Matrix out;
  ConstMatrix addend;
};

// The most depth of a Block whose left factor is transposed.
constexpr Index kBlockDepth = 384;

// Some hidden units of one time step of one GRU cell. Every view is [lanes, units]. `gates` and `recurrent`
// view the reset gate; the two others follow at distances of `hidden`.
struct GruStep {
  Index time = 0;
  Ids lengths;
  Index hidden = 0;
  Matrix gates;      // The input's projection, then the activations, then the projection's gradient.
  Matrix recurrent;  // The state's projection, then its gradient.
  ConstMatrix state;
};

// Row rows[i] of `out` gets the starting values of ids[i], which are uniform within `bound` of zero.
struct UniformRows {
  RandomKey key;
  std::uint32_t table_key = 0;
  float bound = 0;
  Ids ids;
  Ids rows;
  Matrix out;
};

// The inner loops for one instruction set. They run on the calling thread, and no result depends on how the
// rows or columns were divided among calls.
struct Kernels {
  const char* instruction_set;
  Index panel_width;

  // Rewrites a right factor as panels of [depth, panel_width], the last one padded with zeros.
  void (*pack)(ConstMatrix right, bool transposed, float* panels);
  void (*multiply)(const Block& block);

  void (*gru_forward)(const GruStep& step, Matrix next_state, Matrix output);
  // `carried` comes as the gradient of the next state. It leaves as that of this one, but for the part that
  // goes through the recurrent weights.
  void (*gru_backward)(const GruStep& step, ConstMatrix output_gradient, Matrix carried);

  void (*add)(const float* term, float* sum, Index count);
  bool (*all_finite)(const float* values, Index count);
  void (*square_rows)(ConstMatrix in, float* squares, Range rows);
  // out[out_rows[i]] = in[in_rows[i]], for each i of `entries`. An empty list stands for i itself.
  void (*copy_rows)(ConstMatrix in, Ids in_rows, Matrix out, Ids out_rows, Range entries);
  void (*add_rows)(ChosenRows left, ChosenRows right, Matrix out, Range rows);
  // It returns whether all results are finite.
  bool (*sum_rows)(const RowSums& task, Range sums);
  void (*draw_rows)(const UniformRows& task);
  void (*update)(const Update& update, Range rows);

  void (*elementwise)(const Elementwise& task, Range rows);  // With all inputs.
  void (*dropout)(const Dropout& dropout, ConstMatrix in, Matrix out, Range rows);
  void (*softmax)(float* scores, Index count);
  void (*softmax_backward)(const float* weights, float* gradient, Index count);

  void (*softmax_loss)(Matrix logits, Ids targets, float smoothing, float* losses, Range rows);
  void (*fold_top)(const float* logits, Range classes, float* top, Index entries);
  void (*fold_logits)(ConstMatrix logits, Index first_class, Ids targets, Matrix folds, Range rows);
  void (*sampled_loss)(const SampledLoss& loss, Range rows);

  bool converts_left = false;  // Each call of `multiply` does, so a call should take many panels.
};

// Replaces a product's kernels with those of bfloat16_product.h.
struct Bfloat16Kernels {
  const char* instructions;
  void (*pack)(ConstMatrix right, bool transposed, float* panels);
  void (*multiply)(const Block& block);
};

// Nothing, if this processor does not multiply bfloat16.
std::optional<Bfloat16Kernels> native_bfloat16_kernels();
// The same arithmetic on any processor, and slower than float32. It is for tests.
Bfloat16Kernels emulated_bfloat16_kernels();
Kernels with_bfloat16(Kernels kernels, const Bfloat16Kernels& product);

// For the widest vectors that this processor has.
Kernels best_kernels();

}  // namespace congru::cpu
