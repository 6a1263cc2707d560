#include "models/reader/scan.h"

#include <fmt/ranges.h>
#include <algorithm>

#include "base/error.h"
#include "base/wording.h"
#include "data/example_corpus.h"
#include "data/example_reader.h"
#include "data/pretrained.h"
#include "job/values.h"
#include "models/reader/answers.h"
#include "models/reader/batch.h"

namespace congru::reader {
namespace {

// Questions with one kind of fault, for a message with the first few places.
class Faults {
 public:
  void add(const Question& question) {
    if (++count_ <= 3) places_.push_back(question.place);
  }
  Index count() const { return count_; }
  void report(Split split, std::string_view finding, std::vector<std::string>& messages) const {
    if (count_ == 0) return;
    messages.push_back(fmt::format("{}: {} {}{} {}", name_of(split), counted(count_, "question"), finding,
                                   count_ > std::ssize(places_) ? ". The first are" : ":", listed(places_)));
  }

 private:
  Index count_ = 0;
  std::vector<std::string> places_;
};

struct SplitFaults {
  // Returns whether the answer can serve as a target.
  bool check(const Question& question, const std::optional<FoundAnswer>& answer, bool is_beyond) {
    if (answer && !answer->is_whole) inside_words.add(question);
    if (answer && answer->is_misplaced) misplaced.add(question);
    if (!answer || is_beyond) {
      (answer ? beyond : question.answers.empty() ? unanswered : not_found).add(question);
      return false;
    }
    ++found;
    return true;
  }

  // If no question can be used, that is a UsageError.
  void report(Split split, Index length, const Accepted& accepted, Remarks& remarks) const {
    const bool training = split == Split::kTrain;
    Remarks own;
    incomplete.report(split, "left out, for an empty passage, question or answer", own.warnings);
    not_found.report(split,
                     training ? "left out, since the passage does not hold the answer"
                              : "scored but without a loss, since the passage does not hold the answer",
                     own.warnings);
    misplaced.report(
        split,
        "with an answer that is not at its given start, so its nearest occurrence in the passage is used",
        own.warnings);
    // Any large set has a few.
    if (20 * inside_words.count() > found)
      inside_words.report(split,
                          "with an answer that begins or ends inside a token, which the model cannot mark "
                          "(for a script without spaces, set data.tokens = \"char\")",
                          own.warnings);
    unanswered.report(split, "counted as wrong, for having no answer, since the model always marks one",
                      own.notes);
    beyond.report(split,
                  fmt::format("left out, since the answer lies beyond the first {} (train.length)",
                              counted(length, "token")),
                  own.notes);
    if (found == 0 && incomplete.count() + not_found.count() + unanswered.count() + beyond.count() > 0) {
      own.warnings.insert(own.warnings.end(), own.notes.begin(), own.notes.end());
      throw UsageError(
          "no question can be used. {}. Each answer must be a part of its passage; check the columns{}",
          fmt::join(own.warnings, ". "), training ? ", and train.length" : "");
    }
    constexpr Index kFewestToDoubt = 10;
    if (const Index unfit = not_found.count() + inside_words.count();
        unfit >= kFewestToDoubt && 4 * unfit > found + not_found.count())
      accepted.raise(Doubt::kAnswers, fmt::format("{}. Each answer must be whole tokens of its passage",
                                                  fmt::join(own.warnings, ". ")));
    std::ranges::copy(own.warnings, std::back_inserter(remarks.warnings));
    std::ranges::copy(own.notes, std::back_inserter(remarks.notes));
  }

