#include "models/init/example_choices.h"

#include <algorithm>
#include <cmath>

namespace congru {

ExampleCensus first_census(const Chooser& choose, Job job) {
  ExampleCensus census = take_example_census(job);
  if (!census.header_is_data || !choose.is_open("data.header")) return census;
  choose("data.header", false, "the first row looks like the others");
  job.data.header = false;
  return take_example_census(job);
}

void choose_min_count(const Chooser& choose, const Job& job, const ExampleCensus& census) {
  const auto mostly_repeated = [](const ExampleCensus::Side& side) {
    return 4 * (side.distinct - side.repeated) < side.tokens;
  };
  if (!(job.input_is_subwords() &&
        (job.target_is_subwords() || job.data.form.is(ExampleForm::kLabelledText))) &&
      mostly_repeated(census.inputs) && mostly_repeated(census.targets))
    choose("data.min_count", 2, "a token that occurs once becomes <unk>");
}

void choose_validation(const Chooser& choose, const Job& given, const ExampleCensus& census,
                       Index most_held) {
  constexpr Index kFewestExamples = 200;
  constexpr Index kFewestToChooseBy = 500;
  double share = given.data.holdout;
  if (given.data.valid.empty() && choose.is_open("data.holdout") && census.examples >= kFewestExamples) {
    const double thousandths =
        std::ceil(1000 * static_cast<double>(most_held) / static_cast<double>(census.examples));
    share = 40 * census.spare >= census.examples ? std::min(50.0, thousandths) / 1000 : 0;
    choose("data.holdout", share,
           share > 0 ? "for validation" : "too many labels or items occur only once to spare any");
    if (share > 0) choose("data.holdout_rows", "spread", "from all over the data");
  }
  if (!given.data.valid.empty() || share * static_cast<double>(census.examples) >= kFewestToChooseBy)
    choose("train.keep", "best", "the weights of the epoch with the best valid score");
}

Index epochs_for(Index steps, Index batch, const ExampleCensus& census, Index fewest, Index most) {
  return std::clamp(divide_up(steps * batch, census.examples), fewest, most);
}

}  // namespace congru
