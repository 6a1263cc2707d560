#include "data/holdout.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/wording.h"

namespace congru {
namespace {

constexpr HoldoutKey kNeverHeld = ~HoldoutKey{0};

// What the model must still meet in training: a label, or a session's items.
using ClassesOf = std::function<Tokens(Index number)>;

// If `total` places are walked through, whether the one after `before` others is among `wanted` evenly spaced
// ones.
bool is_due(Index before, Index wanted, Index total) {
  const auto taken = [&](Index places) {
    return static_cast<Index>(static_cast<long double>(places) * wanted / total);
  };
  return taken(before + 1) > taken(before);
}

// Only the end is held in memory, since the keys may be those of a text's lines.
std::vector<bool> hold_last(HoldoutKeys keys, Index wanted) {
  constexpr Index kLeastLookedAt = 1000;
  const HoldoutKeys end = keys.last(std::min(std::ssize(keys), 2 * wanted + kLeastLookedAt));
  struct Group {
    Index size = 0;
    bool is_held = false;
  };
  std::unordered_map<HoldoutKey, Group> groups;
  for (const HoldoutKey key : end) groups[key];
  for (const HoldoutKey key : keys) {
    if (const auto group = groups.find(key); group != groups.end()) ++group->second.size;
  }
  for (std::size_t place = end.size(); place-- > 0;) {
    Group& group = groups[end[place]];
    if (group.is_held || group.size > wanted || end[place] == kNeverHeld) continue;
    group.is_held = true;
    wanted -= group.size;
  }
  std::erase_if(groups, [](const auto& entry) { return !entry.second.is_held; });
  std::vector<bool> held(keys.size());
  for (std::size_t number = 0; number < keys.size(); ++number) held[number] = groups.contains(keys[number]);
  return held;
}

// Each links to the repeat before it, or to -1.
struct Repeats {
  explicit Repeats(HoldoutKeys keys) : earlier(keys.size(), -1), comes_again(keys.size()) {
    std::vector<std::pair<HoldoutKey, Index>> sorted;
    sorted.reserve(keys.size());
    for (const HoldoutKey key : keys) sorted.emplace_back(key, sorted.size());
    std::ranges::sort(sorted);
    for (std::size_t at = 1; at < sorted.size(); ++at) {
      if (sorted[at].first != sorted[at - 1].first) continue;
      earlier[sorted[at].second] = sorted[at - 1].second;
      comes_again[sorted[at - 1].second] = true;
    }
  }

