#include "ops/cuda/long_sequences.h"

#include "base/error.h"
#include "ops/padding.h"

namespace congru::cuda {

void LongSequences::forward(const GruForward& pass) {
  if (pass.lanes == 0 || pass.steps() <= kMostGruSteps) return gru_->forward(pass);
  expect(!pass.training, "at most 65,535 time steps in training");
  ConstMatrix in = pass.input;
  for (Index layer = 0; layer < shape_.layers; ++layer) {
    const Matrix out = layer + 1 == shape_.layers
                           ? pass.output
                           : layer_outputs_.at(layer % 2).resize(in.rows, shape_.output());
    device_.zero(out);
    const auto one_cell = device_.make_gru({shape_.input_of(layer), shape_.hidden});
    for (Index cell = layer * shape_.directions(); cell < (layer + 1) * shape_.directions(); ++cell) {
      for (Index lane = 0; lane < pass.lanes; ++lane) run_lane(pass, *one_cell, cell, lane, in, out);
    }
    in = out;
  }
}

void LongSequences::run_lane(const GruForward& pass, Gru& one_cell, Index cell, Index lane, ConstMatrix in,
                             Matrix out) {
  const Index hidden = shape_.hidden;
  const Index direction = cell % shape_.directions();
  const Index length = pass.lengths.empty() ? pass.steps() : pass.lengths[lane];
  const auto own_part = [&](auto states) {
    return states.row_range({lane, 1}).col_range({cell * hidden, hidden});
  };
  ConstMatrix state = pass.initial_state.empty() ? ConstMatrix{} : own_part(pass.initial_state);
  for (Index first = 0; first < length; first += kMostGruSteps) {
    rows_.clear();
    for (Index turn = first; turn < chunk(length, first, kMostGruSteps).end(); ++turn)
      rows_.push_back((direction == 0 ? turn : length - 1 - turn) * pass.lanes + lane);
    device_.gather_rows(in, rows_, part_input_.resize(std::ssize(rows_), in.cols));
    one_cell.forward({.weights = pass.weights.subspan(cell, 1),
                      .lanes = 1,
                      .input = part_input_.view(),
                      .initial_state = state,
                      .output = part_output_.resize(std::ssize(rows_), hidden),
                      .final_state = next_state_.resize(1, hidden),
                      .training = false});
    device_.scatter_rows(part_output_.view(), rows_, out.col_range({direction * hidden, hidden}),
                         Write::kAssign);
    std::swap(state_, next_state_);
    state = state_.view();
  }
  if (!pass.final_state.empty()) device_.copy(state, own_part(pass.final_state), Write::kAssign);
}

}  // namespace congru::cuda
