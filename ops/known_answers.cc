#include "ops/known_answers.h"

#include <array>

#include "ops/attention.h"
#include "ops/check_values.h"
#include "ops/devices.h"
#include "ops/gru_check.h"
#include "ops/softmax.h"
#include "ops/tensor.h"
#include "ops/top_formulas.h"

namespace congru {
namespace {

constexpr Index kCaseRows = 12;
constexpr Index kWidth = 24;
constexpr std::array<Index, 3> kLengths{4, 1, 3};
constexpr std::array<Index, kCaseRows> kIds{7, 2, 11, 2, 0, 7, 7, 5, 9, 1, 2, 4};

// Makes the same matrices on any device. All that it has made, as the operations leave them, is the answer.
class Exercise {
 public:
  explicit Exercise(Device& device) : device_(device), matrices_(device) {}

  CheckValues answer(Use use) {
    switch (use.operation) {
      case Operation::kLookup:
        lookup();
        break;
      case Operation::kGru:
        // Its widths decide what a GPU does, so check_grus tries the model's own.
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
      case Operation::kElementwise:
        elementwise();
        break;
      case Operation::kRanking:
        ranking();
        break;
    }
    CheckValues values = matrices_.values();
    values.push_back({total_});
    return values;
  }

 private:
  Matrix matrix(Index rows = kCaseRows, Index cols = kWidth, double lowest = -0.3) {
    return matrices_.random(rows, cols, lowest);
  }

  RowSparse repeated_rows() {
    RowSparse sparse(device_, kCaseRows, kWidth);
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

  void softmax() {
    Softmax loss(device_, 0.1F);
    const std::array given{matrix(), matrix(), matrix(kCaseRows, 1),
                           matrix(), matrix(), matrix(kCaseRows, 1)};
    loss.train(given[0], kIds, {given[1], given[2].data}, given[3], {given[4], given[5].data});
    total_ = static_cast<float>(loss.total_loss());
    loss.score(given[0], kIds, {given[1], given[2].data}, 0);
    total_ += static_cast<float>(loss.total_loss());
  }

  void sampled_softmax() {
    Softmax loss(device_);
    const std::array given{matrix(), matrix(2 * kCaseRows), matrix(2 * kCaseRows, 1),
                           matrix(), matrix(2 * kCaseRows), matrix(2 * kCaseRows, 1)};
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
    constexpr Index kLanes = kLengths.size();
    const Attention pass{kLengths, matrix(), matrix(),
                         matrix(), matrix(), matrix(kCaseRows, kCaseRows / kLanes)};
    attention_forward(device_, pass);
    attention_backward(device_, pass,
                       {matrix(), matrix(), matrix(), matrix(), matrix(kCaseRows, kCaseRows / kLanes)});
    const std::array given{matrix(kLanes), matrix(kLanes, 1)};
    device_.masked_loss(given[0], kLengths, std::array<Index, kLanes>{3, 0, 1}, given[1].data);
  }

  void elementwise() {
    for (int formula = 0; formula <= static_cast<int>(Formula::kGateGradient); ++formula)
      device_.elementwise(
          {static_cast<Formula>(formula), {matrix(), matrix(), matrix()}, matrix(), Write::kAdd, 2});
  }

  void ranking() {
    const Matrix top = matrix(kCaseRows, Index{5} * kTopColumns);
    device_.fold_top(matrix(), 0, true, top);
    device_.fold_top(matrix(), kWidth, false, top);
  }

  void norm(bool by_rows) {
    DenseOrRows tensor = by_rows ? DenseOrRows(RowSparse(device_, kCaseRows, kWidth))
                                 : DenseOrRows(Dense(device_, kCaseRows, kWidth));
    DenseOrRows term = repeated_rows();
    add(tensor, term);
    total_ = static_cast<float>(sum_of_squares(tensor));
    const ConstMatrix squares = matrix(1, kWidth, 0);
    device_.clipping_scale(squares, {.limit = 0.5, .divisor = 2}, matrix(1, 1).data);
  }

  void update(bool by_rows) {
    const Ids rows = by_rows ? Ids(kIds).first(3) : Ids{};
    for (const OptimizerKind kind :
         {OptimizerKind::kSgd, OptimizerKind::kAdam, OptimizerKind::kAdagrad, OptimizerKind::kAdadelta}) {
      device_.update({Optimizer{kind, 0.9, 0.01}.rule(2, 0.1, 0.5),
                      matrix(by_rows ? std::ssize(rows) : kCaseRows), rows, matrix(),
                      matrix(kCaseRows, kWidth, 0.1), matrix(kCaseRows, kWidth, 0.1)});
    }
  }

  Device& device_;
  CheckMatrices matrices_;
  float total_ = 0;
};

}  // namespace

std::vector<std::string> check_known_answers(Device& device, Precision precision, std::span<const Use> uses,
                                             const GruUses& grus, WantedPaths wanted) {
  const auto cpu = open_cpu(1);
  for (const Use use : uses) {
    if (const auto fault = disagreement(Exercise(device).answer(use), Exercise(*cpu).answer(use), precision))
      throw failed_check(fmt::format("{} in {} {}", name_of(use), name_of(precision), *fault));
  }
  return check_grus(device, precision, grus, wanted);
}

void check_collective(Device& device, Collective& collective, Index rank, Index ranks) {
  // NCCL sends small and large messages in different ways.
  for (const Index count : {64, 1 << 18}) {
    std::array values{Dense(device, 1, count), Dense(device, 1, count)};
    for (Dense& own : values) own.upload(std::vector(count, static_cast<float>(rank + 1)));
    collective.all_reduce(std::array{values[0].view()});
    collective.broadcast(std::array{Broadcast{values[1].view(), ranks - 1}});
    collective.finish();
    const Index total = ranks * (ranks + 1) / 2;
    if (values[0].to_host() != std::vector(count, static_cast<float>(total)))
      throw Error("their sum is wrong");
    if (values[1].to_host() != std::vector(count, static_cast<float>(ranks)))
      throw Error("their broadcast is wrong");
  }
}

}  // namespace congru
