// The operations that read across time steps.

#include "base/error.h"
#include "models/tape/operations.h"
#include "models/tape/runner.h"
#include "ops/attention.h"

namespace congru {
namespace {

// A GRU node's inputs. Its weights follow.
enum { kSequence, kInitialState, kFirstWeight };
constexpr Index kCellWeights = 4;
constexpr Index kMostCells = 128;

template <class T>
using GruCells = std::array<GruCell<T>, kMostCells>;

// `find` gives the memory of the input at a place.
template <class T, class Find>
std::span<const GruCell<T>> fill_cells(GruCells<T>& cells, const GruShape& shape, const Find& find) {
  for (Index cell = 0; cell < shape.cells(); ++cell) {
    const Index first = kFirstWeight + cell * kCellWeights;
    cells.at(cell) = {find(first), find(first + 1), find(first + 2), find(first + 3)};
  }
  return std::span(cells).first(shape.cells());
}

// One run of a GRU. Each run in training has a Gru of its own, which keeps what its backward needs.
struct GruRun {
  GruShape shape;
  ParameterId first_weight;
  Index number;
  Index lanes;
  Ids lengths;
  bool training;
  const RowIndex* input_ids;
  bool has_tokens;

  GruForward pass(const NodeCall& call, GruCells<const float>& cells) const {
    return {fill_cells(cells, shape, [&](Index place) { return call.in(place).data; }),
            lanes,
            lengths,
            call.in(kSequence),
            call.in(kInitialState),
            call.out(0),
            call.out(1),
            training,
            input_ids,
            has_tokens};
  }

  void forward(const NodeCall& call) const {
    GruCells<const float> weights;
    call.runner().gru(first_weight, number, shape).forward(pass(call, weights));
  }

