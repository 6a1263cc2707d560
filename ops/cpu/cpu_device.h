#pragma once

#include "ops/cpu/duty.h"
#include "ops/cpu/kernels.h"
#include "ops/cpu/multiplier.h"
#include "ops/cpu/thread_pool.h"
#include "ops/device.h"

namespace congru::cpu {

// Threads divide rows or columns that do not depend on each other, so their number never changes a result.
class CpuDevice : public Device {
 public:
  CpuDevice(int threads, Duty duty, const Kernels& kernels = best_kernels());

  Memory allocate(Index count) override;
  bool on_host() const override { return true; }
  void upload(std::span<const std::byte> host, float* to) override;
  void download(const float* from, std::span<std::byte> host) override;
  void wait() override {}
  void rely_on(FixedWeights& weights) override { multiplier_.rely_on(weights); }

  void zero(Matrix out) override;
  void copy(ConstMatrix in, Matrix out, Write write) override;
  void round_to_bfloat16(Matrix values) override;
  void round_to_int8(const Int8Rounding& rounding, Ids ids, Matrix values) override;
  void multiply(const Product& product) override { multiplier_.multiply(product); }
  void multiply_lanes(const Product& product, Index lanes) override {
    multiplier_.multiply_lanes(product, lanes);
  }
  void sum_columns(ConstMatrix in, float* sums, Write write) override;
  void square_rows(ConstMatrix in, float* squares) override;

  void gather_rows(ConstMatrix table, Ids ids, Matrix out) override;
  void scatter_rows(ConstMatrix in, Ids ids, Matrix table, Write write) override;
  void merge_rows(ConstMatrix in, Ids order, Ids starts, Matrix out) override;
  void add_rows(ChosenRows left, ChosenRows right, Matrix out) override;

  void dropout(const Dropout& dropout, ConstMatrix in, Matrix out) override;

  void elementwise(const Elementwise& task) override;
  void pool(const Pooling& pooling) override;
  void pool_backward(const Pooling& pooling, Matrix pooled_gradient, Matrix sequence_gradient) override;
  void masked_softmax(Matrix scores, Ids lengths) override;
  void softmax_backward(ConstMatrix weights, Matrix gradient) override;
  void masked_loss(Matrix scores, Ids lengths, Ids targets, float* losses) override;

  void softmax_loss(const OutputLayer& layer, Ids targets, float smoothing) override;
  void fold_logits(ConstMatrix logits, Index first_class, Ids targets, Matrix folds) override;
  void fold_top(ConstMatrix logits, Index first_class, bool fresh, Matrix top) override;
  void sampled_loss(const SampledLoss& loss) override;
  Index logit_budget(Index /*weights*/) const override { return kCpuLogitBudget; }

  void clipping_scale(ConstMatrix squares, Clipping clipping, float* scale) override;
  void update(const Update& update) override;

  std::unique_ptr<Gru> make_gru(const GruShape& shape) override;

 private:
  // Calls `work` with ranges of the rows of `shape`, on several threads.
  template <class Work>
  void share_rows(ConstMatrix shape, const Work& work);
  template <class Work>
  void each_row(ConstMatrix shape, const Work& work);
  // Calls work(row, columns). A single long row is shared among the threads too.
  template <class Work>
  void each_stretch(ConstMatrix shape, const Work& work);
  void write_row(const float* in, float* out, Index count, Write write) const;
  // From the logits' gradient, which has taken their place.
  void output_backward(const OutputLayer& layer, Write feature_write);

  Index task_floats_;
  Kernels kernels_;
  ThreadPool pool_;
  Multiplier multiplier_;
};

}  // namespace congru::cpu
