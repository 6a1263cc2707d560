#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "models/tape/dry_run.h"
#include "models/tape/operations.h"
#include "models/tape/runner.h"
#include "tests/support/devices.h"
#include "tests/support/grid.h"

namespace congru::test {
namespace {

CONGRU_ON_EVERY_DEVICE(Tapes);

// Values that a test may change, and the gradients that a pass has pushed.
class HeldParameters final : public Parameters {
 public:
  HeldParameters(Device& device, const ModelInfo& model_info) : device_(device) {
    Random random;
    for (const ParameterSpec& spec : model_info.parameters) {
      // Evenly spaced and none near zero, so that no small change crosses a kink of a maximum or of relu.
      Grid& grid = values.emplace_back(spec.rows(), spec.cols());
      for (Index at = 0; at < spec.size(); ++at) {
        grid.values[at] =
            (at % 2 == 0 ? 1 : -1) * (0.05 + static_cast<double>(at) / static_cast<double>(spec.size()));
        std::swap(grid.values[at], grid.values[random.below(at + 1)]);
      }
      on_device_.push_back(put(device, grid));
      gradients.push_back(poisoned(device, spec.rows(), spec.cols()));
    }
    arrived = std::ssize(values);
  }

  void send(ParameterId id) {
    on_device_[id].upload(std::vector<float>(values[id].values.begin(), values[id].values.end()));
  }

  void pull(const Slice& /*slice*/, std::span<const Lookup> /*lookups*/) override {}
  void receive(TaskId /*from*/, const Message& /*message*/) override {}
  PullState state() const override {
    return arrived == std::ssize(values) ? PullState::kArrived : PullState::kWaiting;
  }
  bool arrived_before(ParameterId id) const override { return id <= arrived; }
  ConstMatrix dense(ParameterId id) override {
    log += fmt::format("read {}, ", id);
    EXPECT_LT(id, arrived);
    return on_device_[id].view();
  }
  void gather(const Lookup& lookup, Matrix out) override {
    device_.gather_rows(on_device_[lookup.table].view(), lookup.index->ids(), out);
  }
  Matrix gradient(ParameterId id) override { return gradients[id].view(); }
  void push(ParameterId id) override {
    log += fmt::format("push {}, ", id);
    pushed.push_back(id);
  }
  void push(ParameterId id, const RowSparse& rows) override {
    device_.zero(gradients[id].view());
    device_.scatter_rows(rows.values(), rows.ids(), gradients[id].view(), Write::kAssign);
    push(id);
  }

  std::vector<Grid> values;
  std::vector<Dense> gradients;
  std::vector<ParameterId> pushed;
  std::string log;
  ParameterId arrived = 0;

 private:
  Device& device_;
  std::vector<Dense> on_device_;
};

// It returns a tensor, all of whose values count in the loss, or else records a loss itself.
using Forward = std::function<Tensor(Tape&)>;

struct Case {
  std::string name;
  std::vector<Shape2d> parameters;
  Forward forward;
  Storage first_storage = Storage::kDense;
};

ModelInfo model_of(const Case& tested) {
  ModelInfo model_info;
  for (const Shape2d shape : tested.parameters)
    model_info.parameters.push_back({.shape = {shape.rows, shape.cols}});
  model_info.parameters.front().storage = tested.first_storage;
  return model_info;
}

// Three lanes of up to three steps.
constexpr std::array<Index, 3> kLengths{3, 1, 2};
constexpr std::array<Index, 3> kTargets{2, 0, 1};
constexpr std::array<Index, 3> kChosenRows{4, 0, 2};
constexpr std::array<Index, 2> kNegatives{1, 3};

class Trial {
 public:
  Trial(Device& device, const Case& tested)
      : model_info(model_of(tested)),
        parameters(device, model_info),
        tested_(tested),
        runner_(device, model_info),
        output_(device),
        slopes_(device) {}

