#pragma once

#include "base/error.h"
#include "data/example_corpus.h"
#include "models/kind.h"
#include "tests/support/sandbox.h"

namespace congru::test {

using Texts = std::vector<std::string>;

class ExampleData : public testing::Test {
 protected:
  // Each example's tokens, with "|" before the target's.
  Texts scanned(ExampleForm form, Split split = Split::kTrain) {
    set_kind(
        job,
        kind_named(std::array{"classifier", "recommender", "translator"}.at(static_cast<std::size_t>(form)))
            ->rules());
    corpus = scan_examples(job, sandbox.path());
    const Examples examples(examples_stem(sandbox.path(), split));
    Texts texts(examples.size());
    for (Index at = 0; at < examples.size(); ++at) {
      const Example example =
          split == Split::kTrain ? posed(form, examples[at], job.train.length) : posed(form, examples[at]);
      for (const TokenId id : example.input) (texts[at] += corpus.lexicon.inputs.token(id)) += ' ';
      texts[at] += '|';
      for (const TokenId id : example.target)
        (texts[at] += ' ') += id == kUnseen ? "?" : corpus.lexicon.classes().token(id);
    }
    return texts;
  }
  std::string refusal(ExampleForm form) {
    return message_of<UsageError>([&] { scanned(form); });
  }
  std::string remarks() const {
    return testing::PrintToString(corpus.remarks.notes) + testing::PrintToString(corpus.remarks.warnings);
  }
  Texts file(const std::string& name, std::string_view bytes) const { return {sandbox.write(name, bytes)}; }

  Sandbox sandbox;
  Job job;
  Corpus corpus;
};

}  // namespace congru::test
