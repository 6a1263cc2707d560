#include "worker/data/example_reader.h"

#include "base/error.h"
#include "base/wording.h"
#include "worker/data/sessions.h"
#include "worker/data/table_reader.h"
#include "worker/data/tokenizer.h"

namespace congru {
namespace {

// Numbers the texts of one column or file, and counts those that are empty.
class Side {
 public:
  Side(const DataSpec& data, std::string file, Vocabulary& seen)
      : file_(std::move(file)), splitter_(data, file_), seen_(seen) {}

  Tokens encode(std::string_view text, Index line) {
    ids_.clear();
    splitter_.split(text, line, [&](std::string_view token) { ids_.push_back(seen_.find_or_add(token)); });
    if (ids_.empty() && empty_++ == 0) first_empty_ = line;
    ids_.push_back(kEndOfLine);
    return ids_;
  }

  Tokens encode_sentence(std::string_view text, Index line) {
    check_sentence(encode(text, line), file_, line);
    return ids_;
  }

  void report(std::string_view role, Remarks& remarks) const {
    if (empty_ == 0) return;
    remarks.warnings.push_back(fmt::format("{}:{}: the {} is empty, as in {} altogether; they are kept",
                                           file_, first_empty_, role, counted(empty_, "row")));
  }

 private:
  std::string file_;
  Splitter splitter_;
  Vocabulary& seen_;
  std::vector<TokenId> ids_;
  Index empty_ = 0;
  Index first_empty_ = 0;
};

// The number of the last line that holds text, from the present one on; or `last`, if none does.
Index last_filled_line(LineReader& lines, bool has_line, Index last) {
  for (; has_line; has_line = lines.next()) {
    if (!stripped(lines.line()).empty()) last = lines.number();
  }
  return last;
}

}  // namespace

void check_sentence(Tokens ids, std::string_view source, Index line) {
  constexpr Index kLongestSentence = 16384;
  if (std::ssize(ids) - 1 <= kLongestSentence) return;
  throw UsageError(
      "{}:{}: the text has {} tokens, and a translator takes {}; shorten it, or split it into sentences",
      source, line, with_separators(std::ssize(ids) - 1), with_separators(kLongestSentence));
}

ExampleReader::ExampleReader(ExampleForm form, const DataSpec& data, Remarks& remarks)
    : form_(form), data_(data), remarks_(remarks) {
  if (form == ExampleForm::kLabelledText) seen_.own_classes = Vocabulary::bare();
  if (form == ExampleForm::kPair) seen_.own_classes.emplace();
}

void ExampleReader::read(Split split, ExampleWriter& out) {
  const auto at = static_cast<std::size_t>(split);
  const Files& files = *std::array{&data_.train, &data_.valid, &data_.test}.at(at);
  const Files& targets = *std::array{&data_.train_targets, &data_.valid_targets, &data_.test_targets}.at(at);
  if (files.empty()) return;
  if (form_ == ExampleForm::kSession) {
    Sessions sessions(data_, seen_.inputs, date_order_, remarks_);
    for (const std::string& file : files) sessions.read(file);
    bytes_held_ = std::max(bytes_held_, sessions.bytes_held());
    return sessions.write(name_of(split), out);
  }
  for (std::size_t file = 0; file < files.size(); ++file) {
    if (form_ == ExampleForm::kLabelledText) {
      read_labelled_texts(files[file], out);
    } else if (targets.empty()) {
      read_pair_table(files[file], out);
    } else {
      read_parallel_files(files[file], targets.at(file), out);
    }
  }
}

void ExampleReader::read_labelled_texts(const std::string& file, ExampleWriter& out) {
  enum { kText, kLabel };
  const std::vector<ColumnRole> roles{
      {"text",
       {"text", "texts"},
       {"sentence", "content", "body", "message", "review", "reviewtext", "comment", "commenttext",
        "question", "tweet", "document", "utterance", "query", "description", "title", "headline"}},
      {"label",
       {"label", "labels"},
       {"class", "category", "target", "sentiment", "intent", "topic", "tag", "labelname", "classname",
        "y"}}};
  TableReader table(file, data_, roles);
  Side texts(data_, file, seen_.inputs);
  while (table.next()) {
    const TokenId label = seen_.own_classes->find_or_add(table.filled_cell(kLabel));
    out.add({texts.encode(table.cell(kText), table.line()), {&label, 1}});
  }
  table.report(remarks_);
  texts.report("text", remarks_);
}

void ExampleReader::read_pair_table(const std::string& file, ExampleWriter& out) {
  enum { kSource, kTarget };
  const std::vector<ColumnRole> roles{
      {"source", {"source", "src", "sourcetext"}, {"input", "prompt", "question", "title"}},
      {"target",
       {"target", "tgt", "trg", "targettext"},
       {"output", "translation", "response", "answer", "comment"}}};
  TableReader table = [&] {
    try {
      return TableReader(file, data_, roles);
    } catch (const UsageError& error) {
      throw UsageError("{}. If this is no table, give two files: the source and the target", error.what());
    }
  }();
  Side sources(data_, file, seen_.inputs);
  Side targets(data_, file, *seen_.own_classes);
  while (table.next()) {
    out.add({sources.encode_sentence(table.cell(kSource), table.line()),
             targets.encode_sentence(table.cell(kTarget), table.line())});
  }
  table.report(remarks_);
  sources.report("source", remarks_);
  targets.report("target", remarks_);
}

void ExampleReader::read_parallel_files(const std::string& source, const std::string& target,
                                        ExampleWriter& out) {
  LineReader left(source, data_.encoding);
  LineReader right(target, data_.encoding);
  Side sources(data_, source, seen_.inputs);
  Side targets(data_, target, *seen_.own_classes);
  Index pairs = 0;
  Index last = 0;
  bool has_left = left.next();
  bool has_right = right.next();
  for (; has_left && has_right; has_left = left.next(), has_right = right.next()) {
    const std::string_view from = stripped(left.line());
    const std::string_view to = stripped(right.line());
    if (from.empty() && to.empty()) continue;
    out.add({sources.encode_sentence(from, left.number()), targets.encode_sentence(to, right.number())});
    ++pairs;
    last = left.number();
  }
  // Blank lines at the end of one file are no difference.
  const Index common = std::min(left.number(), right.number());
  const Index left_lines = last_filled_line(left, has_left, common);
  const Index right_lines = last_filled_line(right, has_right, common);
  if (left_lines != right_lines) {
    throw UsageError(
        "{} has {}, but {} has {}, so line {} has no partner; each line of the target must translate the "
        "same line of the source",
        source, counted(left_lines, "line"), target, with_separators(right_lines), common + 1);
  }
  if (pairs == 0) throw UsageError("{} and {} are empty; name files that hold text", source, target);
  if (last > pairs) {
    remarks_.notes.push_back(fmt::format("{}: dropped {} on which both files are empty",
                                         Path(source).filename().string(), counted(last - pairs, "line")));
  }
  sources.report("source", remarks_);
  targets.report("target", remarks_);
}

}  // namespace congru
