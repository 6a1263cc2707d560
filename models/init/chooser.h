#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "job/job.h"
#include "job/settings.h"

namespace congru {

struct Suggestion {
  Settings settings;  // The user's own settings override these.
  std::string summary;
  std::map<std::string, std::string, std::less<>> reasons;  // By key.
};

// The origin of the settings that are chosen for the user.
constexpr const char* kSuggested = "the job that `congru init` suggests";

// Collects choices, but none for a key that the user has set.
class Chooser {
 public:
  Chooser(Suggestion& suggestion, const Settings& overrides)
      : suggestion_(suggestion), overrides_(overrides) {}

  bool is_open(std::string_view key) const { return !overrides_.has(key); }
  // With the user's settings and the choices so far.
  Job job() const;

  // The epochs, with a rate that halves in each of the last few. `given` has the user's own choices.
  void schedule(const Job& given, Index enough_epochs, double rate) const {
    const Index epochs = is_open("train.epochs") ? enough_epochs : given.train.epochs;
    (*this)("train.epochs", epochs);
    if (given.train.optimizer.kind == OptimizerKind::kAdam) {
      (*this)("train.optimizer", "adam");
      // A full rate would undo much of what an earlier model has learnt.
      (*this)("train.rate", given.model.from.empty() ? rate : rate / 2);
    }
    if (epochs > 2 && is_open("train.steps")) {
      (*this)("train.decay", 0.5, "halve the rate in each of the last epochs");
      (*this)("train.decay_after", epochs - std::min<Index>(3, epochs / 2));
    }
  }
  // In a tied model, one width that the user gave serves for both.
  void widths(const Job& given, Index hidden, bool tied) const {
    if (!is_open("model.hidden")) {
      hidden = given.model.hidden;
    } else if (tied && !is_open("model.embedding")) {
      hidden = given.model.embedding;
    }
    (*this)("model.hidden", hidden);
    if (tied) (*this)("model.embedding", hidden);
  }
  void batch(const Job& given, Index wanted) const {
    (*this)("train.batch", is_open("train.slices") ? wanted : std::max(wanted, given.train.slices));
  }

  // Vectors bring words that the data lacks. The rarest of those would cost more than they are worth.
  void vocabulary_with_vectors(const Job& given, Index own_words, Index other_words) const {
    if (!given.model.vectors.empty() && given.model.from.empty())
      (*this)("data.max_vocabulary", round_up(own_words + other_words, 1000),
              "the data's words, and the first others of the vectors");
  }

  template <class T>
  void operator()(const std::string& key, const T& value, std::string_view reason = {}) const {
    if (!is_open(key)) return;
    // The user may have set one entry of the key, such as data.tokens.target.
    Settings choice;
    choice.add_override(fmt::format("{}={}", key, value), kSuggested);
    for (const Setting& own : overrides_.all()) {
      if (own.key.starts_with(key + ".")) choice.add(own);
    }
    suggestion_.settings.add(choice);
    suggestion_.reasons[key] = reason;
  }

 private:
  Suggestion& suggestion_;
  const Settings& overrides_;
};

}  // namespace congru
