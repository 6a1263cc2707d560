// Part of kernels.cc: Philox4x32-10 for a counter in each 64-bit lane, and the starting rows made from it.

using WideTag = hn::ScalableTag<std::uint64_t>;
using Wide = hn::Vec<WideTag>;
constexpr Index kWideLanes = divide_up(kLanes, 2);

// Only a lane's low half counts.
struct Words {
  Wide first;
  Wide second;
  Wide third;
  Wide fourth;
};

HWY_INLINE Words philox(Words words, RandomKey key) {
  const hn::RebindToUnsigned<Tag> narrow;
  const auto times = [&](Wide word, std::uint32_t factor) {
    return hn::MulEven(hn::BitCast(narrow, word), hn::Set(narrow, factor));
  };
#pragma GCC unroll 10
  for (std::uint32_t round = 0; round < 10; ++round) {
    const Wide low = times(words.first, PHILOX_M4x32_0);
    const Wide high = times(words.third, PHILOX_M4x32_1);
    words = {
        hn::ShiftRight<32>(high) ^ (words.second ^ hn::Set(WideTag{}, key[0] + round * PHILOX_W32_0)), high,
        hn::ShiftRight<32>(low) ^ (words.fourth ^ hn::Set(WideTag{}, key[1] + round * PHILOX_W32_1)), low};
  }
  return words;
}

// Each lane's four words, one lane after the other.
HWY_INLINE void store_words(Words words, void* to) {
  const auto joined = [](Wide low, Wide high) {
    return (low & hn::Set(WideTag{}, 0xFFFF'FFFFU)) | hn::ShiftLeft<32>(high);
  };
  std::array<std::uint64_t, 2 * kWideLanes> in_order{};
  hn::StoreInterleaved2(joined(words.first, words.second), joined(words.third, words.fourth), WideTag{},
                        in_order.data());
  std::memcpy(to, in_order.data(), sizeof in_order);
}

// A counter gives eight values: the low halves of its words, and then the high ones.
void draw_rows(const UniformRows& task) {
  constexpr Index kValuesEach = 8;
  const float bound = task.bound;
  for (Index first = 0; first < std::ssize(task.ids); first += kWideLanes) {
    const Index count = chunk(std::ssize(task.ids), first, kWideLanes).count;
    std::array<std::uint64_t, kWideLanes> own{};
    std::copy_n(&task.ids[first], count, own.begin());
    const Wide ids = hn::LoadU(WideTag{}, own.data());
    for (Index col = 0; col < task.out.cols; col += kValuesEach) {
      std::array<std::array<std::uint32_t, 4>, kWideLanes> bits;
      store_words(philox({ids, hn::ShiftRight<32>(ids), hn::Set(WideTag{}, col / kValuesEach),
                          hn::Set(WideTag{}, task.table_key)},
                         task.key),
                  bits.data());
      for (Index lane = 0; lane < count; ++lane) {
        std::array<float, kValuesEach> values;
        for (std::size_t word = 0; word < 4; ++word) {
          values[word] = bound * signed_fraction(bits[lane][word] << 16U | 0x8000U);
          values[4 + word] = bound * signed_fraction((bits[lane][word] & 0xFFFF0000U) | 0x8000U);
        }
        float* const out = task.out.row(task.rows[first + lane]) + col;
        if (col + kValuesEach <= task.out.cols) {
          std::memcpy(out, values.data(), sizeof values);
        } else {
          std::copy_n(values.begin(), task.out.cols - col, out);
        }
      }
    }
  }
}
