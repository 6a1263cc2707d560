// Part of kernels.cc: the element-wise half of a GRU's time step.

template <class Access>
HWY_INLINE Gates load_gates(Access access, const float* reset, Index hidden) {
  return {access.load(reset), access.load(reset + hidden), access.load(reset + 2 * hidden)};
}

template <class Access>
HWY_INLINE void store_gates(Access access, Gates gates, float* reset, Index hidden) {
  access.store(gates.reset, reset);
  access.store(gates.update, reset + hidden);
  access.store(gates.candidate, reset + 2 * hidden);
}

bool is_padding(const GruStep& step, Index lane) {
  return !step.lengths.empty() && step.time >= step.lengths[lane];
}

void gru_forward(const GruStep& step, Matrix next, Matrix output) {
  const Index units = step.state.cols;
  const Index hidden = step.hidden;
  for (Index lane = 0; lane < step.state.rows; ++lane) {
    const float* state = step.state.row(lane);
    if (is_padding(step, lane)) {
      std::copy_n(state, units, next.row(lane));
      std::fill_n(output.row(lane), units, 0.0F);
      continue;
    }
    float* gates = step.gates.row(lane);
    const float* recurrent = step.recurrent.row(lane);
    each_vector(units, [&](Index at, auto access) {
      const Gates active =
          activate(load_gates(access, gates + at, hidden), load_gates(access, recurrent + at, hidden));
      const Real value = next_state(active, access.load(state + at));
      store_gates(access, active, gates + at, hidden);
      access.store(value, next.row(lane) + at);
      access.store(value, output.row(lane) + at);
    });
  }
}

void gru_backward(const GruStep& step, ConstMatrix output_gradient, Matrix carried) {
  const Index units = step.state.cols;
  const Index hidden = step.hidden;
  for (Index lane = 0; lane < step.state.rows; ++lane) {
    float* gates = step.gates.row(lane);
    float* recurrent = step.recurrent.row(lane);
    if (is_padding(step, lane)) {
      for (Index gate = 0; gate < kGates; ++gate) {
        std::fill_n(gates + gate * hidden, units, 0.0F);
        std::fill_n(recurrent + gate * hidden, units, 0.0F);
      }
      continue;
    }
    each_vector(units, [&](Index at, auto access) {
      const Gates active = load_gates(access, gates + at, hidden);
      const Real next = access.load(carried.row(lane) + at) + access.load(output_gradient.row(lane) + at);
      const Gates input = gate_gradients(active, access.load(recurrent + 2 * hidden + at),
                                         access.load(step.state.row(lane) + at), next);
      store_gates(access, input, gates + at, hidden);
      store_gates(access, {input.reset, input.update, input.candidate * active.reset}, recurrent + at,
                  hidden);
      access.store(next * active.update, carried.row(lane) + at);
    });
  }
}
