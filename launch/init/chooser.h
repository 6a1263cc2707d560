#pragma once

#include <fmt/core.h>

#include <algorithm>

#include "job/job.h"
#include "launch/init/suggestion.h"

namespace congru {

// Collects choices, but none for a key that the user has set.
class Chooser {
 public:
  Chooser(Suggestion& suggestion, const Settings& overrides)
      : suggestion_(suggestion), overrides_(overrides) {}

  bool is_open(std::string_view key) const { return !overrides_.has(key); }

  // The epochs, with a rate that halves in each of the last few. `given` has the user's own choices.
  void schedule(const Job& given, Index enough_epochs, double rate) const {
    const Index epochs = is_open("train.epochs") ? enough_epochs : given.train.epochs;
    (*this)("train.epochs", epochs);
    if (given.train.optimizer.kind == OptimizerKind::kAdam) {
      (*this)("train.optimizer", "adam");
      (*this)("train.rate", rate);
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

  template <class T>
  void operator()(const std::string& key, const T& value, std::string_view reason = {}) const {
    if (!is_open(key)) return;
    suggestion_.settings.add_override(fmt::format("{}={}", key, value),
                                      "the job that `congru init` suggests");
    suggestion_.reasons[key] = reason;
  }

 private:
  Suggestion& suggestion_;
  const Settings& overrides_;
};

// Each reads the training data of `given`, chooses for it, and returns a line that describes it.
std::string choose_for_text(const Chooser& choose, const Job& given);
std::string choose_for_examples(const Chooser& choose, const Job& given);

}  // namespace congru
