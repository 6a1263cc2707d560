#include "ops/cpu/cpu_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "ops/bfloat16.h"
#include "ops/cpu/gru.h"
#include "ops/int8_formula.h"
#include "ops/linear.h"
#include "ops/pooling_formulas.h"
#include "ops/top_formulas.h"

namespace congru::cpu {
namespace {

using namespace std::chrono_literals;

// Longer than the gaps inside a step, where waking a thread would cost more than the round it joins.
std::chrono::microseconds awake_for(Duty duty) { return duty == Duty::kSteady ? 1000us : 20us; }
// Enough for a task to outweigh its hand-over, or the waking of a thread.
Index task_floats_for(Duty duty) { return duty == Duty::kSteady ? 1 << 14 : 1 << 18; }

}  // namespace

CpuDevice::CpuDevice(int threads, Duty duty, const Kernels& kernels)
    : task_floats_(task_floats_for(duty)),
      kernels_(kernels),
      pool_(threads, awake_for(duty)),
      multiplier_(*this, kernels_, pool_) {}

// Straight from the kernel: aligned, and zero without being touched. Huge pages spare a table's scattered
// rows most of their address translations.
Memory CpuDevice::allocate(Index count) {
  const Index bytes = count * kFloatBytes;
  void* const memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    throw OutOfMemory(fmt::format("{} MiB more were needed", divide_up(bytes, 1 << 20)));
  ::madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<float*>(memory), [bytes](float* mapped) { ::munmap(mapped, bytes); }};
}

void CpuDevice::upload(std::span<const std::byte> host, float* to) {
  if (!host.empty()) std::memcpy(to, host.data(), host.size());
}

void CpuDevice::download(const float* from, std::span<std::byte> host) {
  if (!host.empty()) std::memcpy(host.data(), from, host.size());
}

template <class Work>
void CpuDevice::share_rows(ConstMatrix shape, const Work& work) {
  if (shape.empty()) return;
  const Index rows = divide_up(task_floats_, shape.cols);
  pool_.run(divide_up(shape.rows, rows),
            [&](Index task, int /*thread*/) { work(chunk(shape.rows, task * rows, rows)); });
}

template <class Work>
void CpuDevice::each_row(ConstMatrix shape, const Work& work) {
  share_rows(shape, [&](Range rows) {
    for (Index row = rows.first; row < rows.end(); ++row) work(row);
  });
}

template <class Work>
void CpuDevice::each_stretch(ConstMatrix shape, const Work& work) {
  if (shape.rows != 1) return each_row(shape, [&](Index row) { work(row, Range{0, shape.cols}); });
  pool_.run(divide_up(shape.cols, task_floats_), [&](Index task, int /*thread*/) {
    work(0, chunk(shape.cols, task * task_floats_, task_floats_));
  });
}

void CpuDevice::write_row(const float* in, float* out, Index count, Write write) const {
  if (count < kNarrowRow) {
    for (Index at = 0; at < count; ++at) out[at] = write == Write::kAdd ? out[at] + in[at] : in[at];
  } else if (write == Write::kAdd) {
    kernels_.add(in, out, count);
  } else {
    std::copy_n(in, count, out);
  }
}

void CpuDevice::zero(Matrix out) {
  each_row(out, [&](Index row) { std::fill_n(out.row(row), out.cols, 0.0F); });
}

void CpuDevice::round_to_bfloat16(Matrix values) {
  each_stretch(values, [&](Index row, Range cols) {
    for (float& value : std::span(values.row(row) + cols.first, cols.count)) value = nearest_bfloat16(value);
  });
}

void CpuDevice::round_to_int8(const Int8Rounding& rounding, Ids ids, Matrix values) {
  each_stretch(values, [&](Index row, Range cols) {
    for (Index block = cols.first / kInt8Block; block * kInt8Block < cols.end(); ++block)
      round_block_to_int8(rounding, ids.empty() ? 0 : ids[row], values.row(row), values.cols, block);
  });
}

void CpuDevice::copy(ConstMatrix in, Matrix out, Write write) {
  if (in.rows > 1 && in.contiguous() && out.stride == in.cols)
    return copy({in.data, 1, in.size()}, {out.data, 1, in.size()}, write);
  each_stretch(in, [&](Index row, Range cols) {
    write_row(in.row(row) + cols.first, out.row(row) + cols.first, cols.count, write);
  });
}

void CpuDevice::sum_columns(ConstMatrix in, float* sums, Write write) {
  constexpr Index kWidest = 2048;
  const Index width = std::clamp<Index>(round_up(divide_up(in.cols, pool_.threads()), 64), 64, kWidest);
  pool_.run(divide_up(in.cols, width), [&](Index task, int /*thread*/) {
    const Range cols = chunk(in.cols, task * width, width);
    if (write == Write::kAssign) std::fill_n(sums + cols.first, cols.count, 0.0F);
    for (Index row = 0; row < in.rows; ++row) {
      kernels_.add(in.row(row) + cols.first, sums + cols.first, cols.count);
    }
  });
}

void CpuDevice::square_rows(ConstMatrix in, float* squares) {
  share_rows(in, [&](Range rows) { kernels_.square_rows(in, squares, rows); });
}

void CpuDevice::gather_rows(ConstMatrix table, Ids ids, Matrix out) {
  share_rows(out, [&](Range rows) { kernels_.copy_rows(table, ids, out, {}, rows); });
}