  Faults incomplete;
  Faults not_found;
  Faults unanswered;
  Faults beyond;
  Faults inside_words;
  Faults misplaced;
  Index found = 0;
};

// Writes one split's examples, and returns their checksum. An evaluation's references are the passage and its
// answers, with a zero byte after each.
std::string write_split(const Job& job, std::span<const Passage> passages, Split split,
                        const Path& token_folder, Speller& speller, Corpus& corpus) {
  const Path stem = examples_stem(token_folder, split);
  const bool training = split == Split::kTrain;
  ExampleWriter out(stem);
  ReferenceWriter references(stem);
  SplitFaults faults;
  Index tokens = 0;
  Index unknown = 0;
  for (const Passage& passage : passages) {
    const std::vector<Range> words = words_in(passage.text, job.data.tokens);
    std::vector<TokenId> input;
    speller.append(passage.text, words, input);
    tokens += std::ssize(input);
    unknown += speller.unknown_in(input);
    for (const Question& question : passage.questions) {
      std::vector<TokenId> target(kQuestion, kUnseen);
      speller.append(question.text, words_in(question.text, job.data.tokens), target);
      check_length(std::max(std::ssize(input), std::ssize(target)), question.place);
      // The model always marks an answer, so a question that has none is one that it gets wrong.
      const bool needs_answer = training || job.data.accepted.has(Doubt::kEmpty);
      if (input.empty() || target.size() == kQuestion || (needs_answer && question.answers.empty())) {
        faults.incomplete.add(question);
        continue;
      }
      const std::optional<FoundAnswer> answer = find_answer(passage.text, words, question);
      const bool is_beyond = training && answer && answer->words.end() > job.train.length;
      if (!faults.check(question, answer, is_beyond) && training) continue;
      if (answer) {
        target[kFirstWord] = answer->words.first;
        target[kLastWord] = answer->words.end() - 1;
      }
      out.add({input, target});
      if (training) {
        corpus[split].longest = std::max(
            {corpus[split].longest, std::min(std::ssize(input), job.train.length), std::ssize(target)});
      } else {
        references.add(fmt::format("{}{}{}{}", passage.text, '\0',
                                   fmt::join(question.answers, std::string_view("\0", 1)), '\0'));
      }
    }
  }
  std::string checksum = out.finish() + references.finish();
  corpus[split].size = out.size();
  if (!training) corpus[split] = measure_evaluation(ExampleForm::kOwn, stem);
  corpus.check_unknown(job.data, split, unknown, tokens);
  faults.report(split, job.train.length, job.data.accepted, corpus.remarks);
  return checksum;
}

std::string write_spellings(const Speller& speller, const Path& token_folder) {
  ArrayWriter<Spelling> out(spellings_file(token_folder));
  out.append(speller.spellings());
  return out.finish();
}

// Whole passages, so that validation asks about none that training has read.
void hold_out(const DataSpec& data, std::vector<Passage>& train, std::vector<Passage>& valid) {
  const Index wanted = held_out(data, std::ssize(train), "passage");
  const std::vector<bool> held = choose_held_out(keys_of_passages(data, train), wanted, data.holdout_rows);
  if (wanted > 0 && std::ranges::count(held, true) == 0)
    throw UsageError(
        "{}: no passage can be held out for validation, since each comes too often; set data.holdout = 0",
        data.train.front());
  std::vector<Passage> kept;
  for (std::size_t at = 0; at < train.size(); ++at) (held[at] ? valid : kept).push_back(std::move(train[at]));
  train = std::move(kept);
}

// Completes the lexicon, and returns the checksum of any pretrained vectors.
std::string choose_vocabularies(const Job& job, std::span<const Passage> train, const Path& token_folder,
                                Corpus& corpus) {
  const TokenCounter written = count_written_words(train, job.data.tokens);
  const TextRules rules = corpus.lexicon.input_rules(job);
  TokenCounter words;
  TokenCounter letters;
  for (Index id = 0; id < std::ssize(written.counts); ++id) {
    const std::string_view word = written.seen.token(id);
    words.add(rules.prepared(word), written.counts[id]);
    for (const Range letter : words_in(word, TokenKind::kChar))
      letters.add(word.substr(letter.first, letter.count), written.counts[id]);
  }
  words.counts.resize(words.seen.size());
  add_training_tokens(corpus.lexicon.inputs, words.seen, words.counts, job.data);
  corpus.lexicon.characters.value().add_by_count(letters.seen, letters.counts, job.data.min_count);
  corpus.scan_bytes +=
      4 * written.seen.bytes_held() + static_cast<Index>(2 * sizeof(Spelling)) * written.seen.size();
  return add_pretrained_vectors(job, words.seen, words.counts, token_folder, corpus);
}

}  // namespace

std::vector<Passage> passages_of(const DataSpec& data, Split split, Remarks& remarks) {
  std::vector<Passage> passages;
  for (const std::string& file : files_of(data, split)) read_passages(file, data, passages, remarks);
  return passages;
}

// Whatever its blanks and its letter case.
std::vector<HoldoutKey> keys_of_passages(const DataSpec& data, std::span<const Passage> passages) {
  std::vector<HoldoutKey> keys;
  for (const Passage& passage : passages) {
    std::string letters = ascii_lowercase(passage.text);
    std::erase_if(letters, [](unsigned char byte) { return byte <= ' '; });
    keys.push_back(holdout_key(data, std::ssize(keys), std::as_bytes(std::span(letters))));
  }
  return keys;
}

TokenCounter count_written_words(std::span<const Passage> passages, TokenKind tokens) {
  TokenCounter written;
  const auto count = [&](std::string_view text) {
    for (const Range word : words_in(text, tokens)) written.token(text.substr(word.first, word.count));
  };
  for (const Passage& passage : passages) {
    count(passage.text);
    for (const Question& question : passage.questions) count(question.text);
  }
  return written;
}

Corpus scan_questions(const Job& job, const Path& token_folder) {
  Corpus corpus{.lexicon = starting_lexicon(job, {}), .unit = std::string(job.data.form.unit)};
  std::vector<Passage> train = passages_of(job.data, Split::kTrain, corpus.remarks);
  std::vector<Passage> valid = passages_of(job.data, Split::kValid, corpus.remarks);
  const std::vector<Passage> test = passages_of(job.data, Split::kTest, corpus.remarks);
  const std::vector<HoldoutKey> keys = keys_of_passages(job.data, train);
  check_overlap(job.data, keys, keys_of_passages(job.data, valid), Split::kValid, "passage", corpus.remarks);
  check_overlap(job.data, keys, keys_of_passages(job.data, test), Split::kTest, "passage", corpus.remarks);
  hold_out(job.data, train, valid);
  for (const Passage& passage : train)
    corpus.scan_bytes += 4 * std::ssize(passage.text) + 1000 * std::ssize(passage.questions);
  const std::string vectors = choose_vocabularies(job, train, token_folder, corpus);
  Speller speller(job, corpus.lexicon);
  const std::array written{write_split(job, train, Split::kTrain, token_folder, speller, corpus),
                           write_split(job, valid, Split::kValid, token_folder, speller, corpus),
                           write_split(job, test, Split::kTest, token_folder, speller, corpus)};
  corpus.seal(token_folder,
              {written[0] + write_spellings(speller, token_folder), written[1], written[2], vectors});
  return corpus;
}

Corpus encode_questions(const Job& job, const Lexicon& lexicon, const Path& token_folder) {
  Corpus corpus{.unit = std::string(job.data.form.unit)};
  Speller speller(job, lexicon);
  write_split(job, passages_of(job.data, Split::kTest, corpus.remarks), Split::kTest, token_folder, speller,
              corpus);
  write_spellings(speller, token_folder);
  return corpus;
}

}  // namespace congru::reader