  std::vector<Index> earlier;
  std::vector<bool> comes_again;
};

// By class.
std::vector<Index> occurrences(Index examples, const ClassesOf& classes_of) {
  std::vector<Index> counts(1);
  for (Index number = 0; number < examples; ++number) {
    for (const TokenId id : classes_of(number)) {
      if (id >= counts.size()) counts.resize(id + 1);
      ++counts[id];
    }
  }
  return counts;
}

std::vector<bool> hold_spread(HoldoutKeys keys, Index wanted, const ClassesOf& classes_of, bool by_label) {
  const Index total = std::ssize(keys);
  std::vector<Index> left = occurrences(total, classes_of);  // In training.
  // Texts take their places as if they were sorted by label.
  std::vector<Index> next_place(left.size());
  std::exclusive_scan(left.begin(), left.end(), next_place.begin(), Index{0});
  // What cannot be spared, or is not whole yet, passes its turn to the next of its label.
  std::vector<Index> owed(left.size());
  const Repeats repeats(keys);
  std::vector<bool> held(total);
  std::vector<Index> group;
  for (Index number = 0; number < total; ++number) {
    const TokenId label = by_label ? classes_of(number)[0] : 0;
    const bool due = is_due(by_label ? next_place[label]++ : number, wanted, total);
    if (keys[number] == kNeverHeld) continue;
    owed[label] += static_cast<Index>(due);
    if (owed[label] == 0 || repeats.comes_again[number]) continue;
    group.clear();
    for (Index one = number; one >= 0; one = repeats.earlier[one]) group.push_back(one);
    bool can_spare = std::ssize(group) <= owed[label];
    for (const Index one : group) {
      for (const TokenId id : classes_of(one)) can_spare &= --left[id] > 0;
    }
    if (can_spare || (by_label && group.size() == 1)) owed[label] -= std::ssize(group);
    for (const Index one : group) {
      held[one] = can_spare;
      for (const TokenId id : can_spare ? Tokens{} : classes_of(one)) ++left[id];
    }
  }
  return held;
}

}  // namespace

HoldoutKey holdout_key(const DataSpec& data, Index number, std::span<const std::byte> content) {
  return data.accepted.has(Doubt::kOverlap) ? number : hash_of(content);
}

std::vector<HoldoutKey> keys_of_inputs(const DataSpec& data, const Examples& examples) {
  std::vector<HoldoutKey> keys;
  keys.reserve(examples.size());
  examples.each([&](Index number, Example example) {
    keys.push_back(holdout_key(data, number, std::as_bytes(example.input)));
  });
  return keys;
}

Index held_out(const DataSpec& data, Index total, std::string_view unit) {
  if (!data.valid.empty() || data.holdout == 0) return 0;
  const auto held = static_cast<Index>(static_cast<double>(total) * data.holdout);
  if (held == 0) {
    throw UsageError(
        "{}: data.holdout = {} of {} is less than one {}; raise it, set it to 0, or name a data.valid",
        data.train.front(), data.holdout, counted(total, unit), unit);
  }
  return held;
}

std::vector<bool> choose_held_out(HoldoutKeys keys, Index wanted, HoldoutRows rows) {
  return rows == HoldoutRows::kLast ? hold_last(keys, wanted)
                                    : hold_spread(
                                          keys, wanted, [](Index /*number*/) { return Tokens{}; }, false);
}

std::vector<bool> choose_held_out(const DataSpec& data, const Examples& examples, Index wanted,
                                  const std::vector<bool>& never) {
  if (wanted == 0) return std::vector<bool>(examples.size());
  std::vector<HoldoutKey> keys = keys_of_inputs(data, examples);
  for (std::size_t number = 0; number < never.size(); ++number)
    keys[number] = never[number] ? kNeverHeld : keys[number];
  const bool labelled = data.form.is(ExampleForm::kLabelledText);
  if (data.holdout_rows == HoldoutRows::kLast || data.form.is(ExampleForm::kPair))
    return choose_held_out(keys, wanted, data.holdout_rows);
  return hold_spread(
      keys, wanted, [&](Index number) { return labelled ? examples[number].target : examples[number].input; },
      labelled);
}

void check_overlap(const DataSpec& data, HoldoutKeys train, HoldoutKeys scored, Split split,
                   std::string_view unit, Remarks& remarks) {
  // Among fewer, short texts may well be the same by chance.
  constexpr Index kFewestToDoubt = 20;
  if (data.accepted.has(Doubt::kOverlap) || scored.empty()) return;
  std::unordered_map<HoldoutKey, Index> unseen;
  for (const HoldoutKey key : scored) ++unseen[key];
  const Index different = std::ssize(unseen);
  Index shared = 0;
  for (const HoldoutKey key : train) {
    if (const auto node = unseen.extract(key)) shared += node.mapped();
  }
  if (shared == 0) return;
  const std::string finding = fmt::format("{}: the training data has {} of its {} too", name_of(split),
                                          with_separators(shared), counted(std::ssize(scored), unit));
  if (different >= kFewestToDoubt && 2 * std::ssize(unseen) < different) {
    data.accepted.raise(Doubt::kOverlap, finding +
                                             ", so its score would say little of new data; take them out of "
                                             "one, or let data.holdout divide the data");
  }
  remarks.notes.push_back(finding);
}

}  // namespace congru
