#include "worker/data/example_batch.h"

#include <algorithm>

namespace congru {

void Ragged::assign(std::span<const Example> examples, Tokens Example::*side) {
  const Index count = std::ssize(examples);
  lengths.clear();
  ids.clear();
  rows.clear();
  steps = 0;
  for (Index lane = 0; lane < count; ++lane) {
    const Tokens tokens = examples[lane].*side;
    lengths.push_back(std::ssize(tokens));
    steps = std::max(steps, lengths.back());
    for (Index time = 0; time < lengths.back(); ++time) {
      ids.push_back(tokens[time] == kUnseen ? kUnknown : tokens[time]);
      rows.push_back(time * count + lane);
    }
  }
}

void ExampleBatch::arrange(ExampleForm form, Sampler* sampler, Index step) {
  inputs.assign(examples, &Example::input);
  targets.assign(examples, &Example::target);
  if (form == ExampleForm::kPair) {
    source.build(inputs.ids);
    fed.clear();
    for (std::size_t at = 0; at < targets.ids.size(); ++at)
      fed.push_back(targets.rows[at] < targets.lanes() ? kEndOfLine : targets.ids[at - 1]);
  } else {
    fed = inputs.ids;
  }
  sampler != nullptr ? sampler->assign(fed, targets.ids, step, rows) : rows.assign(fed);
}

void ExampleBatches::prepare(const Slice& slice, ExampleBatch& batch) {
  batch.examples.clear();
  batch.references.clear();
  if (slice.split != Split::kTrain) {
    const Evaluation& all =
        evaluations_.try_emplace(slice.split, form_, examples_stem(token_folder_, slice.split)).first->second;
    const Ids group = all.groups[slice.index];
    batch.lanes = portion_.of({0, std::ssize(group)});
    for (const Index at : group.subspan(batch.lanes.first, batch.lanes.count)) {
      batch.examples.push_back(all.examples[at]);
      if (all.references) batch.references.push_back((*all.references)[at]);
    }
    return batch.arrange(form_);
  }
  if (!training_) training_.emplace(examples_stem(token_folder_, Split::kTrain));
  const Ids numbers = shuffle_.batch(*training_, slice.step);
  batch.lanes = portion_.of(share(std::ssize(numbers), train_.slices, slice.index));
  for (const Index number : numbers.subspan(batch.lanes.first, batch.lanes.count))
    batch.examples.push_back(posed(form_, (*training_)[number], train_.length));
  batch.arrange(form_, &sampler_, slice.step);
}

}  // namespace congru
