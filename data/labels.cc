#include "data/labels.h"

#include <charconv>
#include <map>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/wording.h"
#include "data/tables/table_header.h"
#include "data/text/unicode.h"

namespace congru {
namespace {

// Equal for "Spam" and "spam.", for "not spam" and "not_spam", and for "1", "01" and "1,0".
std::string meaning_of(std::string_view label) {
  std::string small = folded(label);
  const std::string digits = replaced(small.substr(small.starts_with('+') ? 1 : 0), ',', ".");
  long double number = 0;
  if (const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
      error == std::errc{} && end == digits.data() + digits.size())
    return fmt::format("{}", number + 0);
  if (small == "true" || small == "false") return small == "true" ? "1" : "0";
  if (small.ends_with('.')) small.pop_back();
  const bool negative = small.starts_with('-') || small.ends_with('-');
  std::erase_if(
      small, [](char letter) { return std::string_view(" _-'\"").find(letter) != std::string_view::npos; });
  return negative ? small + '-' : small;
}

void warn_of_labels_spelt_twice(const Vocabulary& labels, Remarks& remarks) {
  std::map<std::string, Index> by_meaning;
  std::vector<std::string> pairs;
  for (Index id = 0; id < labels.size(); ++id) {
    if (const auto [other, added] = by_meaning.emplace(meaning_of(labels.token(id)), id); !added)
      pairs.push_back(
          fmt::format("{} and {}", excerpt(labels.token(other->second)), excerpt(labels.token(id))));
  }
  if (pairs.empty()) return;
  remarks.warnings.push_back(fmt::format(
      "{} are treated as two labels{}; if they mean the same, spell them the same way", pairs.front(),
      pairs.size() > 1 ? fmt::format(", as are {}{}", pairs[1], pairs.size() > 2 ? " and more" : "") : ""));
}

void warn_of_what_is_no_label(const Vocabulary& labels, Index texts, Remarks& remarks) {
  constexpr Index kFewestTexts = 20;
  if (texts >= kFewestTexts && 2 * labels.size() > texts) {
    remarks.warnings.push_back(fmt::format(
        "{} have {}, such as {}, so most occur once; check the label's column, which data.columns.label "
        "chooses",
        counted(texts, "text"), counted(labels.size(), "label"), excerpt(labels.token(labels.size() - 1))));
  }
  for (const std::string_view missing : kMissingValues) {
    if (labels.find(missing, kUnseen) != kUnseen)
      remarks.warnings.push_back(fmt::format(
          "\"{}\" is learnt as a label; if it marks rows that have no label, delete those rows", missing));
  }
}

}  // namespace

void check_labels(const Job& job, Corpus& corpus) {
  const Vocabulary& labels = corpus.lexicon.classes();
  if (labels.size() == 1) {
    throw UsageError(
        "{}: every text to train on has the label {}; check the label's column, which --set "
        "data.columns.label=NAME chooses",
        job.data.train.front(), excerpt(labels.token(0)));
  }
  warn_of_labels_spelt_twice(labels, corpus.remarks);
  if (job.model.from.empty()) warn_of_what_is_no_label(labels, corpus[Split::kTrain].size, corpus.remarks);
  std::vector<std::string> absent;
  for (Index id = 0; id < labels.size(); ++id) {
    if (corpus.counts[id] == 0) absent.push_back(excerpt(labels.token(id)));
  }
  if (absent.empty()) return;
  corpus.remarks.warnings.push_back(
      fmt::format("no text to train on has the earlier label{} {}, so the model may forget {}; add texts for "
                  "every label, or set data.replay",
                  absent.size() > 1 ? "s" : "", listed(absent), absent.size() > 1 ? "them" : "it"));
}

}  // namespace congru
