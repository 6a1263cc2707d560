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

void elementwise(const Elementwise& task, Range rows) {
  const Formula formula = task.formula;
  const Real factor = real(task.factor);
  const bool adds = task.write == Write::kAdd;
  for (Index row = rows.first; row < rows.end(); ++row) {
    const std::array in{task.in[0].row(row), task.in[1].row(row), task.in[2].row(row)};
    float* const out = task.out.row(row);
    each_vector(task.out.cols, [&](Index at, auto access) {
      const Real value = factor * value_of(formula, access.load(in[0] + at), access.load(in[1] + at),
                                           access.load(in[2] + at));
      access.store(adds ? access.load(out + at) + value : value, out + at);
    });
  }
}

HWY_INLINE void update_run(const UpdateRule& rule, const float* gradient, float* weight, float* first,
                           float* second, Index count) {
  each_vector(count, [&](Index at, auto access) {
    const Trained old{access.load(weight + at), rule.moments > 0 ? access.load(first + at) : real(0),
                      rule.moments > 1 ? access.load(second + at) : real(0)};
    const Trained next = updated(rule, old, access.load(gradient + at));
    access.store(next.weight, weight + at);
    if (rule.moments > 0) access.store(next.first_moment, first + at);
    if (rule.moments > 1) access.store(next.second_moment, second + at);
  });
}

// Many rows are laid side by side, so that they fill the vectors and their cache misses overlap.
void update_narrow_rows(const Update& task, Range rows) {
  constexpr Index kRowsAtOnce = 64;
  const Index width = task.weights.cols;
  const std::array tables{task.weights, task.first_moment, task.second_moment};
  std::array<std::array<float, kRowsAtOnce * kNarrowRow>, 3> runs;
  for (Index first = rows.first; first < rows.end(); first += kRowsAtOnce) {
    const Range group = chunk(rows.end(), first, kRowsAtOnce);
    const auto each_value = [&](const auto& visit) {
      for (int slot = 0; slot <= task.rule.moments; ++slot) {
        for (Index col = 0; col < width; ++col) {
          for (Index row = 0; row < group.count; ++row)
            visit(tables[slot].row(task.rows[first + row])[col], runs[slot][row * width + col]);
        }
      }
    };
    each_value([](float in_table, float& in_run) { in_run = in_table; });
    update_run(task.rule, task.gradient.row(first), runs[0].data(), runs[1].data(), runs[2].data(),
               group.count * width);
    each_value([](float& in_table, float in_run) { in_table = in_run; });
  }
}

// As TorchRec's rule of that name.
void update_row_wise(const UpdateRule& rule, const float* gradient, float* weight, float& squares,
                     Index count) {
  const auto decayed = [&](Index at, auto access) {
    return access.load(gradient + at) * real(rule.scale) + real(rule.weight_decay) * access.load(weight + at);
  };
  Real sum = real(0);
  each_vector(count, [&](Index at, auto access) { sum = sum + decayed(at, access) * decayed(at, access); });
  squares += sum_of(sum) / static_cast<float>(count);
  const Real step = real(rule.rate / (std::sqrt(squares + rule.initial_squares) + rule.epsilon));
  each_vector(count, [&](Index at, auto access) {
    access.store(access.load(weight + at) - step * decayed(at, access), weight + at);
  });
}

void update(const Update& task, Range rows) {
  constexpr Index kRowsAhead = 8;
  const UpdateRule rule = task.rule;
  const Index width = task.weights.cols;
  const bool row_wise = rule.kind == OptimizerKind::kRowWiseAdagrad;
  if (!row_wise && width < kNarrowRow && !task.rows.empty() && task.gradient.contiguous())
    return update_narrow_rows(task, rows);
  for (Index row = rows.first; row < rows.end(); ++row) {
    if (!task.rows.empty() && row + kRowsAhead < rows.end()) {
      for (const Matrix& table : {task.weights, task.first_moment, task.second_moment}) {
        prefetch_row(table.row(task.rows[row + kRowsAhead]), table.cols);
      }
    }
    const Index target = task.rows.empty() ? row : task.rows[row];
    if (row_wise) {
      update_row_wise(rule, task.gradient.row(row), task.weights.row(target), *task.first_moment.row(target),
                      width);
      continue;
    }
    update_run(rule, task.gradient.row(row), task.weights.row(target), task.first_moment.row(target),
               task.second_moment.row(target), width);
  }
}
