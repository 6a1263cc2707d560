#include "models/examples/example_predictor.h"

#include <algorithm>

#include "base/line_reader.h"
#include "data/example_reader.h"
#include "data/text/ids.h"
#include "data/text/tokenizer.h"

namespace congru {

std::vector<TokenId> ExamplePredictor::items_in(std::string_view line) const {
  // An item's own name may hold spaces.
  const bool whole = lexicon_.inputs.find(stripped(line)) != kUnknown;
  const char separator = whole || line.find('\t') != std::string_view::npos ? '\t' : ' ';
  std::vector<TokenId> ids;
  while (!line.empty()) {
    const std::string_view cell = line.substr(0, line.find(separator));
    if (!stripped(cell).empty()) ids.push_back(find_item(lexicon_.inputs, stripped(cell)));
    line.remove_prefix(std::min(line.size(), cell.size() + 1));
  }
  return ids;
}

std::vector<TokenId> ExamplePredictor::tokens_in(std::string_view line, Index number,
                                                 const LineOptions& options) const {
  std::vector<TokenId> ids;
  Splitter(rules_, options.source).split(stripped(line), number, [&](std::string_view token) {
    ids.push_back(lexicon_.inputs.find(token));
  });
  if (!ids.empty()) ids.push_back(kEndOfLine);
  if (form_ == ExampleForm::kPair) check_sentence(ids, options.source, number);
  return ids;
}

std::vector<Answer> ExamplePredictor::answer(std::span<const std::string> lines, const LineOptions& options) {
  const bool sessions = form_ == ExampleForm::kSession;
  std::vector<std::vector<TokenId>> ids(lines.size());
  std::vector<Example> examples;
  std::vector<Index> line_of_example;
  for (Index line = 0; line < std::ssize(lines); ++line) {
    ids[line] = sessions ? items_in(lines[line]) : tokens_in(lines[line], options.first_line + line, options);
    if (ids[line].empty()) continue;
    examples.push_back({ids[line]});
    line_of_example.push_back(line);
  }

  std::vector<Answer> answers(lines.size());
  const LengthGroups groups(examples);
  for (Index group = 0; group < groups.size(); ++group) {
    batch_.examples.clear();
    for (const Index at : groups[group]) batch_.examples.push_back(examples[at]);
    batch_.arrange(form_);
    std::vector<Answer> made = network_->answer(evaluator_.get(), batch_, options);
    for (Index lane = 0; lane < std::ssize(made); ++lane) {
      const Index line = line_of_example[groups[group][lane]];
      answers[line] = std::move(made[lane]);
      answers[line].tokens = std::ssize(ids[line]) - (sessions ? 0 : 1);
      answers[line].unknown_tokens =
          std::ranges::count_if(ids[line], [&](TokenId id) { return lexicon_.is_unknown_input(id); });
    }
  }
  return answers;
}

}  // namespace congru
