#include "python/lookup.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

#include "ops/prefetch.h"

namespace congru::python {
namespace {

void check(const Lookup::Arguments& given) {
  const auto refuse = [&](const std::string& fault) {
    throw std::invalid_argument(fmt::format("\"{}\": {}", given.table, fault));
  };
  const auto outside = std::ranges::find_if(given.ids, [&](Index id) { return id < 0 || id >= given.rows; });
  if (given.rows > 0 && outside != given.ids.end())
    throw std::out_of_range(
        fmt::format("\"{}\" has no row {}; its ids are 0 to {}. For any id, make it with None rows",
                    given.table, *outside, given.rows - 1));
  if (given.weights && given.weights->size() != given.ids.size())
    refuse(fmt::format("there are {} per_sample_weights for {} ids; give one for each", given.weights->size(),
                       given.ids.size()));
  if (!given.starts || given.starts->empty()) return;
  const Ids starts = *given.starts;
  if (starts.front() != 0)
    refuse(fmt::format("the offsets begin with {}, but must begin with 0", starts.front()));
  if (const auto fall = std::ranges::is_sorted_until(starts); fall != starts.end())
    refuse(fmt::format("the offsets must ascend, but {} follows {}", *fall, *(fall - 1)));
  if (starts.back() > std::ssize(given.ids))
    refuse(fmt::format("the offsets reach {}, but there are only {} ids", starts.back(), given.ids.size()));
}

constexpr std::array<float, 32> kZeros{};

// So few columns stay in registers while all terms are added.
template <Index kColumns>
void sum_columns(std::span<const SumsOfRows::Term> terms, ConstMatrix in, Index first, float* out, bool add) {
  std::array<float, kColumns> sums;
  // Filling with zeros would compile to a slow string instruction.
  const float* const start = add ? out + first : kZeros.data();
  for (Index col = 0; col < kColumns; ++col) sums[col] = start[col];
  for (const auto [row, factor] : terms) {
    const float* const values = in.row(row) + first;
    for (Index col = 0; col < kColumns; ++col) sums[col] += factor * values[col];
  }
  std::ranges::copy(sums, out + first);
}

}  // namespace

void SumsOfRows::compute(ConstMatrix in, Matrix out, bool add_to_out) const {
  constexpr Index kTermsAhead = 16;
  Index fetched = 0;
  for (Index sum = 0; sum < out.rows; ++sum) {
    for (; fetched < std::min(starts[sum + 1] + kTermsAhead, std::ssize(terms)); ++fetched)
      prefetch_row(in.row(terms[fetched].row), in.cols);
    const auto own = std::span(terms).subspan(starts[sum], starts[sum + 1] - starts[sum]);
    Index col = 0;
    for (; col + 32 <= out.cols; col += 32) sum_columns<32>(own, in, col, out.row(sum), add_to_out);
    for (; col + 16 <= out.cols; col += 16) sum_columns<16>(own, in, col, out.row(sum), add_to_out);
    for (; col + 4 <= out.cols; col += 4) sum_columns<4>(own, in, col, out.row(sum), add_to_out);
    for (; col < out.cols; ++col) sum_columns<1>(own, in, col, out.row(sum), add_to_out);
  }
}

Lookup::Lookup(const Arguments& arguments, std::shared_ptr<SpareMemory> spare)
    : table_(arguments.table),
      width_(arguments.width),
      bags_(std::ssize(arguments.starts.value_or(arguments.ids))),
      id_count_(std::ssize(arguments.ids)),
      pooling_(arguments.pooling),
      spare_(std::move(spare)),
      memory_(spare_->take()),
      read_padding_(arguments.starts || arguments.rows == 0 ? std::nullopt : arguments.padding) {
  check(arguments);
  const auto start_of = [&](Index bag) {
    return bag == bags_ ? id_count_ : arguments.starts ? (*arguments.starts)[bag] : bag;
  };
  auto& [terms, starts] = memory_.by_bag;
  for (auto* list : {&memory_.ids, &memory_.positions, &memory_.bags}) list->resize(id_count_);
  terms.resize(id_count_);
  starts.assign(bags_ + 1, 0);
  Index count = 0;
  for (Index bag = 0; bag < bags_; ++bag) {
    for (Index at = start_of(bag), end = start_of(bag + 1); at < end; ++at) {
      if (arguments.ids[at] == arguments.padding && !read_padding_) continue;
      memory_.ids[count] = arguments.ids[at];
      memory_.positions[count] = at;
      memory_.bags[count] = bag;
      terms[count++].factor = arguments.weights ? (*arguments.weights)[at] : 1;
    }
    starts[bag + 1] = count;
    for (Index at = starts[bag]; at < count && pooling_ == Pooling::kMean; ++at)
      terms[at].factor = 1 / static_cast<float>(count - starts[bag]);
  }
  terms.resize(count);
  memory_.index.build(Ids(memory_.ids).first(count));
  for (Index at = 0; at < count; ++at) terms[at].row = memory_.index.places()[at];
  memory_.rows.resize(distinct().size() * width_);
}

void Lookup::pool(Matrix out) {
  pooling_ == Pooling::kMax ? pool_maxima(out) : memory_.by_bag.compute(by_id(memory_.rows), out, false);
}

void Lookup::pool_maxima(Matrix out) {
  const std::vector<float>& rows = memory_.rows;
  std::fill_n(out.data, out.size(), 0.0F);
  winners_.assign(out.size(), -1);
  for (std::size_t at = 0; at < memory_.by_bag.terms.size(); ++at) {
    const Index bag = memory_.bags[at];
    for (Index col = 0; col < width_; ++col) {
      const Index place = memory_.by_bag.terms[at].row * width_ + col;
      Index& winner = winners_[bag * width_ + col];
      if (winner < 0 || rows[place] > rows[winner]) out.row(bag)[col] = rows[winner = place];
    }
  }
}

void Lookup::backward_of_maxima(ConstMatrix out_gradient) {
  if (!std::exchange(has_gradient_, true)) std::ranges::fill(memory_.gradient, 0.0F);
  for (Index at = 0; at < std::ssize(winners_); ++at) {
    if (winners_[at] >= 0) memory_.gradient[winners_[at]] += out_gradient.row(at / width_)[at % width_];
  }
}

void Lookup::backward(ConstMatrix out_gradient, std::span<float> weight_gradient) {
  memory_.gradient.resize(memory_.rows.size());
  if (pooling_ == Pooling::kMax) return backward_of_maxima(out_gradient);
  const std::vector<SumsOfRows::Term>& forward = memory_.by_bag.terms;
  auto& [terms, starts] = memory_.by_id;
  terms.resize(forward.size());
  std::ranges::transform(memory_.index.order(), terms.begin(), [&](Index at) {
    return SumsOfRows::Term{memory_.bags[at], forward[at].factor};
  });
  starts.assign(memory_.index.starts().begin(), memory_.index.starts().end());
  memory_.by_id.compute(out_gradient, by_id(memory_.gradient), std::exchange(has_gradient_, true));
  if (read_padding_) {
    const Ids ids = distinct();
    const auto [first, end] = std::equal_range(ids.begin(), ids.end(), *read_padding_);
    std::fill_n(by_id(memory_.gradient).row(first - ids.begin()), (end - first) * width_, 0.0F);
  }
  for (std::size_t at = 0; at < forward.size() && !weight_gradient.empty(); ++at) {
    const float* const of_bag = out_gradient.row(memory_.bags[at]);
    weight_gradient[memory_.positions[at]] =
        std::inner_product(of_bag, of_bag + width_, &memory_.rows[forward[at].row * width_], 0.0F);
  }
}

}  // namespace congru::python
