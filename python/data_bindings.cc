// What congru.data and the Optimizer's batches need to be fast, or to be the same in every release.

#include <algorithm>

#include "base/checksum.h"
#include "data/batches/shuffle.h"
#include "ops/random.h"
#include "python/arrays.h"
#include "python/bindings.h"

namespace congru::python {
namespace {

using WindowPlace = std::uint32_t;  // In a window.
template <class Element>
using Column = nb::ndarray<const Element, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <class Element>
using Room = nb::ndarray<Element, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

void require_fit(bool fits) {
  if (!fits) throw nb::value_error("the arrays do not fit each other");
}

auto shuffled_places(Index first, Index count, Index total, Index seed, Index stream) {
  std::vector<Index> places(count);
  for (Index at = 0; at < count; ++at) places[at] = shuffled(first + at, total, seed, stream);
  return to_numpy(std::move(places));
}

// Fisher and Yates's, with SplitMix64. It is many times faster than `shuffled` where all places are wanted.
void fill_permutation(const Room<WindowPlace>& out, Index seed, Index stream, Index part) {
  const RandomBits bits = random_bits(low_word(seed), RandomUse::kShuffle, 1 << 8,
                                      {{0, low_word(part), low_word(stream), high_word(stream)}});
  std::uint64_t state = std::uint64_t{bits[0]} << 32U | bits[1];
  const std::span places(out.data(), out.size());
  for (WindowPlace at = 0; at < places.size(); ++at) {
    std::uint64_t mixed = state += 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ mixed >> 30U) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ mixed >> 27U) * 0x94D049BB133111EBU;
    const std::uint64_t other = (mixed >> 32U) * (at + 1) >> 32U;
    places[at] = places[other];
    places[other] = at;
  }
}

// Value N goes to out[places[N]].
template <class Element>
void scatter(const Column<Element>& values, const Column<WindowPlace>& places, const Room<Element>& out) {
  const std::span to(places.data(), places.size());
  WindowPlace highest = 0;
  for (const WindowPlace place : to) highest = std::max(highest, place);
  require_fit(to.size() == values.size() && highest < out.size());
  const Element* const from = values.data();
  Element* const room = out.data();
  for (std::size_t at = 0; at < to.size(); ++at) room[to[at]] = from[at];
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

// List N, of lengths[N] values, goes to the offset starts[places[N]].
template <class Element>
void scatter_lists(const Column<Element>& values, const Column<Index>& lengths,
                   const Column<WindowPlace>& places, const Column<Index>& starts, const Room<Element>& out) {
  require_fit(lengths.size() == places.size());
  Index first = 0;
  for (std::size_t at = 0; at < places.size(); ++at) {
    require_fit(places(at) < starts.size());
    const Index count = lengths(at);
    const Index start = starts(places(at));
    require_fit(count >= 0 && start >= 0 && first + count <= std::ssize(values) &&
                start + count <= std::ssize(out));
    std::copy_n(values.data() + first, count, out.data() + start);
    first += count;
  }
}

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

template <class... Elements>
void bind_scatters(nb::module_& module) {
  (module.def("scatter", &scatter<Elements>, Unlocked()), ...);
  (module.def("scatter_lists", &scatter_lists<Elements>, Unlocked()), ...);
}

}  // namespace

void bind_data(nb::module_& module) {
  module.def("shuffled", &shuffled_places);
  module.def("fill_permutation", &fill_permutation, Unlocked());
  bind_scatters<Index, float, bool>(module);
  module.def("hash_texts", &hash_texts, Unlocked());
}

}  // namespace congru::python
