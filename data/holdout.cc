#include "data/holdout.h"

#include <algorithm>
#include <numeric>

namespace congru {
namespace {

// What the model must still meet in training: a label, or a session's items.
Tokens classes_of(ExampleForm form, Example example) {
  return form == ExampleForm::kLabelledText ? example.target
         : form == ExampleForm::kSession    ? example.input
                                            : Tokens{};
}

// If `total` places are walked through, whether the one after `before` others is among `wanted` evenly spaced
// ones.
bool is_due(Index before, Index wanted, Index total) {
  const auto taken = [&](Index places) {
    return static_cast<Index>(static_cast<long double>(places) * wanted / total);
  };
  return taken(before + 1) > taken(before);
}

}  // namespace

std::vector<bool> choose_held_out(ExampleForm form, const Examples& examples, Index wanted,
                                  HoldoutRows rows) {
  std::vector<bool> held(examples.size());
  if (rows == HoldoutRows::kLast || wanted == 0) {
    std::fill(held.end() - wanted, held.end(), true);
    return held;
  }
  std::vector<Index> left;  // By class, its occurrences in training.
  examples.each([&](Index /*number*/, Example example) {
    for (const TokenId id : classes_of(form, example)) {
      if (id >= left.size()) left.resize(id + 1);
      ++left[id];
    }
  });
  // Texts take their places as if they were sorted by label.
  std::vector<Index> next_place(left.size());
  std::exclusive_scan(left.begin(), left.end(), next_place.begin(), Index{0});
  Index owed = 0;  // An example that cannot be spared passes its turn to the next.
  examples.each([&](Index number, Example example) {
    const bool labelled = form == ExampleForm::kLabelledText;
    const bool due = is_due(labelled ? next_place[example.target[0]]++ : number, wanted, examples.size());
    owed = (labelled ? 0 : owed) + (due ? 1 : 0);
    if (owed == 0) return;
    const Tokens classes = classes_of(form, example);
    for (const TokenId id : classes) --left[id];
    held[number] = std::ranges::none_of(classes, [&](TokenId id) { return left[id] == 0; });
    if (held[number]) {
      --owed;
    } else {
      for (const TokenId id : classes) ++left[id];
    }
  });
  return held;
}

}  // namespace congru
