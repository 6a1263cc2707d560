// Part of kernels.cc: sums and activations of rows.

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

bool all_finite(const float* values, Index count) {
  auto faults = hn::FirstN(Tag{}, 0);
  each_vector(count, [&](Index at, auto access) {
    faults = hn::Or(faults, hn::Not(hn::IsFinite(access.load(values + at))));
  });
  return hn::AllFalse(Tag{}, faults);
}

void square_rows(ConstMatrix in, float* squares, Range rows) {
  if (in.cols == 1 && in.contiguous()) {
    return each_vector(rows.count, [&](Index at, auto access) {
      const Real value = access.load(in.row(rows.first + at));
      access.store(value * value, squares + rows.first + at);
    });
  }
  for (Index row = rows.first; row < rows.end(); ++row) {
    const float* const values = in.row(row);
    squares[row] = in.cols < kNarrowRow ? std::inner_product(values, values + in.cols, values, 0.0F)
                                        : dot(values, values, in.cols);
  }
}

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
