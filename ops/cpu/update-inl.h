// Part of kernels.cc: the optimizers' updates of rows.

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
  constexpr Index kRowsAtOnce = 32;
  const UpdateRule rule = task.rule;
  const std::array tables{task.weights, task.first_moment, task.second_moment};
  std::array<std::array<float, kRowsAtOnce * kLineFloats>, 3> runs;
  for (Index first = rows.first; first < rows.end(); first += kRowsAtOnce) {
    const Range group = chunk(rows.end(), first, kRowsAtOnce);
    const Range next = chunk(rows.end(), group.end(), kRowsAtOnce);
    const auto each_row = [&](const auto& visit) {
      with_width(task.weights.cols, [&](auto width) {
        for (int slot = 0; slot <= rule.moments; ++slot) {
          const Matrix table = tables[slot];
          for (Index row = 0; row < group.count; ++row)
            visit(table.row(task.rows[first + row]), &runs[slot][row * width], width);
        }
      });
    };
    each_row([](const float* in_table, float* in_run, Index width) { copy_row(in_table, in_run, width); });
    for (Index row = next.first; row < next.end(); ++row) {
      __builtin_prefetch(tables[0].row(task.rows[row]));
      __builtin_prefetch(tables[rule.moments].row(task.rows[row]) + task.weights.cols - 1);
    }
    update_run(rule, task.gradient.row(first), runs[0].data(), runs[1].data(), runs[2].data(),
               group.count * task.weights.cols);
    each_row([](float* in_table, const float* in_run, Index width) { copy_row(in_run, in_table, width); });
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
  const UpdateRule rule = task.rule;
  const Index width = task.weights.cols;
  const Index ahead = rows_ahead(width);
  const bool row_wise = rule.kind == OptimizerKind::kRowWiseAdagrad;
  if (!row_wise && width < kLineFloats && !task.rows.empty() && task.gradient.contiguous())
    return update_narrow_rows(task, rows);
  for (Index row = rows.first; row < rows.end(); ++row) {
    if (!task.rows.empty() && row + ahead < rows.end()) {
      for (const Matrix& table : {task.weights, task.first_moment, task.second_moment}) {
        prefetch_row(table.row(task.rows[row + ahead]), table.cols);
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
