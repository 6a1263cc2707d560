// Part of kernels.cc: one instruction set's vector of floats, and loops over arrays of any length.

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Real = hn::Vec<Tag>;
constexpr Index kLanes = hn::MaxLanes(Tag{});

#undef CONGRU_FORMULA
#define CONGRU_FORMULA HWY_INLINE HWY_MAYBE_UNUSED

HWY_INLINE Real real(float value) { return hn::Set(Tag{}, value); }
HWY_INLINE Real sqrt_of(Real x) { return hn::Sqrt(x); }
HWY_INLINE Real where_positive(Real test, Real value) { return hn::IfThenZeroElse(test <= real(0), value); }

// Highway's own Exp has twice the instructions, and turns a NaN into 0. This one is within 3e-7 of the true
// value from -87 to 88, stays at e^88 above that, and is exactly 0 below -88.
HWY_INLINE Real exp_of(Real x) {
  x = hn::IfThenElse(x < real(-88), real(-88), hn::IfThenElse(x > real(88), real(88), x));
  // x = n ln 2 + r. Adding this rounds n into the low bits, with a float's exponent bias.
  const Real rounder = real(0x1.8p23F + 127);
  const Real rounded = hn::MulAdd(x, real(1.44269504F), rounder);
  const Real n = rounded - rounder;
  const Real r = hn::MulAdd(n, real(2.12194440e-4F), hn::MulAdd(n, real(-0.693359375F), x));
  Real series = hn::MulAdd(r, real(0.00829028357F), real(0.0418980983F));
  for (const float coefficient : {0.166676376F, 0.499991483F, 0.999999707F, 1.0F})
    series = hn::MulAdd(series, r, real(coefficient));
  const hn::RebindToSigned<Tag> bits;
  return series * hn::BitCast(Tag{}, hn::ShiftLeft<23>(hn::BitCast(bits, rounded)));
}

HWY_INLINE float sum_of(Real x) { return hn::GetLane(hn::SumOfLanes(Tag{}, x)); }
HWY_INLINE float largest_of(Real x) { return hn::GetLane(hn::MaxOfLanes(Tag{}, x)); }

// Access to a whole vector.
struct Whole {
  static HWY_INLINE Real load(const float* from, float /*padding*/ = 0) { return hn::LoadU(Tag{}, from); }
  static HWY_INLINE void store(Real values, float* to) { hn::StoreU(values, Tag{}, to); }
};

// Access to the first `count` lanes only, at the end of an array.
struct Partial {
  Index count;

  HWY_INLINE Real load(const float* from, float padding = 0) const {
    if constexpr (HWY_MEM_OPS_MIGHT_FAULT) {
      std::array<float, kLanes> copy{};
      copy.fill(padding);
      std::copy_n(from, count, copy.data());
      return Whole::load(copy.data());
    } else {
      const auto mask = hn::FirstN(Tag{}, count);
      return hn::IfThenElse(mask, hn::MaskedLoad(mask, Tag{}, from), real(padding));
    }
  }

  // A masked store is slower than this loop on AMD's processors.
  HWY_INLINE void store(Real values, float* to) const {
    std::array<float, kLanes> copy{};
    Whole::store(values, copy.data());
    for (Index lane = 0; lane < kLanes; ++lane) {
      if (lane < count) to[lane] = copy[lane];
    }
  }
};

// Calls body(offset, access) for each vector of `count` floats.
template <class Body>
HWY_INLINE HWY_FLATTEN void each_vector(Index count, const Body& body) {
  Index at = 0;
  for (; at + kLanes <= count; at += kLanes) body(at, Whole{});
  if (at < count) body(at, Partial{count - at});
}

HWY_INLINE void prefetch(const float* first, Index count) {
  for (Index at = 0; at < count; at += kLineFloats) __builtin_prefetch(first + at);
}
