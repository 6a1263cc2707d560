#include "data/batches/example_batch.h"

namespace congru {

void ExampleChooser::choose(const Slice& slice, ChosenExamples& chosen) {
  chosen.examples.clear();
  chosen.references.clear();
  if (slice.split != Split::kTrain) {
    const Evaluation& all =
        evaluations_.try_emplace(slice.split, form_, examples_stem(token_folder_, slice.split)).first->second;
    const Ids group = all.groups[slice.index];
    chosen.lanes = portion_.of({0, std::ssize(group)});
    for (const Index at : group.subspan(chosen.lanes.first, chosen.lanes.count)) {
      chosen.examples.push_back(all.examples[at]);
      if (all.references) chosen.references.push_back((*all.references)[at]);
    }
    return;
  }
  if (!training_) training_.emplace(examples_stem(token_folder_, Split::kTrain));
  const Ids numbers = shuffle_.batch(*training_, slice.step);
  chosen.lanes = portion_.of(share(std::ssize(numbers), train_.slices, slice.index));
  for (const Index number : numbers.subspan(chosen.lanes.first, chosen.lanes.count))
    chosen.examples.push_back(posed(form_, (*training_)[number], train_.length));
}

void ExampleBatch::arrange(ExampleForm form, Padding padding) {
  inputs.assign(std::ssize(examples), padding, [this](Index lane) { return examples[lane].input; });
  targets.assign(std::ssize(examples), padding, [this](Index lane) { return examples[lane].target; });
  input_ids.build(inputs.ids);
  if (form != ExampleForm::kPair) return;
  fed.clear();
  for (std::size_t at = 0; at < targets.ids.size(); ++at)
    fed.push_back(targets.rows[at] < targets.lanes() ? kEndOfLine : targets.ids[at - 1]);
  fed_ids.build(fed);
}

}  // namespace congru
