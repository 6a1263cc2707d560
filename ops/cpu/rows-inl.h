// Part of kernels.cc: sums, activations and updates of rows.

void add(const float* term, float* sum, Index count) {
  each_vector(count, [&](Index at, auto access) {
    access.store(access.load(sum + at) + access.load(term + at), sum + at);
  });
}

HWY_INLINE float dot(const float* a, const float* b, Index count) {
  // Two sums take turns, which halves the chain of dependent additions.
  Real sum = real(0);
  Real other = real(0);
  each_vector(count, [&](Index at, auto access) {
    const Real next = hn::MulAdd(access.load(a + at), access.load(b + at), sum);
    sum = other;
    other = next;
  });
  return sum_of(sum + other);
}

float sum_of_squares(const float* values, Index count) { return dot(values, values, count); }

HWY_INLINE void scale(const float* in, float factor, float* out, Index count) {
  each_vector(count,
              [&](Index at, auto access) { access.store(access.load(in + at) * real(factor), out + at); });
}

void apply_tanh(float* values, Index count) {
  each_vector(count,
              [&](Index at, auto access) { access.store(tanh_of(access.load(values + at)), values + at); });
}

void tanh_backward(const float* output, float* gradient, Index count) {
  each_vector(count, [&](Index at, auto access) {
    access.store(tanh_gradient(access.load(output + at), access.load(gradient + at)), gradient + at);
  });
}

void update(const Update& task, Range rows) {
  constexpr Index kRowsAhead = 8;
  const UpdateRule rule = task.rule;
  const Index width = task.weights.cols;
  for (Index row = rows.first; row < rows.end(); ++row) {
    if (!task.rows.empty() && row + kRowsAhead < rows.end()) {
      for (const Matrix& table : {task.weights, task.first_moment, task.second_moment}) {
        prefetch(table.row(task.rows[row + kRowsAhead]), table.cols);
      }
    }
    const Index target = task.rows.empty() ? row : task.rows[row];
    const float* gradient = task.gradient.row(row);
    float* weight = task.weights.row(target);
    float* first = task.first_moment.row(target);
    float* second = task.second_moment.row(target);
    each_vector(width, [&](Index at, auto access) {
      const Trained old{access.load(weight + at), rule.moments > 0 ? access.load(first + at) : real(0),
                        rule.moments > 1 ? access.load(second + at) : real(0)};
      const Trained next = updated(rule, old, access.load(gradient + at));
      access.store(next.weight, weight + at);
      if (rule.moments > 0) access.store(next.first_moment, first + at);
      if (rule.moments > 1) access.store(next.second_moment, second + at);
    });
  }
}
