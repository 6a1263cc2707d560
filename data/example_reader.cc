#include "data/example_reader.h"

#include "base/error.h"
#include "base/wording.h"
#include "data/sessions.h"
#include "data/text/ids.h"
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

  void report(std::string_view role, std::string_view fate, Remarks& remarks) const {
    if (empty_ == 0) return;
    remarks.notes.push_back(fmt::format("{}: the {} is empty ({} like this in all); such rows are {}",
                                        first_empty_, role, counted(empty_, "row"), fate));
  }
  Index empty() const { return empty_; }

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

ExampleReader::ExampleReader(const Job& job, const Lexicon& lexicon, Path scratch, Remarks& remarks)
    : job_(job),
      scratch_(std::move(scratch)),
      input_rules_(lexicon.input_rules(job)),
      target_rules_(lexicon.target_rules(job)),
      remarks_(remarks),
      seen_(Lexicon::empty(job.data.form)),
      label_numbers_(job.data,
                     job.data.form.is(ExampleForm::kLabelledText) ? lexicon.classes() : Vocabulary::bare()) {}

void ExampleReader::read(Split split, ExampleWriter& out, ReferenceWriter* references) {
  const DataSpec& data = job_.data;
  if (files_of(data, split).empty()) return;
  if (data.form.is(ExampleForm::kSession)) return read_sessions(split, out);
  const bool labelled = data.form.is(ExampleForm::kLabelledText);
  // Half a pair would teach the model to say nothing, or to make things up.
  const bool keeps_empty = labelled || data.accepted.has(Doubt::kEmpty);
  Side inputs(input_rules_, seen_.inputs);
  Side targets(target_rules_, seen_.own_classes.value());
  read_text_rows(data, split, remarks_, [&](const PlacedText& input, const PlacedText& target) {
    if (labelled) {
      const Tokens text = inputs.encode(input);
      return out.add({text, encode_labels(target, std::ssize(text) - 1)});
    }
    const Example pair{inputs.encode_sentence(input), targets.encode_sentence(target)};
    if (!keeps_empty && (pair.input.size() == 1 || pair.target.size() == 1)) return;
    out.add(pair);
    if (references == nullptr) return;
    references->add(data.lowercase ? target_rules_.prepared(target.text) : composed(target.text, data));
  });
  if (labelled) seen_.own_classes = label_numbers_.labels();
  if (labelled ? 2 * inputs.empty() > out.size() : out.size() == 0) {
    data.accepted.raise(
        Doubt::kEmpty,
        fmt::format("{}: {} empty; check which columns are read, and choose them with data.columns",
                    files_of(data, split).front(), labelled ? "most texts are" : "one side of each pair is"));
  }
  inputs.report(labelled ? "text" : "source", keeps_empty ? "kept" : "dropped", remarks_);
  targets.report("target", keeps_empty ? "kept" : "dropped", remarks_);
}

void ExampleReader::finish(const Vocabulary& known) {
  label_numbers_.report(remarks_);
  if (!job_.data.form.is(ExampleForm::kSession) || job_.data.accepted.has(Doubt::kSpellings) ||
      known.size() <= kEndOfLine + 1)
    return;
  Vocabulary respelt;
  for (Index id = respelt.size(); id < seen_.inputs.size(); ++id) {
    const TokenId item = find_item(known, seen_.inputs.token(id));
    respelt.find_or_add(item == kUnknown ? seen_.inputs.token(id) : known.token(item));
  }
  seen_.inputs = std::move(respelt);
}

Tokens ExampleReader::encode_labels(const PlacedText& cell, Index tokens) {
  const DataSpec& data = job_.data;
  std::vector<std::string_view> labels{cell.text};
  try {
    if (data.form.labels_in != nullptr) labels = data.form.labels_in(cell.text, tokens);
  } catch (const UsageError& error) {
    throw UsageError("{}:{}: {}", cell.file, cell.line, error.what());
  }
  labels_.clear();
  for (const std::string_view label : labels)
    labels_.push_back(label_numbers_.id_of(composed(label, data), cell));
  expect(!labels_.empty(), "a label for each text");
  return labels_;
}

void ExampleReader::read_sessions(Split split, ExampleWriter& out) {
  Sessions sessions(job_.data, seen_.inputs, date_order_, remarks_, scratch_);
  for (const std::string& file : files_of(job_.data, split)) sessions.read(file);
  bytes_held_ = std::max(bytes_held_, sessions.bytes_held());
  sessions.write(name_of(split), out);
}

}  // namespace congru
