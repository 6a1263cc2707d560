#include "data/example_reader.h"

#include "base/error.h"
#include "base/wording.h"
#include "data/sessions.h"
#include "data/text/unicode.h"
#include "data/text_rows.h"

namespace congru {
namespace {

// Splits the texts of one column, file after file.
class ColumnSplitter {
 public:
  explicit ColumnSplitter(TextRules rules) : rules_(std::move(rules)) {}

  void split(const PlacedText& text, const Splitter::Visit& visit) {
    if (!splitter_ || file_ != text.file) splitter_.emplace(rules_, file_ = text.file);
    splitter_->split(text.text, text.line, visit);
  }

 private:
  TextRules rules_;
  std::string file_;
  std::optional<Splitter> splitter_;
};

// Numbers the tokens of one column, and counts the texts that are empty.
class Side {
 public:
  Side(TextRules rules, Vocabulary& seen) : splitter_(std::move(rules)), seen_(seen) {}

  Tokens encode(const PlacedText& text) {
    ids_.clear();
    splitter_.split(text, [&](std::string_view token) { ids_.push_back(seen_.find_or_add(token)); });
    if (ids_.empty() && empty_++ == 0) first_empty_ = fmt::format("{}:{}", text.file, text.line);
    ids_.push_back(kEndOfLine);
    return ids_;
  }

  Tokens encode_sentence(const PlacedText& text) {
    check_sentence(encode(text), text.file, text.line);
    return ids_;
  }

  void report(std::string_view role, Remarks& remarks) const {
    if (empty_ == 0) return;
    remarks.warnings.push_back(fmt::format("{}: the {} is empty ({} like this in all); such rows are kept",
                                           first_empty_, role, counted(empty_, "row")));
  }

 private:
  ColumnSplitter splitter_;
  Vocabulary& seen_;
  std::vector<TokenId> ids_;
  Index empty_ = 0;
  std::string first_empty_;
};

// NFKC would change what a label or a reference looks like, and NFC does not.
std::string composed(std::string_view text, const DataSpec& data) {
  return normalized(text, std::min(data.normalize, Normalization::kNfc));
}

}  // namespace

void check_length(Index tokens, std::string_view place) {
  if (tokens <= kLongestAttendedText) return;
  throw UsageError("{}: the text has {} tokens, and this model takes {}; shorten it, or split it", place,
                   with_separators(tokens), with_separators(kLongestAttendedText));
}

void check_sentence(Tokens ids, std::string_view source, Index line) {
  if (std::ssize(ids) - 1 > kLongestAttendedText)
    check_length(std::ssize(ids) - 1, fmt::format("{}:{}", source, line));
}

void count_training_words(const Job& job, TokenCounter& inputs, TokenCounter& targets) {
  TextRules words = TextRules::of(job.data);
  words.tokens = TokenKind::kSubword;
  ColumnSplitter input_splitter(words);
  ColumnSplitter target_splitter(words);
  Remarks made_again_later;
  read_text_rows(job.data, Split::kTrain, made_again_later,
                 [&](const PlacedText& input, const PlacedText& target) {
                   if (job.input_is_subwords())
                     input_splitter.split(input, [&](std::string_view word) { inputs.token(word); });
                   if (job.target_is_subwords())
                     target_splitter.split(target, [&](std::string_view word) { targets.token(word); });
                 });
}

ExampleReader::ExampleReader(const Job& job, const Lexicon& lexicon, Remarks& remarks)
    : job_(job),
      input_rules_(lexicon.input_rules(job)),
      target_rules_(lexicon.target_rules(job)),
      remarks_(remarks),
      seen_(Lexicon::empty(job.data.form)) {}

void ExampleReader::read(Split split, ExampleWriter& out, ReferenceWriter* references) {
  const DataSpec& data = job_.data;
  if (files_of(data, split).empty()) return;
  if (data.form.is(ExampleForm::kSession)) return read_sessions(split, out);
  const bool labelled = data.form.is(ExampleForm::kLabelledText);
  Side inputs(input_rules_, seen_.inputs);
  Side targets(target_rules_, seen_.own_classes.value());
  read_text_rows(data, split, remarks_, [&](const PlacedText& input, const PlacedText& target) {
    if (labelled) {
      const Tokens text = inputs.encode(input);
      return out.add({text, encode_labels(target, std::ssize(text) - 1)});
    }
    out.add({inputs.encode_sentence(input), targets.encode_sentence(target)});
    if (references == nullptr) return;
    references->add(data.lowercase ? target_rules_.prepared(target.text) : composed(target.text, data));
  });
  inputs.report(labelled ? "text" : "source", remarks_);
  targets.report("target", remarks_);
}

Tokens ExampleReader::encode_labels(const PlacedText& cell, Index tokens) {
  const DataSpec& data = job_.data;
  labels_.clear();
  try {
    for (const std::string_view label :
         data.form.labels_in == nullptr ? std::vector{cell.text} : data.form.labels_in(cell.text, tokens))
      labels_.push_back(seen_.own_classes.value().find_or_add(composed(label, data)));
  } catch (const UsageError& error) {
    throw UsageError("{}:{}: {}", cell.file, cell.line, error.what());
  }
  expect(!labels_.empty(), "a label for each text");
  return labels_;
}

void ExampleReader::read_sessions(Split split, ExampleWriter& out) {
  Sessions sessions(job_.data, seen_.inputs, date_order_, remarks_);
  for (const std::string& file : files_of(job_.data, split)) sessions.read(file);
  bytes_held_ = std::max(bytes_held_, sessions.bytes_held());
  sessions.write(name_of(split), out);
}

}  // namespace congru
