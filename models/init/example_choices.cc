#include "models/init/example_choices.h"

#include <algorithm>
#include <cmath>

namespace congru {

void choose_min_count(const Chooser& choose, const Job& job, const ExampleCensus& census) {
  const auto mostly_repeated = [](const ExampleCensus::Side& side) {
    return 4 * (side.distinct - side.repeated) < side.tokens;
  };
  if (!(job.input_is_subwords() &&
        (job.target_is_subwords() || job.data.form.is(ExampleForm::kLabelledText))) &&
      mostly_repeated(census.inputs) && mostly_repeated(census.targets))
    choose("data.min_count", 2, "a token that occurs once becomes <unk>");
}

void choose_validation(const Chooser& choose, const Job& given, const ExampleCensus& census, Index most_held,
                       Index fewest_to_choose_by) {
  constexpr Index kFewestExamples = 200;
  double share = given.data.holdout;
  const bool is_needed = given.train.keep == Keep::kBest || given.train.patience;
  const bool is_of_use = given.data.test.empty()
                             ? census.examples >= kFewestExamples
                             : std::min(most_held, census.examples / 20) >= fewest_to_choose_by;
  if (given.data.valid.empty() && choose.is_open("data.holdout") && (is_needed || is_of_use)) {
    const double thousandths =
        std::ceil(1000 * static_cast<double>(most_held) / static_cast<double>(census.examples));
    share = 40 * census.spare >= census.examples ? std::min(50.0, thousandths) / 1000 : 0;
    choose("data.holdout", share,
           share > 0 ? "for validation" : "too few can be spared, for repeats or rare labels or items");
  }
  if (!given.data.valid.empty() ||
      share * static_cast<double>(census.examples) >= static_cast<double>(fewest_to_choose_by))
    choose("train.keep", "best", "the weights of the epoch with the best valid score");
}

Index epochs_for(Index steps, Index batch, const ExampleCensus& census, Index fewest, Index most) {
  return std::clamp(divide_up(steps * batch, census.examples), fewest, most);
}

}  // namespace congru