  void record() {
    Tape& tape = runner_.tape();
    tape.begin_training({.rate = 0.4F, .seed = 3, .step = 1, .lanes = {0, 3}});
    if (const Tensor out = tested_.forward(tape)) {
      weights_ = Random(2).grid(out.rows(), out.cols());
      slopes_ = put(runner_.device(), weights_);
      copy_out(out, output_.resize(out.rows(), out.cols()));
      const auto backward = [slopes = slopes_.view()](const NodeCall& call) {
        call.device().copy(slopes, call.in_gradient().matrix, call.in_gradient().write);
      };
      tape.record({.is_loss = true, .backward = backward}, {out}, std::nullopt);
    }
    runner_.prepare();
    parameters.pushed.clear();
  }

  double loss() {
    record();
    EXPECT_TRUE(runner_.advance(parameters));
    const Grid output = get(output_);
    return std::inner_product(output.values.begin(), output.values.end(), weights_.values.begin(),
                              runner_.score().loss);
  }

  // The step is long, since the loss has the rounding of floats.
  Grid slopes_in(ParameterId id) {
    constexpr double kStep = 0.008;
    Grid& values = parameters.values[id];
    Grid slopes(values.rows, values.cols);
    for (std::size_t at = 0; at < values.values.size(); ++at) {
      const double original = values.values[at];
      for (const double step : {kStep, -kStep}) {
        values.values[at] = original + step;
        parameters.send(id);
        slopes.values[at] += loss() / (2 * step);
      }
      values.values[at] = original;
    }
    parameters.send(id);
    return slopes;
  }

  TapeRunner& runner() { return runner_; }

  ModelInfo model_info;
  HeldParameters parameters;