  void backward(const NodeCall& call) const {
    GruCells<const float> weights;
    GruCells<float> gradients;
    const GruBackward results{
        .output_gradient = call.out_gradient(0),
        .final_gradient = call.out_gradient(1),
        .input_gradient = call.in_gradient(kSequence).matrix,
        .initial_gradient =
            call.needs_gradient(kInitialState) ? call.in_gradient(kInitialState).matrix : Matrix{},
        .weight_gradients =
            fill_cells(gradients, shape, [&](Index place) { return call.in_gradient(place).matrix.data; })};
    call.runner().gru(first_weight, number, shape).backward(pass(call, weights), results);
  }
};

Index steps_of(Tensor sequence, Index lanes) { return lanes == 0 ? 0 : sequence.rows() / lanes; }

}  // namespace

GruOutput gru(const GruShape& shape, ParameterId first_weight, const GruInput& input) {
  Tape& tape = input.sequence.tape();
  expect(input.sequence.cols() == shape.input && shape.cells() <= kMostCells, "a GRU as wide as its input");
  tape.add_gru(shape, input.lengths.empty());
  std::array<Tensor, kFirstWeight + kMostCells * kCellWeights> inputs{input.sequence, input.initial_state};
  const Index weights = shape.cells() * kCellWeights;
  for (Index weight = 0; weight < weights; ++weight)
    inputs.at(kFirstWeight + weight) = tape.parameter(first_weight + weight);
  const GruRun run{shape,
                   first_weight,
                   tape.is_training() ? tape.usage(first_weight).layer_runs++ : 0,
                   input.lanes,
                   input.lengths,
                   tape.is_training(),
                   tape.parts()[input.sequence.number()].ids,
                   input.has_tokens};
  const Index rows = input.sequence.rows();
  // A cell keeps both projections of its three gates, its states, and between layers an output and its
  // gradient.
  const Index own_floats =
      (7 * shape.cells() * shape.hidden + 2 * (shape.layers - 1) * shape.output()) * rows +
      kGates * shape.hidden * shape.hidden;
  const Tensor sequence =
      tape.record({.operation = Operation::kGru,
                   .writes = Writes::kOnlyAssigns,
                   .needs_inputs = true,
                   .needs_outputs = true,
                   .own_floats = own_floats,
                   .forward = [run](const NodeCall& call) { run.forward(call); },
                   .backward = [run](const NodeCall& call) { run.backward(call); }},
                  std::span(inputs).first(kFirstWeight + weights), Shape2d{rows, shape.output()},
                  input.wants_final_state ? std::optional(Shape2d{input.lanes, shape.cells() * shape.hidden})
                                          : std::nullopt);
  return {sequence, input.wants_final_state ? tape.second_output() : Tensor()};
}

Tensor pool(Pool kind, Tensor sequence, Ids lengths) {
  const auto forward = [=](const NodeCall& call) {
    call.device().pool({kind, lengths, call.in(), call.out()});
  };
  const auto backward = [=](const NodeCall& call) {
    call.device().pool_backward({kind, lengths, call.in(), call.out()}, call.out_gradient(),
                                call.in_gradient().matrix);
  };
  return sequence.tape().record({.operation = Operation::kPooling,
                                 .writes = Writes::kOnlyAdds,
                                 .needs_inputs = true,
                                 .needs_outputs = true,
                                 .forward = forward,
                                 .backward = backward},
                                {sequence}, Shape2d{std::ssize(lengths), sequence.cols()});
}

// Its second output is the weights.
Tensor attend(Tensor queries, Tensor keys, Tensor values, Ids lengths) {
  enum { kQueries, kKeys, kValues };
  expect(queries.cols() == keys.cols() && keys.rows() == values.rows(),
         "keys that fit the queries and the values");
  // Only backward needs all the weights at once. They grow by the product of the two lengths.
  constexpr Index kMostWeights = 1 << 22;
  const Index lanes = std::ssize(lengths);
  const Index steps = steps_of(keys, lanes);
  const Index rows_at_once = lanes * divide_up(kMostWeights, std::max<Index>(1, keys.rows()));
  const Shape2d weights{
      queries.tape().is_training() ? queries.rows() : std::min(queries.rows(), rows_at_once), steps};
  const auto pass = [lengths](const NodeCall& call) {
    return Attention{lengths, call.in(kQueries), call.in(kKeys), call.in(kValues), call.out(0), call.out(1)};
  };
  const auto forward = [pass](const NodeCall& call) {
    const Attention all = pass(call);
    for (Index first = 0; first < all.queries.rows; first += all.weights.rows) {
      const Range rows = chunk(all.queries.rows, first, all.weights.rows);
      attention_forward(call.device(), {all.lengths, all.queries.row_range(rows), all.keys, all.values,
                                        all.context.row_range(rows), all.weights.row_range({0, rows.count})});
    }
  };
  const auto backward = [pass, weights](const NodeCall& call) {
    attention_backward(
        call.device(), pass(call),
        {call.out_gradient(), call.in_gradient(kQueries).matrix, call.in_gradient(kKeys).matrix,
         call.in_gradient(kValues).matrix, call.scratch(weights)});
  };
  return queries.tape().record({.operation = Operation::kAttention,
                                .writes = Writes::kOnlyAssigns,
                                .needs_inputs = true,
                                .needs_outputs = true,
                                .scratch_floats = weights.rows * weights.cols,
                                .forward = forward,
                                .backward = backward},
                               {queries, keys, values}, Shape2d{queries.rows(), values.cols()}, weights);
}

Tensor lane_products(Tensor queries, Tensor keys, Index lanes) {
  enum { kQueries, kKeys };
  expect(queries.cols() == keys.cols(), "keys as wide as the queries");
  const auto forward = [lanes](const NodeCall& call) {
    if (lanes == 0) return;
    call.device().multiply_lanes(
        {.left = call.in(kQueries), .right = call.in(kKeys), .right_transposed = true, .out = call.out()},
        lanes);
  };
  const auto backward = [lanes](const NodeCall& call) {
    if (lanes == 0) return;
    for (const auto& [own, other] : {std::pair{kQueries, kKeys}, {kKeys, kQueries}}) {
      const auto [matrix, write] = call.in_gradient(own);
      call.device().multiply_lanes({.left = call.out_gradient(),
                                    .left_transposed = own == kKeys,
                                    .right = call.in(other),
                                    .out = matrix,
                                    .write = write},
                                   lanes);
    }
  };
  return queries.tape().record(
      {.operation = Operation::kAttention, .needs_inputs = true, .forward = forward, .backward = backward},
      {queries, keys}, Shape2d{queries.rows(), steps_of(keys, lanes)});
}

}  // namespace congru
