#include "ops/cpu/gru.h"

#include <algorithm>

#include "ops/linear.h"
#include "ops/row_index.h"

namespace congru::cpu {

// One cell's way through time. Its `turn` counts from the cell's own first step.
class CpuGru::Walk {
 public:
  Walk(const GruForward& pass, const GruShape& shape, Index cell, Trace& trace)
      : pass_(pass), hidden_(shape.hidden), reverse_(cell % shape.directions() == 1), trace_(trace) {}

  Index time(Index turn) const { return reverse_ ? pass_.steps() - 1 - turn : turn; }
  Range rows(Index turn) const { return {time(turn) * pass_.lanes, pass_.lanes}; }

  Matrix state_before(Index turn) const {
    return trace_.states.view().row_range(
        {(reverse_ ? pass_.steps() - turn : turn) * pass_.lanes, pass_.lanes});
  }
  // For every row of the input, the state that it met.
  ConstMatrix states_before() const {
    return trace_.states.view().row_range({reverse_ ? pass_.lanes : 0, pass_.input.rows});
  }
  Matrix recurrent(Index turn) const { return trace_.recurrent.view().row_range(rows(turn)); }

  GruStep step(Index turn, Range units) const {
    return {.time = time(turn),
            .lengths = pass_.lengths,
            .hidden = hidden_,
            .gates = trace_.gates.view().row_range(rows(turn)).col_range(units),
            .recurrent = recurrent(turn).col_range(units),
            .state = state_before(turn).col_range(units)};
  }