 private:
  const Case& tested_;
  TapeRunner runner_;
  Dense output_;
  Dense slopes_;
  Grid weights_;
};

// The operation on parameter 0, and on it again, so that a second use adds to the first's gradient.
Case twice(const std::string& name, std::vector<Shape2d> shapes, const Forward& once,
           Storage storage = Storage::kDense) {
  const Forward both = [once](Tape& tape) {
    const Tensor first = once(tape);
    const Tensor second = once(tape);
    return first ? join_columns({first, second}) : Tensor();
  };
  return {name, std::move(shapes), both, storage};
}

// Every operation, for every device.
std::vector<Case> all_cases(const RowIndex& repeats, const RowIndex& others) {
  const auto unary = [](const std::string& name, Shape2d shape,
                        const std::function<Tensor(Tensor)>& operation) {
    return twice(name, {shape}, [operation](Tape& tape) { return operation(tape.parameter(0)); });
  };
  const auto binary = [](const std::string& name, Shape2d one, Shape2d other,
                         const std::function<Tensor(Tensor, Tensor)>& operation) {
    return twice(name, {one, other},
                 [operation](Tape& tape) { return operation(tape.parameter(0), tape.parameter(1)); });
  };
  const Forward lookups = [&](Tape& tape) {
    const Tensor first = look_up(tape, 0, repeats);
    look_up(tape, 0, others);  // It has no gradient.
    return join_columns({first, tanh(look_up(tape, 0, repeats))});
  };
  const std::vector<Shape2d> gru_shapes{{9, 2}, {3, 4}, {6, 2}, {6, 2}, {6, 1},
                                        {6, 1}, {6, 2}, {6, 2}, {6, 1}, {6, 1}};
  const auto run_gru = [](Tape& tape) {
    return gru({2, 2, 1, true}, 2, {tape.parameter(0), 3, kLengths, tape.parameter(1), true});
  };
  return {twice("linear", {{3, 4}, {2, 4}, {2, 1}},
                [](Tape& tape) { return linear(tape.parameter(0), tape.parameter(1), tape.parameter(2)); }),
          binary("linear without a bias", {3, 4}, {2, 4},
                 [](Tensor in, Tensor weight) { return linear(in, weight); }),
          binary("add", {3, 2}, {3, 2}, [](Tensor one, Tensor other) { return add(one, add(one, other)); }),
          unary("scale", {3, 2}, [](Tensor in) { return scale(in, -1.5F); }),
          unary("tanh", {3, 5}, [](Tensor in) { return tanh(in); }),
          unary("relu", {3, 5}, relu),
          binary("gated", {3, 5}, {3, 5}, gated),
          unary("gated by itself", {3, 2}, [](Tensor in) { return gated(in, in); }),
          unary("dropout", {6, 3}, dropout),
          unary("columns", {3, 5},
                [](Tensor in) {
                  return columns(in, {1, 3});
                }),
          unary("repeat", {2, 3}, [](Tensor in) { return repeat(in, 3); }),
          unary("place_rows", {3, 2}, [](Tensor in) { return place_rows(in, kChosenRows, 6); }),
          unary("take_rows", {5, 2}, [](Tensor in) { return take_rows(in, kChosenRows); }),
          unary("expand_rows", {3, 2}, [&](Tensor in) { return expand_rows(in, repeats); }),
          unary("upload", {2, 2},
                [](Tensor in) {
                  static constexpr std::array kValues{1.0F, 2.0F, -1.0F, 0.5F};
                  return gated(in, upload(in.tape(), kValues, 2));
                }),
          {"look_up in a dense table", {{5, 2}}, lookups},
          {"look_up in a table by rows", {{5, 2}}, lookups, Storage::kRows},
          unary("the maximum over time", {9, 2}, [](Tensor in) { return pool(Pool::kMax, in, kLengths); }),
          unary("the mean over time", {9, 2}, [](Tensor in) { return pool(Pool::kMean, in, kLengths); }),
          twice("attend", {{6, 2}, {9, 2}, {9, 3}},
                [](Tape& tape) {
                  return attend(tape.parameter(0), tape.parameter(1), tape.parameter(2), kLengths);
                }),
          unary("attend to itself", {9, 2}, [](Tensor in) { return attend(in, in, in, kLengths); }),
          binary("lane_products", {6, 2}, {9, 2},
                 [](Tensor queries, Tensor keys) { return lane_products(queries, keys, 3); }),
          twice("a GRU's outputs", gru_shapes, [=](Tape& tape) { return run_gru(tape).sequence; }),
          {"a GRU's final state", gru_shapes, [=](Tape& tape) { return run_gru(tape).final_state; }},
          twice("softmax_loss", {{3, 2}, {4, 2}, {4, 1}},
                [](Tape& tape) {
                  softmax_loss(tape.parameter(0), tape.parameter(1), tape.parameter(2), kTargets, 0.1);
                  return Tensor();
                }),
          {"softmax_loss with a tied table",
           {{5, 2}, {5, 1}},
           [&](Tape& tape) {
             softmax_loss(look_up(tape, 0, others), tape.parameter(0), tape.parameter(1), kTargets, 0);
             return Tensor();
           }},
          twice("sampled_softmax_loss", {{3, 2}, {5, 2}, {5, 1}},
                [](Tape& tape) {
                  sampled_softmax_loss(tape.parameter(0), tape.parameter(1), tape.parameter(2), kTargets,
                                       kNegatives);
                  return Tensor();
                }),
          unary("position_loss", {3, 3},
                [](Tensor scores) {
                  position_loss(scores, kLengths, kTargets);
                  return Tensor();
                }),
          {"an unused parameter", {{2, 2}, {2, 2}}, [](Tape& tape) {
             relu(tape.parameter(1));
             return tanh(tape.parameter(0));
           }}};
}

TEST_P(Tapes, EveryOperationsGradientsAreItsFiniteDifferences) {
  RowIndex repeats;
  RowIndex others;
  repeats.build(std::vector<Index>{4, 1, 4, 0, 1});
  others.build(std::vector<Index>{2, 4, 2});
  for (const Case& tested : all_cases(repeats, others)) {
    SCOPED_TRACE(tested.name);
    Trial trial(device(), tested);
    trial.loss();
    std::vector<ParameterId> pushed = trial.parameters.pushed;
    std::ranges::sort(pushed);
    std::vector<Grid> gradients;
    for (const Dense& gradient : trial.parameters.gradients) gradients.push_back(get(gradient));
    ASSERT_EQ(pushed.size(), gradients.size());
    EXPECT_GT(
        std::abs(std::ranges::max(gradients[0].values, {}, [](double value) { return std::abs(value); })),
        0.01);
    for (ParameterId id = 0; id < std::ssize(gradients); ++id) {
      EXPECT_EQ(pushed[id], id);
      EXPECT_TRUE(close(gradients[id], trial.slopes_in(id), 1e-3)) << "parameter " << id;
    }
  }
}

// Parameter 1 is used first and last, and 2 between.
Case shared_layer() {
  return {"", {{3, 2}, {2, 2}, {2, 2}}, [](Tape& tape) {
            const Tensor in = tape.parameter(0);
            const Tensor shared = tape.parameter(1);
            return linear(linear(linear(tanh(in), shared), tape.parameter(2)), shared);
          }};
}

TEST_P(Tapes, PushEachGradientAsSoonAsItsLastUseIsDone) {
  const Case tested = shared_layer();
  Trial trial(device(), tested);
  trial.loss();
  // A GPU is first told where the weights are.
  EXPECT_EQ(trial.parameters.log,
            std::string(device().on_host() ? "" : "read 0, read 1, read 2, ") +
                "read 0, read 1, read 2, read 1, read 1, read 2, push 2, read 1, push 1, push 0, ");
}

TEST_P(Tapes, GoForwardAsFarAsTheWeightsHaveArrivedButLaunchAGraphWhole) {
  const Case tested = shared_layer();
  Trial trial(device(), tested);
  HeldParameters& parameters = trial.parameters;
  trial.record();
  parameters.arrived = 0;
  EXPECT_FALSE(trial.runner().can_advance(parameters));
  parameters.arrived = 2;
  ASSERT_EQ(trial.runner().can_advance(parameters), device().on_host());
  EXPECT_FALSE(trial.runner().advance(parameters));
  EXPECT_EQ(parameters.log, device().on_host() ? "read 0, read 1, " : "");
  EXPECT_FALSE(trial.runner().can_advance(parameters));
  parameters.arrived = 3;
  EXPECT_TRUE(trial.runner().advance(parameters));
  EXPECT_EQ(parameters.pushed.size(), 3);
}

TEST(Arena, SharesMemoryOnlyBetweenBlocksThatAreNotNeededTogether) {
  Random random;
  Arena arena;
  std::vector<std::array<Index, 3>> blocks;  // Floats, and the first and the last time.
  Index all = 0;
  for (Index time = 0; time < 300; ++time) {
    const auto [floats, first, last] = blocks.emplace_back(
        std::array{random.below(4) * random.below(900), time / 2, time / 2 + random.below(9)});
    arena.keep_until(arena.add(floats, first), last);
    all += floats;
  }
  const Index total = arena.lay_out();
  EXPECT_LT(total, all / 4);
  for (Index one = 0; one < std::ssize(blocks); ++one) {
    EXPECT_LE(arena.offset(one) + blocks[one][0], total);
    for (Index later = one + 1; later < std::ssize(blocks) && blocks[later][1] <= blocks[one][2]; ++later) {
      EXPECT_TRUE(arena.offset(one) + blocks[one][0] <= arena.offset(later) ||
                  arena.offset(later) + blocks[later][0] <= arena.offset(one))
          << one << " and " << later;
    }
  }
}

TEST(DryRun, FindsTheOperationsRowsAndMemoryOfAForwardPass) {
  ModelInfo model_info{
      .parameters = {{.shape = {1000, 32}, .storage = Storage::kRows}, {.shape = {7, 32}}, {.shape = {7}}}};
  const auto measure = [&](Index activations) {
    const RecordSample record = [=](Tape& tape, Index lanes, Index length) {
      const std::vector<Index> ids(lanes * length);
      RowIndex index;
      index.build(ids);
      Tensor features = look_up(tape, 0, index);
      for (Index count = 0; count < activations; ++count) features = tanh(features);
      softmax_loss(features, tape.parameter(1), tape.parameter(2), ids, 0);
    };
    measure_training(model_info, record, 0, 8);
    return model_info.workload;
  };
  const Workload plain = measure(0);
  const Workload deep = measure(10);
  EXPECT_EQ(plain.row_floats.each_token, 32);
  EXPECT_EQ(plain.classes, 7);
  EXPECT_EQ(std::ranges::count(plain.uses, Use{Operation::kLookup, true}), 1);
  EXPECT_EQ(std::ranges::count(plain.uses, Use{Operation::kElementwise}), 0);
  EXPECT_EQ(std::ranges::count(deep.uses, Use{Operation::kElementwise}), 1);
  // Backward needs each tanh's result.
  EXPECT_EQ(deep.activation_floats.each_token - plain.activation_floats.each_token,
            with_spare_room(Index{10} * 32));
}

}  // namespace
}  // namespace congru::test
