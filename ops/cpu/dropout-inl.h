// Part of kernels.cc: the masks of dropout_formula.h, drawn for several groups at once.

// Gives 16 bits to each feature of the groups from `first` on, with a group in each 64-bit lane.
HWY_INLINE void draw_groups(const Dropout& dropout, RandomBits counter, Index first, std::uint16_t* bits) {
  const WideTag wide;
  store_words(philox({hn::Iota(wide, first), hn::Set(wide, counter[1]), hn::Set(wide, counter[2]),
                      hn::Set(wide, counter[3])},
                     random_key(dropout.seed, RandomUse::kDropout, dropout.site)),
              bits);
}

void dropout(const Dropout& dropout, ConstMatrix in, Matrix out, Range rows) {
  constexpr Index kDrawn = kWideLanes * kDropoutGroup;
  const hn::RebindToSigned<Tag> whole;
  const auto threshold = hn::Set(whole, static_cast<std::int32_t>(dropout_threshold(dropout)));
  const Real gain = real(dropout_gain(dropout));
  std::array<std::uint16_t, 8 * kDrawn> bits{};
  for (Index row = rows.first; row < rows.end(); ++row) {
    const RandomBits counter = dropout_counter(dropout, row, 0);
    for (Index first = 0; first < in.cols; first += std::ssize(bits)) {
      const Index count = chunk(in.cols, first, std::ssize(bits)).count;
      for (Index at = 0; at < count; at += kDrawn)
        draw_groups(dropout, counter, (first + at) / kDropoutGroup, &bits[at]);
      each_vector(count, [&](Index at, auto access) {
        const auto own = hn::PromoteTo(whole, hn::LoadU(hn::Rebind<std::uint16_t, Tag>{}, &bits[at]));
        const Real factor = hn::IfThenZeroElse(hn::RebindMask(Tag{}, own < threshold), gain);
        access.store(access.load(in.row(row) + first + at) * factor, out.row(row) + first + at);
      });
    }
  }
}
