#pragma once

#include "ops/cuda/output_layer.h"

namespace congru::cuda {

// One GPU. All its work, cuBLAS's and cuDNN's included, goes through one queue.
class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, Precision precision);
  ~CudaDevice() override { queue_.abandon(); }

  Queue& queue() { return queue_; }

  Memory allocate(Index count) override;
  void upload(std::span<const std::byte> host, float* to) override { queue_.upload(host, to); }
  void download(const float* from, std::span<std::byte> host) override { queue_.download(from, host); }
  void wait() override { queue_.wait(); }
  Index begin_download(const float* from, std::span<std::byte> host) override {
    return queue_.begin_download(from, host);
  }
  void finish_download(Index number) override { queue_.finish_download(number); }

  void begin_training(const TrainingPass& pass) override;
  void end_training() override;

  void zero(Matrix out) override { queue_.copy({{}, out}); }
  void copy(ConstMatrix in, Matrix out, Write write) override { queue_.copy({in, out, write}); }
  void round_to_bfloat16(Matrix values) override { cuda::round_to_bfloat16(queue_, values); }
  void round_to_int8(const Int8Rounding& rounding, Ids ids, Matrix values) override {
    cuda::round_to_int8(queue_, rounding, ids, values);
  }
  void multiply(const Product& product) override { products_.multiply(product); }
  void multiply_lanes(const Product& product, Index lanes) override {
    products_.multiply_lanes(product, lanes);
  }
  void sum_columns(ConstMatrix in, float* sums, Write write) override {
    cuda::sum_columns(queue_, in, sums, write);
  }
  void square_rows(ConstMatrix in, float* squares) override { cuda::square_rows(queue_, in, squares); }

  void gather_rows(ConstMatrix table, Ids ids, Matrix out) override {
    cuda::gather_rows(queue_, table, ids, out);
  }
  void scatter_rows(ConstMatrix in, Ids ids, Matrix table, Write write) override {
    cuda::scatter_rows(queue_, in, ids, table, write);
  }
  void merge_rows(ConstMatrix in, Ids order, Ids starts, Matrix out) override {
    cuda::merge_rows(queue_, in, order, starts, out);
  }
  void add_rows(ChosenRows left, ChosenRows right, Matrix out) override {
    cuda::add_rows(queue_, left, right, out);
  }

  void dropout(const Dropout& dropout, ConstMatrix in, Matrix out) override {
    cuda::dropout(queue_, dropout, in, out);
  }

  void elementwise(const Elementwise& task) override { cuda::elementwise(queue_, task); }
  void pool(const Pooling& pooling) override { cuda::pool(queue_, pooling); }
  void pool_backward(const Pooling& pooling, Matrix pooled_gradient, Matrix sequence_gradient) override {
    cuda::pool_backward(queue_, pooling, pooled_gradient, sequence_gradient);
  }
  void masked_softmax(Matrix scores, Ids lengths) override { cuda::masked_softmax(queue_, scores, lengths); }
  void softmax_backward(ConstMatrix weights, Matrix gradient) override {
    cuda::softmax_backward(queue_, weights, gradient);
  }
  void masked_loss(Matrix scores, Ids lengths, Ids targets, float* losses) override {
    cuda::masked_loss(queue_, scores, lengths, targets, losses);
  }

  void softmax_loss(const OutputLayer& layer, Ids targets, float smoothing) override {
    output_.softmax_loss(layer, targets, smoothing);
  }
  void sampled_loss(const SampledLoss& loss) override { output_.sampled_loss(loss); }
  void fold_logits(ConstMatrix logits, Index first_class, Ids targets, Matrix folds) override {
    cuda::fold_logits(queue_, logits, first_class, targets, folds);
  }
  void fold_top(ConstMatrix logits, Index first_class, bool fresh, Matrix top) override {
    cuda::fold_top(queue_, logits, first_class, fresh, top);
  }
  Index logit_budget(Index weights) const override { return gpu_logit_budget(weights); }
  Index logit_rows(Index tokens) const override { return output_.logit_rows(tokens); }

  void clipping_scale(ConstMatrix squares, Clipping clipping, float* scale) override {
    cuda::clipping_scale(queue_, squares, clipping, scale);
  }
  void update(const Update& update) override { cuda::update(queue_, update); }

  std::unique_ptr<Gru> make_gru(const GruShape& shape) override;
  std::vector<FastPath> fast_paths(const GruShape& shape) const override;
  void set_fast_path(FastPath path, FastPathMode mode) override { fast_paths_.set(path, mode); }

 private:
  Precision precision_;
  FastPaths fast_paths_;
  Stream stream_;
  Queue queue_{stream_, fast_paths_};
  Owned<cudnnHandle_t, cudnnDestroy> cudnn_;
  Products products_;
  OutputTrainer output_{*this, queue_, products_};
};

}  // namespace congru::cuda