 private:
  const GruForward& pass_;
  Index hidden_;
  bool reverse_;
  Trace& trace_;
};

namespace {

Range nth(Index index, Index width) { return {index * width, width}; }

void copy_or_zero(Device& device, ConstMatrix from, Matrix to) {
  from.empty() ? device.zero(to) : device.copy(from, to, Write::kAssign);
}

}  // namespace

CpuGru::CpuGru(Device& device, const Kernels& kernels, ThreadPool& pool, FixedWeights* fixed,
               const GruShape& shape)
    : device_(device),
      kernels_(kernels),
      pool_(pool),
      fixed_(fixed),
      shape_(shape),
      panels_(device),
      carried_(device) {
  for (Index cell = 0; cell < shape.cells(); ++cell) {
    traces_.push_back({Dense(device), Dense(device), Dense(device)});
  }
  for (Index layer = 1; layer < shape.layers; ++layer) {
    between_.emplace_back(device);
    between_gradients_.emplace_back(device);
  }
}

template <class Work>
void CpuGru::share_units(Index lanes, const Work& work) {
  constexpr Index kSmallestTask = 1 << 16;  // Multiply-adds.
  const Index width = kernels_.panel_width;
  const Index panels = divide_up(shape_.hidden, width);
  const Index tasks = std::clamp<Index>(lanes * kGates * shape_.hidden * shape_.hidden / kSmallestTask, 1,
                                        std::min<Index>(panels, pool_.threads()));
  pool_.run(tasks, [&](Index task, int /*thread*/) {
    const Range part = share(panels, tasks, task);
    work(chunk(shape_.hidden, part.first * width, part.count * width));
  });
}

void CpuGru::multiply_units(ConstMatrix left, const float* panels, Range units, Matrix out,
                            ConstMatrix addend) const {
  const Index width = kernels_.converts_left || left.rows <= kTileRows ? units.count : kernels_.panel_width;
  for (Index first = units.first; first < units.end(); first += width) {
    const Range cols = chunk(units.end(), first, width);
    kernels_.multiply({.left = left,
                       .panels = panels + first * left.cols,
                       .out = out.col_range(cols),
                       .addend = addend.col_range(cols)});
  }
}

ConstMatrix CpuGru::input_of(const GruForward& pass, Index layer) const {
  return layer == 0 ? pass.input : between_[layer - 1].view();
}

void CpuGru::forward(const GruForward& pass) {
  if (pass.lanes == 0) return;
  for (Index layer = 0; layer < shape_.layers; ++layer) {
    const Matrix output =
        layer + 1 == shape_.layers ? pass.output : between_[layer].resize(pass.input.rows, shape_.output());
    for (Index direction = 0; direction < shape_.directions(); ++direction) {
      forward_cell(pass, layer * shape_.directions() + direction, input_of(pass, layer),
                   output.col_range(nth(direction, shape_.hidden)));
    }
  }
}

// With fewer repeats, the copies would cost more than they save.
bool CpuGru::has_repeats(const GruForward& pass, Index cell) const {
  return cell < shape_.directions() && pass.input_ids != nullptr &&
         5 * std::ssize(pass.input_ids->distinct()) < 4 * pass.input.rows;
}

void CpuGru::project_input(const GruForward& pass, Index cell, ConstMatrix input, Matrix gates) {
  const Linear<const float> layer{{pass.weights[cell].input, gates.cols, input.cols},
                                  pass.weights[cell].input_bias};
  const bool has_tokens = pass.has_tokens || pass.input_ids != nullptr;
  if (has_tokens && cell < shape_.directions() && !pass.training && fixed_ != nullptr &&
      fixed_->has(layer.weight.data))
    return token_products_.try_emplace(layer.weight.data, device_).first->second.forward(layer, input, gates);
  if (pass.input_ids != nullptr && cell == 0) {
    // Room for a batch without repeats, so that no later one allocates.
    first_rows_.reserve(input.rows);
    distinct_input_.reserve(input.size());
    distinct_gates_.reserve(gates.size());
  }
  if (pass.input_ids == nullptr || !has_repeats(pass, cell))
    return linear_forward(device_, layer, input, gates);
  const RowIndex& ids = *pass.input_ids;
  const Index count = std::ssize(ids.distinct());
  first_rows_.clear();
  for (const Index start : ids.starts().first(count)) first_rows_.push_back(ids.order()[start]);
  device_.gather_rows(input, first_rows_, distinct_input_.resize(count, input.cols));
  linear_forward(device_, layer, distinct_input_.view(), distinct_gates_.resize(count, gates.cols));
  device_.gather_rows(distinct_gates_.view(), ids.places(), gates);
}

void CpuGru::backward_of_input(const GruForward& pass, Index cell, GruCell<float> into, Matrix input_gradient,
                               Write write) {
  const ConstMatrix gates = traces_[cell].gates.view();
  const ConstMatrix weight{pass.weights[cell].input, gates.cols, input_gradient.cols};
  const Linear<float> gradients{{into.input, weight.rows, weight.cols}, into.input_bias};
  if (!has_repeats(pass, cell)) {
    linear_backward(device_, weight, gates, input_gradient, write);
    return linear_gradients(device_, input_of(pass, cell / shape_.directions()), gates, gradients,
                            Write::kAssign);
  }
  device_.merge_rows(gates, pass.input_ids->order(), pass.input_ids->starts(), distinct_gates_.view());
  device_.gather_rows(pass.input, first_rows_, distinct_input_.view());
  linear_gradients(device_, distinct_input_.view(), distinct_gates_.view(), gradients, Write::kAssign);
  linear_backward(device_, weight, distinct_gates_.view(), distinct_input_.view(), Write::kAssign);
  if (write == Write::kAssign) device_.zero(input_gradient);
  device_.scatter_rows(distinct_input_.view(), first_rows_, input_gradient, write);
}

std::array<const float*, kGates> CpuGru::recurrent_panels(const float* weights, Index lanes) {
  const Index hidden = shape_.hidden;
  const auto of_gate = [&](Index gate) {
    return ConstMatrix{weights + gate * hidden * hidden, hidden, hidden};
  };
  std::array<const float*, kGates> panels{};
  for (Index gate = 0; gate < kGates && fixed_ != nullptr; ++gate)
    panels[gate] = fixed_->panels_of(of_gate(gate), 1, device_, kernels_);
  if (std::ranges::count(panels, nullptr) == 0) return panels;
  const Matrix room = panels_.resize(kGates, round_up(hidden, kernels_.panel_width) * hidden);
  share_units(lanes, [&](Range units) {
    for (Index gate = 0; gate < kGates; ++gate)
      kernels_.pack(of_gate(gate).row_range(units), true, room.row(gate) + units.first * hidden);
  });
  return {room.row(0), room.row(1), room.row(2)};
}

void CpuGru::forward_cell(const GruForward& pass, Index cell, ConstMatrix input, Matrix output) {
  const Index hidden = shape_.hidden;
  const GruCell<const float> weights = pass.weights[cell];
  Trace& trace = traces_[pass.training ? cell : 0];
  trace.recurrent.resize(input.rows, kGates * hidden);
  trace.states.resize(input.rows + pass.lanes, hidden);
  project_input(pass, cell, input, trace.gates.resize(input.rows, kGates * hidden));

  const std::array<const float*, kGates> panels = recurrent_panels(weights.recurrent, pass.lanes);
  const Walk walk(pass, shape_, cell, trace);
  const ConstMatrix bias{weights.recurrent_bias, pass.lanes, kGates * hidden, 0};
  copy_or_zero(device_, pass.initial_state.col_range(nth(cell, hidden)), walk.state_before(0));
  for (Index turn = 0; turn < pass.steps(); ++turn) {
    // The product with a state of zeros is just the bias.
    const ConstMatrix state =
        walk.state_before(turn).col_range({0, turn == 0 && pass.initial_state.empty() ? 0 : hidden});
    share_units(pass.lanes, [&](Range units) {
      for (Index next = 0; next < kGates; ++next) {
        // Back and forth, so that weights which nearly fit the cache stay there.
        const Index gate = turn % 2 == 0 ? next : kGates - 1 - next;
        multiply_units(state, panels[gate], units, walk.recurrent(turn).col_range(nth(gate, hidden)),
                       bias.col_range(nth(gate, hidden)));
      }
      kernels_.gru_forward(walk.step(turn, units), walk.state_before(turn + 1).col_range(units),
                           output.row_range(walk.rows(turn)).col_range(units));
    });
  }
  if (!pass.final_state.empty()) {
    device_.copy(walk.state_before(pass.steps()), pass.final_state.col_range(nth(cell, hidden)),
                 Write::kAssign);
  }
}

void CpuGru::backward(const GruForward& pass, const GruBackward& gradients) {
  const Index rows = pass.input.rows;
  const Index width = kGates * shape_.hidden;
  ConstMatrix output_gradient = gradients.output_gradient;
  for (Index layer = shape_.layers - 1; layer >= 0; --layer) {
    const Index inputs = shape_.input_of(layer);
    const Matrix input_gradient =
        layer == 0 ? gradients.input_gradient : between_gradients_[layer - 1].resize(rows, inputs);
    for (Index direction = 0; direction < shape_.directions(); ++direction) {
      const Index cell = layer * shape_.directions() + direction;
      const GruCell<float> into = gradients.weight_gradients[cell];
      if (pass.lanes == 0) {
        for (const Matrix part :
             {Matrix{into.input, width, inputs}, Matrix{into.input_bias, 1, width},
              Matrix{into.recurrent, width, shape_.hidden}, Matrix{into.recurrent_bias, 1, width}}) {
          device_.zero(part);
        }
        continue;
      }
      backward_cell(pass, gradients, cell, output_gradient.col_range(nth(direction, shape_.hidden)));
      backward_of_input(pass, cell, into, input_gradient, direction == 0 ? Write::kAssign : Write::kAdd);
    }
    output_gradient = input_gradient;
  }
}

void CpuGru::backward_cell(const GruForward& pass, const GruBackward& gradients, Index cell,
                           ConstMatrix output_gradient) {
  const Index hidden = shape_.hidden;
  const ConstMatrix weights{pass.weights[cell].recurrent, kGates * hidden, hidden};
  float* const panels = panels_.data();
  share_units(pass.lanes, [&](Range units) {
    kernels_.pack(weights.col_range(units), false, panels + units.first * weights.rows);
  });

  const Walk walk(pass, shape_, cell, traces_[cell]);
  const Matrix carried = carried_.resize(pass.lanes, hidden);
  copy_or_zero(device_, gradients.final_gradient.col_range(nth(cell, hidden)), carried);
  // A turn's product needs every unit's gradient, so it opens the next round of threads.
  for (Index turn = pass.steps() - 1; turn >= 0; --turn) {
    share_units(pass.lanes, [&](Range units) {
      if (turn + 1 < pass.steps()) multiply_units(walk.recurrent(turn + 1), panels, units, carried, carried);
      kernels_.gru_backward(walk.step(turn, units),
                            output_gradient.row_range(walk.rows(turn)).col_range(units),
                            carried.col_range(units));
    });
  }
  if (!gradients.initial_gradient.empty()) {
    share_units(pass.lanes, [&](Range units) {
      multiply_units(walk.recurrent(0), panels, units,
                     gradients.initial_gradient.col_range(nth(cell, hidden)), carried);
    });
  }
  const GruCell<float> into = gradients.weight_gradients[cell];
  linear_gradients(device_, walk.states_before(), traces_[cell].recurrent.view(),
                   {{into.recurrent, kGates * hidden, hidden}, into.recurrent_bias}, Write::kAssign);
}

}  // namespace congru::cpu
