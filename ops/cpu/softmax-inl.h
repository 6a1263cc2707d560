// Part of kernels.cc: softmax losses, one row at a time while it is in the cache.

// A logit with no share in the softmax. It is finite, so that differences from it are never NaN.
constexpr float kExcluded = std::numeric_limits<float>::lowest();

HWY_INLINE float largest_logit(const float* logits, Index count) {
  Real largest = real(kExcluded);
  Index done = 0;
  // Four vectors a round, with only one step that waits for the round before.
  for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
    const auto vector = [&](Index index) { return Whole::load(logits + done + index * kLanes); };
    largest = hn::Max(largest, hn::Max(hn::Max(vector(0), vector(1)), hn::Max(vector(2), vector(3))));
  }
  each_vector(count - done, [&](Index at, auto access) {
    largest = hn::Max(largest, access.load(logits + done + at, kExcluded));
  });
  return largest_of(largest);
}

// Writes exp(logit - largest) to `powers`, unless that is null, and returns their sum.
HWY_INLINE float exponentiate(const float* logits, Index count, float largest, float* powers) {
  Real sum = real(0);
  each_vector(count, [&](Index at, auto access) {
    const Real power = exp_of(access.load(logits + at, kExcluded) - real(largest));
    if (powers != nullptr) access.store(power, powers + at);
    sum = sum + power;
  });
  return sum_of(sum);
}

void softmax(float* scores, Index count) {
  scale(scores, 1 / exponentiate(scores, count, largest_logit(scores, count), scores), scores, count);
}

void softmax_backward(const float* weights, float* gradient, Index count) {
  const Real mean = real(dot(weights, gradient, count));
  each_vector(count, [&](Index at, auto access) {
    access.store(access.load(weights + at) * (access.load(gradient + at) - mean), gradient + at);
  });
}

HWY_INLINE float mean_logit(const float* logits, Index count) {
  // Two sums take turns, as in `dot`.
  Real sum = real(0);
  Real other = real(0);
  each_vector(count, [&](Index at, auto access) {
    const Real next = sum + access.load(logits + at);
    sum = other;
    other = next;
  });
  return sum_of(sum + other) / static_cast<float>(count);
}

void softmax_loss(Matrix logits, Ids targets, float smoothing, float* losses, Range rows) {
  const Real spread = real(smoothing / static_cast<float>(logits.cols));
  for (Index row = rows.first; row < rows.end(); ++row) {
    float* values = logits.row(row);
    float wanted = values[targets[row]];
    if (smoothing > 0) wanted = smoothed_logit(wanted, mean_logit(values, logits.cols), smoothing);
    const float largest = largest_logit(values, logits.cols);
    const float sum = exponentiate(values, logits.cols, largest, values);
    losses[row] = cross_entropy({largest, sum}, wanted);
    const Real share = real(1 / sum);
    each_vector(logits.cols, [&](Index at, auto access) {
      access.store(access.load(values + at) * share - spread, values + at);
    });
    values[targets[row]] -= 1 - smoothing;
  }
}

void fold_top(const float* logits, Range classes, float* top, Index entries) {
  constexpr Index kGroup = 8 * kLanes;
  for (Index first = 0; first < classes.count; first += kGroup) {
    const Range group = chunk(classes.count, first, kGroup);
    if (largest_logit(logits + first, group.count) <= lowest_in_top(top, entries)) continue;
    each_vector(group.count, [&](Index done, auto access) {
      const float* const some = logits + first + done;
      std::uint64_t higher = 0;
      hn::StoreMaskBits(Tag{}, hn::Gt(access.load(some, -INFINITY), real(lowest_in_top(top, entries))),
                        reinterpret_cast<std::uint8_t*>(&higher));
      for (; higher != 0; higher &= higher - 1) {
        if (const int lane = std::countr_zero(higher); some[lane] > lowest_in_top(top, entries))
          insert_in_top(top, entries, some[lane], classes.first + first + done + lane);
      }
    });
  }
}

void fold_logits(ConstMatrix logits, Index first_class, Ids targets, Matrix folds, Range rows) {
  for (Index row = rows.first; row < rows.end(); ++row) {
    const float* values = logits.row(row);
    const float largest = largest_logit(values, logits.cols);
    fold_classes(folds.row(row), {largest, exponentiate(values, logits.cols, largest, nullptr)}, values,
                 {first_class, logits.cols}, targets[row]);
  }
}

HWY_INLINE void exclude_hits(Ids negatives, Index target, float* logits) {
  constexpr Index kGroup = 64;
  for (Index first = 0; first < std::ssize(negatives); first += kGroup) {
    // Hits are rare, and the compiler turns this count into vector comparisons.
    const Range group = chunk(std::ssize(negatives), first, kGroup);
    Index hits = 0;
    for (Index i = group.first; i < group.end(); ++i) hits += negatives[i] == target ? 1 : 0;
    for (Index i = group.first; hits > 0 && i < group.end(); ++i) {
      if (negatives[i] == target) logits[i] = kExcluded;
    }
  }
}

void sampled_loss(const SampledLoss& loss, Range rows) {
  const Index width = loss.layer.features.cols;
  const Index samples = loss.layer.logits.cols;
  for (Index row = rows.first; row < rows.end(); ++row) {
    float* values = loss.layer.logits.row(row);
    exclude_hits(loss.negatives, loss.targets[row], values);
    const float target_logit =
        dot(loss.layer.features.row(row), loss.target_vectors.row(row), width) + loss.target_offsets[row];
    const float largest = std::max(target_logit, largest_logit(values, samples));
    const float others = exponentiate(values, samples, largest, values);
    const float sum = others + expf(target_logit - largest);
    loss.layer.losses[row] = cross_entropy({largest, sum}, target_logit);
    scale(values, 1 / sum, values, samples);

    const float gradient = -others / sum;
    loss.target_offset_gradient[row] = gradient;
    scale(loss.target_vectors.row(row), gradient, loss.layer.feature_gradient.row(row), width);
    scale(loss.layer.features.row(row), gradient, loss.target_vector_gradient.row(row), width);
  }
}
