#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>

#include "ops/devices.h"
#include "ops/softmax.h"
#include "tests/support/grid.h"

// On one thread of the CPU, unless the name says GPU.

namespace congru::test {
namespace {

class Bench {
 public:
  explicit Bench(std::unique_ptr<Device> device = open_cpu(1)) : device_(std::move(device)) {}

  Device& device() { return *device_; }
  Matrix matrix(Index rows, Index cols) {
    return held_.emplace_back(put(*device_, random_.grid(rows, cols, 0.1F))).view();
  }
  // The same few random values again and again, since drawing them all would take longer than a GPU's work.
  Matrix repetitive(Index rows, Index cols) {
    const Grid some = random_.grid(1, 4099, 0.1F);
    std::vector<float> values;
    values.reserve(rows * cols + some.cols);
    while (std::ssize(values) < rows * cols)
      values.insert(values.end(), some.values.begin(), some.values.end());
    held_.emplace_back(*device_, rows, cols).upload(std::span(values).first(rows * cols));
    device_->wait();
    return held_.back().view();
  }
  Matrix zeros(Index rows, Index cols) { return held_.emplace_back(*device_, rows, cols).view(); }
  std::vector<Index> ids(Index count, Index below) { return random_.ids(count, below); }

 private:
  std::unique_ptr<Device> device_;
  Random random_;
  std::vector<Dense> held_;
};

void count_flops(benchmark::State& state, Index multiply_adds) {
  state.counters["FLOP"] = {2 * static_cast<double>(multiply_adds),
                            benchmark::Counter::kIsIterationInvariantRate};
}

// The last argument: 0 as in a forward pass, 1 for the input's gradient, 2 for the weights'.
void product(benchmark::State& state) {
  const Index rows = state.range(0);
  const Index cols = state.range(1);
  const Index depth = state.range(2);
  const bool flip_left = state.range(3) == 2;
  const bool flip_right = state.range(3) == 0;
  Bench bench;
  const Product work{flip_left ? bench.matrix(depth, rows) : bench.matrix(rows, depth), flip_left,
                     flip_right ? bench.matrix(cols, depth) : bench.matrix(depth, cols), flip_right,
                     bench.matrix(rows, cols)};
  for ([[maybe_unused]] const auto pass : state) bench.device().multiply(work);
  count_flops(state, rows * cols * depth);
}
BENCHMARK(product)
    ->Args({700, 10000, 200, 0})
    ->Args({700, 200, 10000, 1})
    ->Args({10000, 200, 700, 2})
    ->Args({2048, 768, 256, 0})
    ->Args({2048, 256, 768, 1})
    ->Args({768, 256, 2048, 2});

// The arguments are the hidden units, the sequences and their length.
void time_gru(benchmark::State& state, Bench& bench) {
  const Index hidden = state.range(0);
  const Index lanes = state.range(1);
  const Index rows = lanes * state.range(2);
  const auto part = [&](Index cols) { return bench.repetitive(kGates * hidden, cols).data; };
  const std::array<GruCell<const float>, 1> weights{{{part(hidden), part(hidden), part(1), part(1)}}};
  const std::array<GruCell<float>, 1> gradients{{{part(hidden), part(hidden), part(1), part(1)}}};
  const GruForward forward{.weights = weights,
                           .lanes = lanes,
                           .input = bench.repetitive(rows, hidden),
                           .output = bench.zeros(rows, hidden)};
  const GruBackward backward{.output_gradient = forward.input,
                             .input_gradient = bench.zeros(rows, hidden),
                             .weight_gradients = gradients};
  const auto gru = bench.device().make_gru({hidden, hidden});
  const auto run = [&] {
    bench.device().begin_training({std::array{weights[0].input}});
    gru->forward(forward);
    gru->backward(forward, backward);
    bench.device().end_training();
    bench.device().wait();
  };
  // The first allocates and lets cuDNN meet the shape, and the second captures a GPU's graph.
  run();
  run();
  for ([[maybe_unused]] const auto pass : state) run();
  count_flops(state, 3 * rows * 2 * kGates * hidden * hidden);
}

void gru_forward_and_backward(benchmark::State& state) {
  Bench bench;
  time_gru(state, bench);
}
BENCHMARK(gru_forward_and_backward)->Args({256, 32, 64})->Args({200, 20, 35})->Args({128, 128, 20});

// The last arguments are a Precision, and 1 for the persistent kernel or 0 for cuDNN's GRU. Both are in a
// graph.
void gru_on_gpu(benchmark::State& state) {
  if (const GpuSurvey survey = find_gpus(); survey.gpus.empty())
    return state.SkipWithError(survey.why_none.c_str());
  Bench bench(open_gpu(0, static_cast<Precision>(state.range(3))));
  const FastPath path = state.range(4) == 1 ? FastPath::kPersistentKernel : FastPath::kGraphs;
  // Otherwise cuDNN would run in its place. compare_gpu.py knows these words.
  if (std::ranges::count(bench.device().fast_paths({state.range(0), state.range(0)}), path) == 0)
    return state.SkipWithError("too wide");
  for (const FastPath on : {path, FastPath::kGraphs})
    bench.device().set_fast_path(on, FastPathMode::kOnTrial);
  time_gru(state, bench);
}
BENCHMARK(gru_on_gpu)
    ->ArgsProduct({{128, 256, 512, 1024}, {32, 128, 256, 512, 1024}, {64}, {0, 1, 2}, {0, 1}})
    ->Iterations(10)
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);
// For emulated GPUs.
BENCHMARK(gru_on_gpu)
    ->Name("tiny_gru_on_gpu")
    ->ArgsProduct({{16, 520}, {2}, {2}, {0, 1, 2}, {0, 1}})
    ->Iterations(1)
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

void full_softmax(benchmark::State& state) {
  constexpr Index kTokens = 700;
  constexpr Index kClasses = 10000;
  constexpr Index kWidth = 200;
  Bench bench;
  Softmax softmax(bench.device());
  const std::vector<Index> targets = bench.ids(kTokens, kClasses);
  const std::array features{bench.matrix(kTokens, kWidth), bench.matrix(kTokens, kWidth)};
  const Linear<const float> classes{bench.matrix(kClasses, kWidth), bench.matrix(1, kClasses).data};
  const Linear<float> gradients{bench.matrix(kClasses, kWidth), bench.matrix(1, kClasses).data};
  for ([[maybe_unused]] const auto pass : state)
    softmax.train(features[0], targets, classes, features[1], gradients);
  count_flops(state, 3 * kTokens * kClasses * kWidth);
}
BENCHMARK(full_softmax);

void sampled_softmax(benchmark::State& state) {
  constexpr Index kTokens = 2560;
  constexpr Index kSamples = 1024;
  constexpr Index kWidth = 128;
  Bench bench;
  Softmax softmax(bench.device());
  const std::vector<Index> targets = bench.ids(kTokens, 10000);
  const std::vector<Index> negatives = bench.ids(kSamples, 10000);
  const std::array features{bench.matrix(kTokens, kWidth), bench.matrix(kTokens, kWidth)};
  constexpr Index kRows = kTokens + kSamples;
  const Linear<const float> candidates{bench.matrix(kRows, kWidth), bench.matrix(1, kRows).data};
  const Linear<float> gradients{bench.matrix(kRows, kWidth), bench.matrix(1, kRows).data};
  for ([[maybe_unused]] const auto pass : state) {
    softmax.train_sampled(features[0], targets, negatives, candidates, features[1], gradients);
  }
  count_flops(state, 3 * kTokens * kSamples * kWidth);
}
BENCHMARK(sampled_softmax);

// With an argument of 1, lazily, on every 50th row of a table.
void adam_update(benchmark::State& state) {
  constexpr Index kRows = 4096;
  constexpr Index kWidth = 128;
  const Index spacing = state.range(0) == 1 ? 50 : 1;
  Bench bench;
  std::vector<Index> rows;
  for (Index row = 0; spacing > 1 && row < kRows; ++row) rows.push_back(row * spacing);
  Dense second_moment(bench.device(), kRows * spacing, kWidth);
  const Update update{
      Optimizer{}.rule(1, 1e-3, 1),          bench.matrix(kRows, kWidth),           rows,
      bench.matrix(kRows * spacing, kWidth), bench.matrix(kRows * spacing, kWidth), second_moment.view()};
  for ([[maybe_unused]] const auto pass : state) bench.device().update(update);
  state.SetItemsProcessed(state.iterations() * kRows * kWidth);
}
BENCHMARK(adam_update)->Arg(0)->Arg(1);

void dropout(benchmark::State& state) {
  Bench bench;
  const Matrix in = bench.matrix(700, 200);
  const Matrix out = bench.matrix(700, 200);
  for ([[maybe_unused]] const auto pass : state)
    bench.device().dropout({.rate = 0.2F, .lanes = {0, 20}}, in, out);
  state.SetItemsProcessed(state.iterations() * in.size());
}
BENCHMARK(dropout);

}  // namespace
}  // namespace congru::test
