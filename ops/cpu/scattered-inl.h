// Part of kernels.cc: copies and sums of rows that lie anywhere.

// So many are fetched ahead that their cache misses overlap.
HWY_INLINE Index rows_ahead(Index width) { return std::clamp<Index>(512 / width, 4, 32); }

// Calls body(tag, column) for vectors that cover a row, in the fewest that need no mask.
template <class Body>
HWY_INLINE HWY_FLATTEN void each_part_of_row(Index width, const Body& body) {
  Index col = 0;
  for (; col + kLanes <= width; col += kLanes) body(Tag{}, col);
  if (col == width) return;
  const auto take = [&](auto tag) {
    if (constexpr Index kCount = hn::MaxLanes(decltype(tag){}); col + kCount <= width) {
      body(tag, col);
      col += kCount;
    }
  };
  take(hn::CappedTag<float, 8>{});
  take(hn::CappedTag<float, 4>{});
  for (; col < width; ++col) body(hn::CappedTag<float, 1>{}, col);
}

HWY_INLINE void copy_row(const float* in, float* out, Index width) {
  each_part_of_row(width, [&](auto tag, Index col) { hn::StoreU(hn::LoadU(tag, in + col), tag, out + col); });
}

// Calls body(width), in which the commonest narrow ones are constants.
template <class Body>
HWY_INLINE HWY_FLATTEN void with_width(Index width, const Body& body) {
  if (width == 1) return body(std::integral_constant<Index, 1>{});
  if (width == 8) return body(std::integral_constant<Index, 8>{});
  if (width == 16) return body(std::integral_constant<Index, 16>{});
  body(width);
}

void copy_rows(ConstMatrix in, Ids in_rows, Matrix out, Ids out_rows, Range entries) {
  const Index ahead = rows_ahead(out.cols);
  with_width(out.cols, [=](auto width) {
    for (Index at = entries.first; at < entries.end(); ++at) {
      if (!in_rows.empty() && at + ahead < entries.end()) prefetch_row(in.row(in_rows[at + ahead]), width);
      copy_row(in.row(in_rows.empty() ? at : in_rows[at]), out.row(out_rows.empty() ? at : out_rows[at]),
               width);
    }
  });
}

// Which side has a row is hard to guess. So the other adds -0, which changes no bit.
void add_rows(ChosenRows left, ChosenRows right, Matrix out, Range rows) {
  constexpr Index kWidest = 256;
  std::array<float, kWidest> nothing;
  nothing.fill(-0.0F);
  for (Index first = 0; first < out.cols; first += kWidest) {
    with_width(chunk(out.cols, first, kWidest).count, [&](auto width) {
      for (Index row = rows.first; row < rows.end(); ++row) {
        const auto side = [&](const ChosenRows& own) {
          const std::array<const float*, 2> both{nothing.data(),
                                                 own.values.row(std::max<Index>(own.rows[row], 0)) + first};
          return both[own.rows[row] >= 0 ? 1 : 0];
        };
        const float* const one = side(left);
        const float* const other = side(right);
        float* const sum = out.row(row) + first;
        each_part_of_row(width, [&](auto tag, Index col) {
          hn::StoreU(hn::LoadU(tag, one + col) + hn::LoadU(tag, other + col), tag, sum + col);
        });
      }
    });
  }
}

// So many vectors of each sum stay in registers while all its terms are added.
template <Index kVectors, class Lanes>
HWY_INLINE bool sum_columns(const RowSums task, Range sums, Index first, Lanes tag) {
  constexpr Index kEach = hn::MaxLanes(Lanes{});
  const Index ahead = rows_ahead(kVectors * kEach);
  const Index last = std::ssize(task.rows) - 1;
  auto faults = hn::Zero(tag);
  for (Index sum = sums.first; sum < sums.end(); ++sum) {
    float* const out = task.out.row(sum) + first;
    hn::Vec<Lanes> totals[kVectors];
    for (Index at = 0; at < kVectors; ++at)
      totals[at] = task.write == Write::kAdd ? hn::LoadU(tag, out + at * kEach) : hn::Zero(tag);
    for (Index term = task.starts[sum], end = task.starts[sum + 1]; term < end; ++term) {
      const float* const later = task.in.row(task.rows[std::min(term + ahead, last)]) + first;
      for (Index at = 0; at < kVectors * kEach; at += kLineFloats) __builtin_prefetch(later + at);
      const float* const values = task.in.row(task.rows[term]) + first;
      const auto factor = hn::Set(tag, task.factors != nullptr ? task.factors[term] : 1.0F);
      for (Index at = 0; at < kVectors; ++at)
        totals[at] = totals[at] + factor * hn::LoadU(tag, values + at * kEach);
    }
    for (Index at = 0; at < kVectors; ++at) {
      hn::StoreU(totals[at], tag, out + at * kEach);
      faults = hn::Or(faults, hn::Sub(totals[at], totals[at]));
    }
  }
  return hn::AllFalse(tag, hn::IsNaN(faults));
}

bool sum_rows(const RowSums& task, Range sums) {
  bool finite = true;
  Index col = 0;
  const auto take = [&]<Index kVectors>(std::integral_constant<Index, kVectors> /*vectors*/, auto tag) {
    constexpr Index kCount = kVectors * hn::MaxLanes(decltype(tag){});
    for (; col + kCount <= task.out.cols; col += kCount)
      finite &= sum_columns<kVectors>(task, sums, col, tag);
  };
  constexpr std::integral_constant<Index, 1> kOne;
  take(std::integral_constant<Index, 8>{}, Tag{});
  take(std::integral_constant<Index, 4>{}, Tag{});
  take(std::integral_constant<Index, 2>{}, Tag{});
  take(kOne, Tag{});
  take(kOne, hn::CappedTag<float, 8>{});
  take(kOne, hn::CappedTag<float, 4>{});
  take(kOne, hn::CappedTag<float, 1>{});
  return finite;
}
