#pragma once

#include <fmt/format.h>

#include <map>

#include "job/job.h"
#include "job/settings.h"

namespace congru {

struct Suggestion {
  Settings settings;  // The user's own, and the choices.
  std::string summary;
  std::map<std::string, std::string, std::less<>> reasons;  // By key.
};

// The origin of the settings that are chosen for the user.
constexpr const char* kSuggested = "the settings that Congru has chosen for the data";

// Those that every kind chooses, and these.
std::vector<std::string_view> usual_keys_and(std::initializer_list<std::string_view> others);

// With stand-ins for what is yet to be chosen, so that any number of slices passes, and so does
// train.patience.
Settings before_choices(Settings given);

// Collects choices, but none for a key that the user has set.
class Chooser {
 public:
  Chooser(Suggestion& suggestion, const Settings& overrides, ScanProgress* progress)
      : suggestion_(suggestion), overrides_(overrides), progress_(progress) {}

  bool is_open(std::string_view key) const { return !overrides_.has(key); }
  // With the user's settings and the choices so far.
  Job job() const;

  // The epochs, with a rate that halves in each of the last few. `given` has the user's own choices.
  void schedule(const Job& given, Index enough_epochs, double rate) const;
  // In a tied model, one width that the user gave serves for both.
  void widths(const Job& given, Index hidden, bool tied) const;
  // The width of a layer that a model may lack. Starting weights decide it, by the last extent of that
  // tensor.
  void optional_layer(const Job& given, const std::string& key, const std::string& tensor, Index width,
                      std::string_view reason) const;
  // Returns the batch that the job then has.
  Index batch(const Job& given, Index wanted) const;
  // Vectors bring words that the data lacks. The rarest of those would cost more than they are worth.
  void vocabulary_with_vectors(const Job& given, Index own_words, Index other_words) const;

  template <class T>
  void operator()(const std::string& key, const T& value, std::string_view reason = {}) const {
    choose(key, fmt::to_string(value), reason);
  }

 private:
  void choose(const std::string& key, const std::string& value, std::string_view reason) const;

  Suggestion& suggestion_;
  const Settings& overrides_;
  ScanProgress* progress_;
};

}  // namespace congru
