#pragma once

#include "ops/cuda/fast_paths.h"
#include "ops/cuda/kernels.h"
#include "ops/cuda/stream.h"
#include "ops/dense.h"
#include "ops/gpu.h"

namespace congru::cuda {

// One GPU. All its work, cuBLAS's and cuDNN's included, goes through one stream.
class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, Precision precision);
  ~CudaDevice() override { stream_.make_current_for_cleanup(); }

  Stream& stream() { return stream_; }

  Memory allocate(Index count) override;
  void upload(std::span<const std::byte> host, float* to) override { stream_.upload(host, to); }
  void upload_ahead(std::span<const std::byte> host) override { stream_.upload_ahead(host); }
  void download(const float* from, std::span<std::byte> host) override { stream_.download(from, host); }
  void wait() override { stream_.wait(); }
  Index begin_download(const float* from, std::span<std::byte> host) override {
    return stream_.download_aside(from, host);
  }
  void finish_download(Index number) override { stream_.finish_download(number); }

  void zero(Matrix out) override { cuda::zero(stream_, out); }
  void copy(ConstMatrix in, Matrix out, Write write) override { cuda::copy(stream_, in, out, write); }
  void round_to_bfloat16(Matrix values) override { cuda::round_to_bfloat16(stream_, values); }
  void round_to_int8(const Int8Rounding& rounding, Ids ids, Matrix values) override {
    cuda::round_to_int8(stream_, rounding, ids, values);
  }
  void multiply(const Product& product) override;
  void multiply_lanes(const Product& product, Index lanes) override;
  void sum_columns(ConstMatrix in, float* sums, Write write) override {
    cuda::sum_columns(stream_, in, sums, write);
  }
  void square_rows(ConstMatrix in, float* squares) override { cuda::square_rows(stream_, in, squares); }

  void gather_rows(ConstMatrix table, Ids ids, Matrix out) override {
    cuda::gather_rows(stream_, table, ids, out);
  }
  void scatter_rows(ConstMatrix in, Ids ids, Matrix table, Write write) override {
    cuda::scatter_rows(stream_, in, ids, table, write);
  }
  void merge_rows(ConstMatrix in, Ids order, Ids starts, Matrix out) override {
    cuda::merge_rows(stream_, in, order, starts, out);
  }
  void add_rows(ChosenRows left, ChosenRows right, Matrix out) override {
    cuda::add_rows(stream_, left, right, out);
  }

  void dropout(const Dropout& dropout, ConstMatrix in, Matrix out) override {
    cuda::dropout(stream_, dropout, in, out);
  }

  void elementwise(const Elementwise& task) override { cuda::elementwise(stream_, task); }
  void pool(const Pooling& pooling) override { cuda::pool(stream_, pooling); }
  void pool_backward(const Pooling& pooling, Matrix pooled_gradient, Matrix sequence_gradient) override {
    cuda::pool_backward(stream_, pooling, pooled_gradient, sequence_gradient);
  }
  void masked_softmax(Matrix scores, Ids lengths) override { cuda::masked_softmax(stream_, scores, lengths); }
  void softmax_backward(ConstMatrix weights, Matrix gradient) override {
    cuda::softmax_backward(stream_, weights, gradient);
  }
  void masked_loss(Matrix scores, Ids lengths, Ids targets, float* losses) override {
    cuda::masked_loss(stream_, scores, lengths, targets, losses);
  }

  void softmax_loss(const OutputLayer& layer, Ids targets, float smoothing) override;
  void sampled_loss(const SampledLoss& loss) override;
  void fold_logits(ConstMatrix logits, Index first_class, Ids targets, Matrix folds) override {
    cuda::fold_logits(stream_, logits, first_class, targets, folds);
  }
  void fold_top(ConstMatrix logits, Index first_class, bool fresh, Matrix top) override {
    cuda::fold_top(stream_, logits, first_class, fresh, top);
  }
  Index logit_budget() const override { return kGpuLogitBudget; }

  void clipping_scale(ConstMatrix squares, Clipping clipping, float* scale) override {
    cuda::clipping_scale(stream_, squares, clipping, scale);
  }
  void update(const Update& update) override { cuda::update(stream_, update); }

  std::unique_ptr<Gru> make_gru(const GruShape& shape) override;
  std::vector<FastPath> fast_paths(const GruShape& shape) const override;
  void set_fast_path(FastPath path, FastPathMode mode) override { fast_paths_.set(path, mode); }

 private:
  // A matrix as cuBLAS reads it: itself, or a copy in bfloat16.
  struct Factor {
    const void* data;
    Index stride;
  };

  Factor factor_of(ConstMatrix matrix, Dense& room);
  // Without the product's bias, which must be in its result already.
  void multiply(const Product& product, Factor left, Factor right);
  // `softmax` launches the kernel that turns the logits into their gradient.
  template <class Softmax>
  void train_output(const OutputLayer& layer, Write feature_write, const Softmax& softmax);

  Precision precision_;
  Stream stream_;
  Memory blas_workspace_;
  Owned<cublasHandle_t, cublasDestroy_v2> blas_;
  Owned<cudnnHandle_t, cudnnDestroy> cudnn_;
  Dense narrow_left_{*this};
  Dense narrow_right_{*this};
  Dense narrow_logit_gradient_{*this};
  Dense bias_parts_{*this};
  FastPaths fast_paths_;
};

}  // namespace congru::cuda
