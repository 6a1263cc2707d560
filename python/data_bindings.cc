// What congru.data and the Optimizer's batches need to be fast, or to be the same in every release.

#include <algorithm>

#include "base/checksum.h"
#include "ops/random.h"
#include "python/arrays.h"
#include "python/bindings.h"
#include "worker/data/shuffle.h"

namespace congru::python {
namespace {

template <class Element>
using Column = nb::ndarray<const Element, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <class Element>
using Room = nb::ndarray<Element, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

void require_fit(bool fits) {
  if (!fits) throw nb::value_error("the offsets do not fit the values");
}

auto shuffled_places(Index first, Index count, Index total, Index seed, Index stream) {
  std::vector<Index> places(count);
  for (Index at = 0; at < count; ++at) places[at] = shuffled(first + at, total, seed, stream);
  return to_numpy(std::move(places));
}

// Fisher and Yates's, which is many times faster than `shuffled` where all places are wanted.
void fill_permutation(const Room<Index>& out, Index seed, Index stream, Index part) {
  const std::span places(out.data(), out.size());
  RandomBits bits{};
  for (std::uint32_t at = 0; at < places.size(); ++at) {
    if (at % 4 == 0)
      bits = random_bits(low_word(seed), RandomUse::kShuffle, 1 << 8,
                         {{at, low_word(part), low_word(stream), high_word(stream)}});
    const auto other = static_cast<std::uint64_t>(bits[at % 4]) * (at + 1) >> 32U;
    places[at] = places[other];
    places[other] = at;
  }
}

// Text N is the bytes from offsets[N] to offsets[N + 1].
void hash_texts(const Column<std::uint8_t>& bytes, const Column<Index>& offsets, const Room<Index>& out) {
  const std::span ends(offsets.data(), offsets.size());
  require_fit(ends.size() == out.size() + 1 && std::ranges::is_sorted(ends) && ends.front() >= 0 &&
              ends.back() <= std::ssize(bytes));
  const auto all = std::as_bytes(std::span(bytes.data(), bytes.size()));
  for (std::size_t at = 0; at < out.size(); ++at)
    out.data()[at] = static_cast<Index>(hash_of(all.subspan(ends[at], ends[at + 1] - ends[at])) >> 1U);
}

// List N of the result is list order[N]. `out_offsets` has an entry for each, and one for the end.
template <class Element>
void take_lists(const Column<Element>& values, const Column<Index>& offsets, const Column<Index>& order,
                const Room<Element>& out, const Room<Index>& out_offsets) {
  constexpr std::size_t kAhead = 8;
  const std::span ends(offsets.data(), offsets.size());
  const std::span lists(order.data(), order.size());
  require_fit(
      !ends.empty() && std::ranges::is_sorted(ends) && ends.front() >= 0 &&
      ends.back() <= std::ssize(values) && out_offsets.size() == lists.size() + 1 &&
      std::ranges::all_of(lists, [&](Index list) { return list >= 0 && list + 1 < std::ssize(ends); }));
  Index size = out_offsets.data()[0] = 0;
  for (std::size_t at = 0; at < lists.size(); ++at) {
    if (at + kAhead < lists.size()) __builtin_prefetch(values.data() + ends[lists[at + kAhead]]);
    const Index count = ends[lists[at] + 1] - ends[lists[at]];
    require_fit(size + count <= std::ssize(out));
    std::copy_n(values.data() + ends[lists[at]], count, out.data() + size);
    out_offsets.data()[at + 1] = size += count;
  }
}

}  // namespace

void bind_data(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  module.def("shuffled", &shuffled_places);
  module.def("fill_permutation", &fill_permutation, Unlocked());
  module.def("take_lists", &take_lists<Index>, Unlocked());
  module.def("take_lists", &take_lists<float>, Unlocked());
  module.def("take_lists", &take_lists<bool>, Unlocked());
  module.def("hash_texts", &hash_texts, Unlocked());
}

}  // namespace congru::python
