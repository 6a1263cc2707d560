#include "data/labels.h"

#include <charconv>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/wording.h"
#include "data/text/ids.h"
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
  return small.empty() ? std::string(label) : negative ? small + '-' : small;
}

// Short names in capitals may well be two classes, as the ratings AAA and Aaa are, or the units MW and mW.
bool are_plainly_one(std::string_view one, std::string_view other) {
  const auto whole = [](std::string_view label) {
    return std::string(without_decimals(replaced(std::string(label), ',', ".")));
  };
  const auto is_a_word = [](std::string_view label) {
    constexpr std::size_t kLongestAbbreviation = 3;
    std::size_t second = 0;
    next_character(label, second);
    return second < label.size() &&
           (label.size() > kLongestAbbreviation || lowercased(label.substr(second)) == label.substr(second));
  };
  return whole(one) == whole(other) || (is_a_word(one) && is_a_word(other) && folded(one) == folded(other));
}

}  // namespace

LabelNumbers::LabelNumbers(const DataSpec& data, const Vocabulary& known) : accepted_(data.accepted) {
  for (Index id = 0; id < known.size(); ++id)
    add(known.token(id), labels_++, std::numeric_limits<Index>::max() / 2);
}

void LabelNumbers::add(std::string_view spelling, TokenId label, Index count) {
  first_of_meaning_.emplace(meaning_of(spelling), spellings_.find_or_add(spelling));
  uses_.push_back({label, count});
}

TokenId LabelNumbers::id_of(std::string_view label, const PlacedText& place) {
  if (const TokenId spelling = spellings_.find(label, kUnseen); spelling != kUnseen) {
    ++uses_[spelling].count;
    return uses_[spelling].label;
  }
  const auto alike = first_of_meaning_.find(meaning_of(label));
  const bool is_new = alike == first_of_meaning_.end() || accepted_.has(Doubt::kSpellings);
  if (!is_new && !are_plainly_one(label, spellings_.token(alike->second))) {
    accepted_.raise(Doubt::kSpellings,
                    fmt::format("{}:{}: {} and {} would be two labels; spell them the same way", place.file,
                                place.line, excerpt(label), excerpt(spellings_.token(alike->second))));
  }
  add(label, is_new ? labels_++ : uses_[alike->second].label, 1);
  return uses_.back().label;
}

Vocabulary LabelNumbers::labels() const {
  std::vector<Index> commonest(labels_, -1);
  for (Index id = 0; id < spellings_.size(); ++id) {
    Index& best = commonest[uses_[id].label];
    if (best < 0 || uses_[id].count > uses_[best].count) best = id;
  }
  Vocabulary all = Vocabulary::bare();
  for (const Index id : commonest) all.find_or_add(spellings_.token(id));
  return all;
}

void LabelNumbers::report(Remarks& remarks) const {
  const Vocabulary kept = labels();
  std::vector<std::string> read;
  for (Index id = 0; id < spellings_.size(); ++id) {
    if (const std::string_view label = kept.token(uses_[id].label); label != spellings_.token(id))
      read.push_back(fmt::format("{} as {}", excerpt(spellings_.token(id)), excerpt(label)));
  }
  if (!read.empty())
    remarks.notes.push_back("read the label " + listed(read) + " (data.accept=spellings keeps them apart)");
}

void check_labels(const Job& job, Corpus& corpus) {
  constexpr Index kFewestTexts = 20;
  constexpr const char* kFix = "check the label's column, which --set data.columns.label=NAME chooses";
  const Vocabulary& labels = corpus.lexicon.classes();
  const Index texts = corpus[Split::kTrain].size;
  if (labels.size() == 1)
    throw UsageError("{}: every text to train on has the label {}; {}", job.data.train.front(),
                     excerpt(labels.token(0)), kFix);
  if (job.model.from.empty() && texts >= kFewestTexts && 2 * labels.size() > texts) {
    job.data.accepted.raise(Doubt::kLabels, fmt::format("{}: {} have {}, such as {}, so most occur once; {}",
                                                        job.data.train.front(), counted(texts, "text"),
                                                        counted(labels.size(), "label"),
                                                        excerpt(labels.token(labels.size() - 1)), kFix));
  }
  std::vector<std::string> absent;
  for (Index id = 0; id < labels.size(); ++id) {
    if (corpus.counts[id] == 0) absent.push_back(excerpt(labels.token(id)));
  }
  if (absent.empty()) return;
  corpus.remarks.notes.push_back(
      fmt::format("train: no text has the earlier label{} {}, so the model will forget {} (data.replay)",
                  absent.size() > 1 ? "s" : "", listed(absent), absent.size() > 1 ? "them" : "it"));
}

}  // namespace congru
