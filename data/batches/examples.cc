#include "data/batches/examples.h"

#include <algorithm>
#include <numeric>

#include "data/batches/references.h"

namespace congru {
namespace {

Path ids_of(Path stem) { return stem += ".ids"; }
Path ends_of(Path stem) { return stem += ".ends"; }

}  // namespace

Example posed(ExampleForm form, Example stored, Index length) {
  const auto head = [&](Tokens tokens) { return tokens.first(std::min(std::ssize(tokens), length)); };
  if (form == ExampleForm::kOwn) return {head(stored.input), stored.target};
  if (form != ExampleForm::kSession) return {head(stored.input), head(stored.target)};
  const Index steps = std::min(std::ssize(stored.input) - 1, length);
  return {stored.input.last(steps + 1).first(steps), stored.input.last(steps)};
}

Path examples_stem(const Path& token_folder, Split split) { return token_folder / name_of(split); }

ExampleWriter::ExampleWriter(const Path& stem) : ids_(ids_of(stem)), ends_(ends_of(stem)) {
  ends_.push_back(0);
}

void ExampleWriter::add(Example example) {
  for (const Tokens side : {example.input, example.target}) {
    for (const TokenId id : side) ids_.push_back(id);
    ends_.push_back(ids_.size());
  }
}

Examples::Examples(const Path& stem) : ids_(ids_of(stem)), ends_(ends_of(stem)) {}

bool Examples::exist(const Path& stem) {
  return std::filesystem::exists(ids_of(stem)) && std::filesystem::exists(ends_of(stem));
}

void Examples::remove(const Path& stem) {
  std::error_code ignored;
  for (const Path& path : {ids_of(stem), ends_of(stem), reference_bytes(stem), reference_ends(stem)})
    std::filesystem::remove(path, ignored);
}

Example Examples::operator[](Index number) const {
  const Ids ends = ends_.values().subspan(2 * number, 3);
  return {ids_.values().subspan(ends[0], ends[1] - ends[0]),
          ids_.values().subspan(ends[1], ends[2] - ends[1])};
}

void Examples::drop_pages() const {
  ids_.drop_pages();
  ends_.drop_pages();
}

LengthGroups::LengthGroups(std::span<const Example> examples) : order_(examples.size()) {
  constexpr Index kGroupTokens = 2048;
  const auto length = [&](Index at) {
    return std::max(std::ssize(examples[at].input), std::ssize(examples[at].target));
  };
  std::iota(order_.begin(), order_.end(), 0);
  // The longest first, so that no worker is left alone with them at the end.
  std::ranges::stable_sort(order_, std::greater{}, length);
  while (starts_.back() < std::ssize(order_)) {
    const Index steps = length(order_[starts_.back()]);
    const Range group = chunk(std::ssize(order_), starts_.back(), std::max<Index>(1, kGroupTokens / steps));
    padded_tokens_ = std::max(padded_tokens_, steps * group.count);
    longest_ = std::max(longest_, steps);
    starts_.push_back(group.end());
  }
}

std::vector<Example> all_posed(ExampleForm form, const Examples& examples) {
  std::vector<Example> all;
  all.reserve(examples.size());
  for (Index number = 0; number < examples.size(); ++number) all.push_back(posed(form, examples[number]));
  return all;
}

}  // namespace congru