void CpuDevice::scatter_rows(ConstMatrix in, Ids ids, Matrix table, Write write) {
  if (write == Write::kAssign)
    return share_rows(in, [&](Range rows) {
      kernels_.copy_rows(in, {}, table.col_range({0, in.cols}), ids, rows);
    });
  each_row(in, [&](Index row) { write_row(in.row(row), table.row(ids[row]), in.cols, write); });
}

void CpuDevice::merge_rows(ConstMatrix in, Ids order, Ids starts, Matrix out) {
  each_row(out, [&](Index row) {
    for (Index entry = starts[row]; entry < starts[row + 1]; ++entry) {
      write_row(in.row(order[entry]), out.row(row), out.cols,
                entry == starts[row] ? Write::kAssign : Write::kAdd);
    }
  });
}

void CpuDevice::add_rows(ChosenRows left, ChosenRows right, Matrix out) {
  share_rows(out, [&](Range rows) { kernels_.add_rows(left, right, out, rows); });
}

void CpuDevice::dropout(const Dropout& dropout, ConstMatrix in, Matrix out) {
  share_rows(in, [&](Range rows) { kernels_.dropout(dropout, in, out, rows); });
}

void CpuDevice::elementwise(const Elementwise& task) {
  const Elementwise whole = task.with_all_inputs();
  share_rows(task.out, [&](Range rows) { kernels_.elementwise(whole, rows); });
}

void CpuDevice::pool(const Pooling& pooling) {
  pool_.run(pooling.pooled.rows, [&](Index lane, int /*thread*/) {
    pool_lane(pooling, lane, pooling.lengths[lane], {0, pooling.pooled.cols});
  });
}

void CpuDevice::pool_backward(const Pooling& pooling, Matrix pooled_gradient, Matrix sequence_gradient) {
  pool_.run(pooling.pooled.rows, [&](Index lane, int /*thread*/) {
    unpool_lane(pooling, lane, pooling.lengths[lane], {0, pooling.pooled.cols}, pooled_gradient,
                sequence_gradient);
  });
}

void CpuDevice::masked_softmax(Matrix scores, Ids lengths) {
  each_row(scores, [&](Index row) {
    const Index length = lengths[row % std::ssize(lengths)];
    kernels_.softmax(scores.row(row), length);
    std::fill(scores.row(row) + length, scores.row(row) + scores.cols, 0.0F);
  });
}

void CpuDevice::softmax_backward(ConstMatrix weights, Matrix gradient) {
  each_row(weights,
           [&](Index row) { kernels_.softmax_backward(weights.row(row), gradient.row(row), weights.cols); });
}

void CpuDevice::masked_loss(Matrix scores, Ids lengths, Ids targets, float* losses) {
  each_row(scores, [&](Index row) {
    kernels_.softmax_loss(scores.col_range({0, lengths[row]}), targets, 0, losses, {row, 1});
    std::fill(scores.row(row) + lengths[row], scores.row(row) + scores.cols, 0.0F);
  });
}

void CpuDevice::output_backward(const OutputLayer& layer, Write feature_write) {
  linear_backward(*this, layer.classes.weight, layer.logits, layer.feature_gradient, feature_write);
  linear_gradients(*this, layer.features, layer.logits, layer.class_gradients, layer.class_write);
}

void CpuDevice::softmax_loss(const OutputLayer& layer, Ids targets, float smoothing) {
  linear_forward(*this, layer.classes, layer.features, layer.logits);
  share_rows(layer.logits, [&](Range rows) {
    kernels_.softmax_loss(layer.logits, targets, smoothing, layer.losses, rows);
  });
  output_backward(layer, Write::kAssign);
}

void CpuDevice::fold_top(ConstMatrix logits, Index first_class, bool fresh, Matrix top) {
  const Index entries = top.cols / kTopColumns;
  if (fresh) each_row(top, [&](Index row) { clear_top(top.row(row), entries); });
  each_row(logits, [&](Index row) {
    kernels_.fold_top(logits.row(row), {first_class, logits.cols}, top.row(row), entries);
  });
}

void CpuDevice::fold_logits(ConstMatrix logits, Index first_class, Ids targets, Matrix folds) {
  share_rows(logits, [&](Range rows) { kernels_.fold_logits(logits, first_class, targets, folds, rows); });
}

void CpuDevice::sampled_loss(const SampledLoss& loss) {
  linear_forward(*this, loss.layer.classes, loss.layer.features, loss.layer.logits);
  // It leaves the part of the features' gradient that comes through the target.
  share_rows(loss.layer.logits, [&](Range rows) { kernels_.sampled_loss(loss, rows); });
  output_backward(loss.layer, Write::kAdd);
}

void CpuDevice::clipping_scale(ConstMatrix squares, Clipping clipping, float* scale) {
  *scale = static_cast<float>(
      gradient_scale(clipping, std::accumulate(squares.data, squares.data + squares.cols, 0.0)));
}

void CpuDevice::update(const Update& update) {
  Update scaled = update;
  if (update.scale != nullptr) scaled.rule.scale = *update.scale;
  share_rows(update.gradient, [&](Range rows) { kernels_.update(scaled, rows); });
}

std::unique_ptr<Gru> CpuDevice::make_gru(const GruShape& shape) {
  return std::make_unique<CpuGru>(*this, kernels_, pool_, multiplier_.fixed_weights(), shape);
}

}  // namespace congru::cpu
