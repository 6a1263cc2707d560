// Part of kernels.cc: the masks of dropout_formula.h, drawn for several groups at once.

// Gives 16 bits to each feature of the groups from `first` on. It is Philox4x32-10, with a group in each
// 64-bit lane. Only a lane's low half counts.
HWY_INLINE void draw_groups(const Dropout& dropout, RandomBits counter, Index first, std::uint16_t* bits) {
  const hn::ScalableTag<std::uint64_t> wide;
  const hn::RebindToUnsigned<Tag> narrow;
  const auto times = [&](auto word, std::uint32_t factor) {
    return hn::MulEven(hn::BitCast(narrow, word), hn::Set(narrow, factor));
  };
  auto word0 = hn::Iota(wide, first);
  auto word1 = hn::Set(wide, counter[1]);
  auto word2 = hn::Set(wide, counter[2]);
  auto word3 = hn::Set(wide, counter[3]);
  const RandomKey key = random_key(dropout.seed, RandomUse::kDropout, dropout.site);
#pragma GCC unroll 10
  for (std::uint32_t round = 0; round < 10; ++round) {
    const auto low_product = times(word0, PHILOX_M4x32_0);
    const auto high_product = times(word2, PHILOX_M4x32_1);
    word0 = hn::ShiftRight<32>(high_product) ^ (word1 ^ hn::Set(wide, key[0] + round * PHILOX_W32_0));
    word1 = high_product;
    word2 = hn::ShiftRight<32>(low_product) ^ (word3 ^ hn::Set(wide, key[1] + round * PHILOX_W32_1));
    word3 = low_product;
  }
  const auto joined = [&](auto low, auto high) {
    return (low & hn::Set(wide, 0xFFFF'FFFFU)) | hn::ShiftLeft<32>(high);
  };
  std::array<std::uint64_t, round_up(kLanes, 2)> in_order{};
  hn::StoreInterleaved2(joined(word0, word1), joined(word2, word3), wide, in_order.data());
  std::memcpy(bits, in_order.data(), sizeof in_order);
}

void dropout(const Dropout& dropout, ConstMatrix in, Matrix out, Range rows) {
  constexpr Index kDrawn = divide_up(kLanes, 2) * kDropoutGroup;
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
