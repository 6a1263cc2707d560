#pragma once

#include <functional>
#include <limits>
#include <map>
#include <vector>

#include "ops/devices.h"

namespace congru::test {

struct DeviceFaults {
  Index failing_operation = -1;  // Counted from 0. Like a GPU's, the error shows only at the next wait.
  Index memory_bytes = std::numeric_limits<Index>::max();
  bool skips_products = false;
};

// As strict as a GPU, on the CPU. The host faults if it touches this device's memory, a pointer into any
// other memory is an error, and no work is done before `wait`. It is no evidence about a real GPU.
class GuardedDevice final : public Device {
 public:
  explicit GuardedDevice(DeviceFaults faults = {}) : faults_(faults) {}

  Memory allocate(Index count) override;
  void upload(std::span<const std::byte> host, float* to) override;
  void download(const float* from, std::span<std::byte> host) override;
  void wait() override;
  // Those that had work to wait for.
  Index waits() const { return waits_; }

  void zero(Matrix out) override;
  void copy(ConstMatrix in, Matrix out, Write write) override;
  void round_to_bfloat16(Matrix values) override;
  void multiply(const Product& product) override;
  void multiply_lanes(const Product& product, Index lanes) override;
  void sum_columns(ConstMatrix in, float* sums, Write write) override;
  void square_rows(ConstMatrix in, float* squares) override;
  void gather_rows(ConstMatrix table, Ids ids, Matrix out) override;
  void scatter_rows(ConstMatrix in, Ids ids, Matrix table, Write write) override;
  void merge_rows(ConstMatrix in, Ids order, Ids starts, Matrix out) override;
  void dropout(const Dropout& dropout, ConstMatrix in, Matrix out) override;
  void tanh(Matrix values) override;
  void tanh_backward(ConstMatrix output, Matrix gradient) override;
  void pool(const Pooling& pooling) override;
  void pool_backward(const Pooling& pooling, Matrix pooled_gradient, Matrix sequence_gradient) override;
  void masked_softmax(Matrix scores, Ids lengths) override;
  void softmax_backward(ConstMatrix weights, Matrix gradient) override;

  void softmax_loss(Matrix logits, Ids targets, float smoothing, float* losses) override;
  void fold_logits(ConstMatrix logits, Index first_class, Ids targets, Matrix folds) override;
  void fold_top(ConstMatrix logits, Index first_class, bool fresh, Matrix top) override;
  void sampled_loss(const SampledLoss& loss) override;
  Index logit_budget() const override { return kCpuLogitBudget; }
  void update(const Update& update) override;
  std::unique_ptr<Gru> make_gru(const GruShape& shape) override;

 private:
  class DeferredGru;
  struct Block {
    Index count;
    Memory real;
  };

  void release(float* memory, Index count) noexcept;
  // What an argument is when the work is finally done.
  float* real(const float* pointer, Index count = 0) const;
  template <class T>
  MatrixView<T> real(MatrixView<T> view) const {
    return {real(view.data, view.empty() ? 0 : (view.rows - 1) * view.stride + view.cols), view.rows,
            view.cols, view.stride};
  }
  Ids real(Ids ids);
  Product real(const Product& product) const;
  Pooling real(const Pooling& pooling);
  template <class... Arguments, class... Given>
  void defer(void (Device::*operation)(Arguments...), Given... arguments);

  DeviceFaults faults_;
  std::unique_ptr<Device> cpu_ = open_cpu(1);
  std::map<const float*, Block> blocks_;
  Index bytes_ = 0;
  Index operations_ = 0;
  Index waits_ = 0;
  std::vector<std::function<void()>> queue_;
  std::vector<std::shared_ptr<const void>> kept_;  // Until the next wait.
};

}  // namespace congru::test
