#include "ops/known_answers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>

#include "ops/attention.h"
#include "ops/devices.h"
#include "ops/error.h"
#include "ops/random.h"
#include "ops/softmax.h"
#include "ops/tensor.h"
#include "ops/top_formulas.h"

namespace congru {
namespace {

constexpr Index kRows = 12;
constexpr Index kWidth = 24;
constexpr std::array<Index, 3> kLengths{4, 1, 3};
constexpr std::array<Index, kRows> kIds{7, 2, 11, 2, 0, 7, 7, 5, 9, 1, 2, 4};

// Makes the same matrices on any device. All that it has made, as the operations leave them, is the answer.
class Exercise {
 public:
  explicit Exercise(Device& device) : device_(device) {}

  std::vector<std::vector<float>> answer(Use use) {
    switch (use.operation) {
      case Operation::kLookup:
        lookup();
        break;
      case Operation::kGru:
        // A GPU has one algorithm for narrow layers, and another for wide ones.
        for (const Index hidden : {16, 136}) gru({kWidth, hidden, 2});
        break;
      case Operation::kSoftmax:
        softmax();
        break;
      case Operation::kSampledSoftmax:
        sampled_softmax();
        break;
      case Operation::kDropout:
        dropout();
        break;
      case Operation::kNorm:
        norm(use.by_rows);
        break;
      case Operation::kUpdate:
        update(use.by_rows);
        break;
      case Operation::kPooling:
        pooling();
        break;
      case Operation::kAttention:
        attention();
        break;
      case Operation::kTanh:
        tanh();
        break;
      case Operation::kRanking:
        ranking();
        break;
    }
    std::vector<std::vector<float>> values = values_from(0);
    values.push_back({total_});
    return values;
  }

 private:
  std::vector<std::vector<float>> values_from(std::size_t first) const {
    std::vector<std::vector<float>> values;
    for (std::size_t at = first; at < matrices_.size(); ++at) values.push_back(matrices_[at].to_host());
    return values;
  }

  Matrix matrix(Index rows = kRows, Index cols = kWidth, double lowest = -0.3, double spread = 0.6) {
    std::vector<float> values(rows * cols);
    for (float& value : values) {
      value = static_cast<float>(lowest + spread * random_fraction(1, RandomUse::kWeights, 0, drawn_++));
    }
    matrices_.emplace_back(device_, rows, cols).upload(values);
    return matrices_.back().view();
  }

  RowSparse repeated_rows() {
    RowSparse sparse(device_, kRows, kWidth);
    const Matrix values = matrix();
    device_.copy(values, sparse.append(kIds), Write::kAssign);
    return sparse;
  }

  void lookup() {
    const Matrix table = matrix();
    device_.gather_rows(table, kIds, matrix());
    RowSparse gradient = repeated_rows();
    add(table, gradient);
  }

  template <class T>
  std::vector<GruCell<T>> cells(const GruShape& shape) {
    const double bound = 1 / std::sqrt(static_cast<double>(shape.hidden));
    const auto part = [&](Index cols) { return matrix(kGates * shape.hidden, cols, -bound, 2 * bound).data; };
    std::vector<GruCell<T>> made(shape.layers);
    for (Index layer = 0; layer < shape.layers; ++layer)
      made[layer] = {part(shape.input_of(layer)), part(shape.hidden), part(1), part(1)};
    return made;
  }

  void gru(const GruShape& shape) {
    constexpr Index kLanes = kLengths.size();
    const auto weights = cells<const float>(shape);
    const auto state = [&] { return matrix(kLanes, shape.cells() * shape.hidden); };
    const auto layers = device_.make_gru(shape);
    for (const Ids lengths : {Ids(kLengths), Ids()}) {
      const std::array inputs{matrix(), matrix()};
      const Matrix input = matrix();
      const std::size_t first_result = matrices_.size();
      const auto gradients = cells<float>(shape);
      const GruForward pass{weights, kLanes, lengths, input, state(), matrix(kRows, shape.hidden), state()};
      const GruBackward results{matrix(kRows, shape.hidden), state(), matrix(), state(), gradients};
      const auto run = [&](ConstMatrix given) {
        device_.copy(given, input, Write::kAssign);
        layers->forward(pass);
        layers->backward(pass, results);
        return values_from(first_result);
      };
      // From its second time on, a GPU may replay a graph. A worker that starts again must get the same bits.
      const auto direct = run(inputs[0]);
      run(inputs[1]);
      if (run(inputs[0]) != direct)
        throw Error(
            "the check at start failed: the GRU does not repeat its results; try another GPU or --device "
            "cpu, and check the driver and libraries that `congru devices` lists");
    }
  }

