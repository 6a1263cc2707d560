#include "tests/support/guarded_device.h"

#include <sys/mman.h>

#include <utility>

#include "ops/error.h"

namespace congru::test {
namespace {

// A page more than the values, so that a pointer just past them is in no other block.
std::size_t guard_bytes(Index count) { return count * kFloatBytes + 4096; }

}  // namespace

Memory GuardedDevice::allocate(Index count) {
  if (count * kFloatBytes > faults_.memory_bytes - bytes_) throw Error("out of memory");
  bytes_ += count * kFloatBytes;
  void* guard =
      ::mmap(nullptr, guard_bytes(count), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  expect(guard != MAP_FAILED, "room for a guard");
  blocks_[static_cast<float*>(guard)] = {count, cpu_->allocate(count)};
  return {static_cast<float*>(guard), [this, count](float* memory) { release(memory, count); }};
}

void GuardedDevice::release(float* memory, Index count) noexcept {
  kept_.push_back(blocks_.extract(memory).mapped().real);
  bytes_ -= count * kFloatBytes;
  ::munmap(memory, guard_bytes(count));
}

float* GuardedDevice::real(const float* pointer, Index count) const {
  if (pointer == nullptr) return nullptr;
  const auto after = blocks_.upper_bound(pointer);
  const auto block = after == blocks_.begin() ? blocks_.end() : std::prev(after);
  if (block == blocks_.end() || pointer + count > block->first + block->second.count) {
    // An empty view may point anywhere.
    if (count == 0) return nullptr;
    throw Error("a pointer is outside this device's memory");
  }
  return block->second.real.get() + (pointer - block->first);
}

Ids GuardedDevice::real(Ids ids) {
  const auto copy = std::make_shared<std::vector<Index>>(ids.begin(), ids.end());
  kept_.push_back(copy);
  return *copy;
}

template <class... Arguments, class... Given>
void GuardedDevice::defer(void (Device::*operation)(Arguments...), Given... arguments) {
  queue_.emplace_back([=, cpu = cpu_.get()] { (cpu->*operation)(arguments...); });
}

void GuardedDevice::wait() {
  const auto kept = std::exchange(kept_, {});
  waits_ += queue_.empty() ? 0 : 1;
  for (const auto& work : std::exchange(queue_, {})) {
    if (operations_++ == faults_.failing_operation) throw Error("an injected fault");
    work();
  }
}

void GuardedDevice::upload(std::span<const std::byte> host, float* to) {
  const auto copy = std::make_shared<std::vector<std::byte>>(host.begin(), host.end());
  kept_.push_back(copy);
  defer(&Device::upload, std::span(*copy), real(to, std::ssize(host) / kFloatBytes));
}

void GuardedDevice::download(const float* from, std::span<std::byte> host) {
  defer(&Device::download, real(from, std::ssize(host) / kFloatBytes), host);
}

void GuardedDevice::zero(Matrix out) { defer(&Device::zero, real(out)); }

void GuardedDevice::round_to_bfloat16(Matrix values) { defer(&Device::round_to_bfloat16, real(values)); }

void GuardedDevice::copy(ConstMatrix in, Matrix out, Write write) {
  defer(&Device::copy, real(in), real(out), write);
}

Product GuardedDevice::real(const Product& product) const {
  return {real(product.left),
          product.left_transposed,
          real(product.right),
          product.right_transposed,
          real(product.out),
          product.write,
          real(product.bias, product.out.cols)};
}

void GuardedDevice::multiply(const Product& product) {
  if (!faults_.skips_products) defer(&Device::multiply, real(product));
}

void GuardedDevice::multiply_lanes(const Product& product, Index lanes) {
  defer(&Device::multiply_lanes, real(product), lanes);
}

void GuardedDevice::sum_columns(ConstMatrix in, float* sums, Write write) {
  defer(&Device::sum_columns, real(in), real(sums, in.cols), write);
}

void GuardedDevice::square_rows(ConstMatrix in, float* squares) {
  defer(&Device::square_rows, real(in), real(squares, in.rows));
}

void GuardedDevice::gather_rows(ConstMatrix table, Ids ids, Matrix out) {
  defer(&Device::gather_rows, real(table), real(ids), real(out));
}

void GuardedDevice::scatter_rows(ConstMatrix in, Ids ids, Matrix table, Write write) {
  defer(&Device::scatter_rows, real(in), real(ids), real(table), write);
}

void GuardedDevice::merge_rows(ConstMatrix in, Ids order, Ids starts, Matrix out) {
  defer(&Device::merge_rows, real(in), real(order), real(starts), real(out));
}

void GuardedDevice::dropout(const Dropout& dropout, ConstMatrix in, Matrix out) {
  defer(&Device::dropout, dropout, real(in), real(out));
}

Pooling GuardedDevice::real(const Pooling& pooling) {
  return {pooling.kind, real(pooling.lengths), real(pooling.sequence), real(pooling.pooled)};
}

void GuardedDevice::tanh(Matrix values) { defer(&Device::tanh, real(values)); }

void GuardedDevice::tanh_backward(ConstMatrix output, Matrix gradient) {
  defer(&Device::tanh_backward, real(output), real(gradient));
}

void GuardedDevice::pool(const Pooling& pooling) { defer(&Device::pool, real(pooling)); }

void GuardedDevice::pool_backward(const Pooling& pooling, Matrix pooled_gradient, Matrix sequence_gradient) {
  defer(&Device::pool_backward, real(pooling), real(pooled_gradient), real(sequence_gradient));
}

void GuardedDevice::masked_softmax(Matrix scores, Ids lengths) {
  defer(&Device::masked_softmax, real(scores), real(lengths));
}

void GuardedDevice::softmax_backward(ConstMatrix weights, Matrix gradient) {
  defer(&Device::softmax_backward, real(weights), real(gradient));
}

void GuardedDevice::softmax_loss(Matrix logits, Ids targets, float smoothing, float* losses) {
  defer(&Device::softmax_loss, real(logits), real(targets), smoothing, real(losses, logits.rows));
}

void GuardedDevice::fold_top(ConstMatrix logits, Index first_class, bool fresh, Matrix top) {
  defer(&Device::fold_top, real(logits), first_class, fresh, real(top));
}

void GuardedDevice::fold_logits(ConstMatrix logits, Index first_class, Ids targets, Matrix folds) {
  defer(&Device::fold_logits, real(logits), first_class, real(targets), real(folds));
}

void GuardedDevice::sampled_loss(const SampledLoss& loss) {
  const Index tokens = loss.logits.rows;
  defer(&Device::sampled_loss,
        SampledLoss{real(loss.targets), real(loss.negatives), real(loss.features), real(loss.target_vectors),
                    real(loss.target_offsets, tokens), real(loss.logits), real(loss.losses, tokens),
                    real(loss.feature_gradient), real(loss.target_vector_gradient),
                    real(loss.target_offset_gradient, tokens)});
}

void GuardedDevice::update(const Update& update) {
  defer(&Device::update, Update{update.rule, real(update.gradient), real(update.rows), real(update.weights),
                                real(update.first_moment), real(update.second_moment)});
}

class GuardedDevice::DeferredGru final : public Gru {
 public:
  DeferredGru(GuardedDevice& device, const GruShape& shape)
      : device_(device), gru_(device.cpu_->make_gru(shape)) {}

  void forward(const GruForward& pass) override {
    device_.queue_.emplace_back([gru = gru_, given = real(pass)] { gru->forward(given); });
  }

  void backward(const GruForward& pass, const GruBackward& gradients) override {
    const GruBackward results{device_.real(gradients.output_gradient), device_.real(gradients.final_gradient),
                              device_.real(gradients.input_gradient),
                              device_.real(gradients.initial_gradient), real(gradients.weight_gradients)};
    device_.queue_.emplace_back([gru = gru_, given = real(pass), results] { gru->backward(given, results); });
  }

 private:
  template <class T>
  std::span<const GruCell<T>> real(std::span<const GruCell<T>> cells) {
    const auto copy = std::make_shared<std::vector<GruCell<T>>>();
    for (const GruCell<T>& cell : cells) {
      copy->push_back({device_.real(cell.input, 1), device_.real(cell.recurrent, 1),
                       device_.real(cell.input_bias, 1), device_.real(cell.recurrent_bias, 1)});
    }
    device_.kept_.push_back(copy);
    return *copy;
  }

  GruForward real(const GruForward& pass) {
    return {real(pass.weights),
            pass.lanes,
            device_.real(pass.lengths),
            device_.real(pass.input),
            device_.real(pass.initial_state),
            device_.real(pass.output),
            device_.real(pass.final_state),
            pass.training};
  }

  GuardedDevice& device_;
  std::shared_ptr<Gru> gru_;
};

std::unique_ptr<Gru> GuardedDevice::make_gru(const GruShape& shape) {
  return std::make_unique<DeferredGru>(*this, shape);
}

}  // namespace congru::test