  void softmax() {
    Softmax loss(device_, 0.1F);
    const std::array given{matrix(), matrix(), matrix(kRows, 1), matrix(), matrix(), matrix(kRows, 1)};
    loss.train(given[0], kIds, {given[1], given[2].data}, given[3], {given[4], given[5].data});
    total_ = static_cast<float>(loss.total_loss());
    loss.score(given[0], kIds, {given[1], given[2].data}, 0);
    total_ += static_cast<float>(loss.total_loss());
  }

  void sampled_softmax() {
    Softmax loss(device_);
    const std::array given{matrix(), matrix(2 * kRows), matrix(2 * kRows, 1),
                           matrix(), matrix(2 * kRows), matrix(2 * kRows, 1)};
    loss.train_sampled(given[0], kIds, kIds, {given[1], given[2].data}, given[3], {given[4], given[5].data});
    total_ = static_cast<float>(loss.total_loss());
  }

  void dropout() {
    const Matrix values = matrix();
    device_.dropout({.rate = 0.5F, .seed = 1, .step = 2, .lanes = {1, 3}}, values, values);
  }

  void pooling() {
    for (const Pool kind : {Pool::kMax, Pool::kMean}) {
      const Pooling pass{kind, kLengths, matrix(), matrix(std::ssize(kLengths))};
      const std::array gradients{matrix(std::ssize(kLengths)), matrix()};
      device_.pool(pass);
      device_.pool_backward(pass, gradients[0], gradients[1]);
    }
  }

  void attention() {
    Attention layer(device_);
    const AttentionForward pass{kLengths, matrix(), matrix(), matrix(), matrix()};
    layer.forward(pass);
    layer.backward(pass, {matrix(), matrix(), matrix(), matrix()});
  }

  void tanh() {
    const std::array given{matrix(), matrix()};
    device_.tanh(given[0]);
    device_.tanh_backward(given[0], given[1]);
  }

  void ranking() {
    const Matrix top = matrix(kRows, Index{5} * kTopColumns);
    device_.fold_top(matrix(), 0, true, top);
    device_.fold_top(matrix(), kWidth, false, top);
  }

  void norm(bool by_rows) {
    Tensor tensor =
        by_rows ? Tensor(RowSparse(device_, kRows, kWidth)) : Tensor(Dense(device_, kRows, kWidth));
    Tensor term = repeated_rows();
    add(tensor, term);
    total_ = static_cast<float>(sum_of_squares(tensor));
  }

  void update(bool by_rows) {
    const Ids rows = by_rows ? Ids(kIds).first(3) : Ids{};
    for (const OptimizerKind kind :
         {OptimizerKind::kSgd, OptimizerKind::kAdam, OptimizerKind::kAdagrad, OptimizerKind::kAdadelta}) {
      device_.update({Optimizer{kind, 0.9, 0.01}.rule(2, 0.1, 0.5),
                      matrix(by_rows ? std::ssize(rows) : kRows), rows, matrix(), matrix(kRows, kWidth, 0.1),
                      matrix(kRows, kWidth, 0.1)});
    }
  }

  Device& device_;
  std::deque<Dense> matrices_;
  Index drawn_ = 0;
  float total_ = 0;
};

// Of the largest value in a matrix. TF32 keeps 10 bits of each factor, and bfloat16 keeps 7.
float tolerance_of(Precision precision) {
  return std::array{1e-4F, 1e-2F, 6e-2F}.at(static_cast<std::size_t>(precision));
}

}  // namespace

void check_known_answers(Device& device, Precision precision, std::span<const Use> uses) {
  const auto cpu = open_cpu(1);
  for (const Use use : uses) {
    const auto expected = Exercise(*cpu).answer(use);
    const auto actual = Exercise(device).answer(use);
    for (std::size_t part = 0; part < expected.size(); ++part) {
      const float scale =
          std::abs(std::ranges::max(expected[part], {}, [](float value) { return std::abs(value); }));
      for (std::size_t at = 0; at < expected[part].size(); ++at) {
        if (std::abs(actual[part][at] - expected[part][at]) <= tolerance_of(precision) * scale) continue;
        throw Error(
            "the check at start failed: {} in {} gives {} where the CPU gives {}; try another GPU or "
            "--device cpu, and check the driver and libraries that `congru devices` lists",
            name_of(use), name_of(precision), actual[part][at], expected[part][at]);
      }
    }
  }
}

void check_all_reduce(Device& device, Collective& collective, Index rank, Index ranks) {
  constexpr Index kCount = 4096;
  Dense values(device, 1, kCount);
  values.upload(std::vector(kCount, static_cast<float>(rank + 1)));
  collective.all_reduce(std::array{values.view()});
  collective.finish();
  const Index total = ranks * (ranks + 1) / 2;
  if (values.to_host() != std::vector(kCount, static_cast<float>(total))) {
    throw Error(
        "the check at start failed: a sum over {} devices is wrong; NCCL_DEBUG=INFO shows their links",
        ranks);
  }
}

}  // namespace congru
