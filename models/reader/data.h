#pragma once

// A reader's keys, batches and scores, and what `congru init` chooses for it.
//
// Its examples number words as they are written, and a list of Spellings says what each number stands for. An
// example's input is its passage. Its target is the answer's first and last word, and then the question.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/wording.h"
#include "data/batches/example_batch.h"
#include "data/example_corpus.h"
#include "data/example_reader.h"
#include "data/pretrained.h"
#include "data/tables/table_header.h"
#include "data/text/unicode.h"
#include "models/init/example_choices.h"
#include "models/network.h"
#include "models/reader/answers.h"

namespace congru::reader {

constexpr Index kMostLetters = 16;  // Of a word. Further ones are not read.
constexpr Index kFlags = 2;  // Whether the other text has the word: as written, and in any letter case.
enum TargetPlace : std::size_t { kFirstWord, kLastWord, kQuestion };
enum Tally : Index { kQuestions, kExactMatches, kF1, kTallies };

inline KindRules kind_rules() {
  const auto check = [](const Job& job, const Settings& settings) {
    if (job.data.tokens == TokenKind::kSubword)
      refuse(*settings.find("data.tokens"),
             R"("punctuation", "word" or "char" for a reader, which reads each word's letters itself)");
  };
  return {.name = "reader",
          .data = {.examples = ExampleForm::kOwn,
                   .unit = "question",
                   .columns = question_columns(),
                   .input_count = 2,
                   .has_characters = true},
          .defaults = {"data.tokens=punctuation", "data.lowercase=true", "model.embedding=50",
                       "model.hidden=75", "model.layers=3", "model.bidirectional=true", "train.length=400"},
          .own_keys = {{"model.character_embedding", 8},
                       {"model.character_hidden", 50},
                       {"model.longest_answer", 15}},
          .fixed_keys = {{"model.bidirectional", "true for a reader"},
                         {"model.tied", "false for a reader, which points at words and has no output table"},
                         {"model.samples", "0 for a reader, which points at words and has no classes"},
                         {"train.smoothing", "0 for a reader"}},
          .check = check};
}

// A word as it is written.
struct Spelling {
  TokenId word = kUnknown;  // Its row of the embedding.
  TokenId any_case = 0;  // Equal for words that differ only in letter case, and below the count of spellings.
  TokenId letter_count = 0;
  std::array<TokenId, kMostLetters> letters{};
};

inline Path spellings_file(const Path& token_folder) { return token_folder / "spellings"; }

// Turns texts into the numbers of their spellings.
class Speller {
 public:
  Speller(const Job& job, const Lexicon& lexicon) : rules_(lexicon.input_rules(job)), lexicon_(lexicon) {}

  // `words` are those of the text.
  void append(std::string_view text, std::span<const Range> words, std::vector<TokenId>& numbers) {
    for (const Range bytes : words) {
      const std::string_view word = text.substr(bytes.first, bytes.count);
      if (numbers.emplace_back(written_.find_or_add(word)) == spellings_.size())
        spellings_.push_back(spell(word));
    }
  }
  std::span<const Spelling> spellings() const { return spellings_; }
  Index unknown_in(Tokens numbers) const {
    return std::ranges::count(numbers, kUnknown, [this](TokenId number) { return spellings_[number].word; });
  }

 private:
  Spelling spell(std::string_view word) {
    Spelling made{lexicon_.inputs.find(rules_.prepared(word)), any_case_.find_or_add(lowercased(word))};
    for (const Range letter : words_in(word, TokenKind::kChar)) {
      if (made.letter_count < kMostLetters)
        made.letters.at(made.letter_count++) =
            lexicon_.characters.value().find(word.substr(letter.first, letter.count));
    }
    return made;
  }

  TextRules rules_;
  const Lexicon& lexicon_;
  Vocabulary written_ = Vocabulary::bare();
  Vocabulary any_case_ = Vocabulary::bare();
  std::vector<Spelling> spellings_;
};

// The passages of a batch, or its questions.
struct Texts : Ragged {
  // For each row of the padded sequence: its word's place among the batch's different words, and its flags.
  std::vector<Index> places;
  RowIndex place_ids;
  std::vector<float> flags;
};

struct Batch : ChosenExamples {
  Texts passages;
  Texts questions;
  std::vector<Index> firsts;
  std::vector<Index> lasts;
  // Of the batch's different words.
  RowIndex word_ids;
  Ragged letters;
  RowIndex letter_ids;

  // Makes the rest from `examples`.
  void arrange(std::span<const Spelling> spellings, Padding padding = Padding::kToLongest) {
    const Index count = std::ssize(examples);
    passages.assign(count, padding, [this](Index lane) { return examples[lane].input; });
    questions.assign(count, padding, [this](Index lane) { return examples[lane].target.subspan(kQuestion); });
    firsts.clear();
    lasts.clear();
    for (const Example& example : examples) {
      firsts.push_back(example.target[kFirstWord]);
      lasts.push_back(example.target[kLastWord]);
    }
    list_ = passages.ids;
    list_.insert(list_.end(), questions.ids.begin(), questions.ids.end());
    all_.build(list_);
    // The words that pad the list repeat some of its own, and no text has them. So they touch no other row.
    const Ids distinct = all_.distinct();
    const Index words = padded_size(std::ssize(distinct), padding);
    const auto spelling_at = [&](Index place) -> const Spelling& {
      return spellings[distinct[place % std::ssize(distinct)]];
    };
    letters.assign(words, padding, [&](Index place) {
      return Tokens(spelling_at(place).letters).first(spelling_at(place).letter_count);
    });
    letter_ids.build(letters.ids);
    list_.clear();
    for (Index place = 0; place < words; ++place) list_.push_back(spelling_at(place).word);
    word_ids.build(list_);
    lay_out(passages, all_.places().first(passages.ids.size()), questions, spellings);
    lay_out(questions, all_.places().last(questions.ids.size()), passages, spellings);
  }

 private:
  void lay_out(Texts& own, Ids places, const Texts& other, std::span<const Spelling> spellings) {
    own.places.assign(own.padded_rows(), 0);
    own.flags.assign(kFlags * own.padded_rows(), 0);
    last_seen_.resize(spellings.size());
    for (Index lane = 0, token = 0, other_token = 0; lane < own.lanes(); ++lane) {
      ++texts_seen_;
      for (const Index end = other_token + other.lengths[lane]; other_token < end; ++other_token) {
        const Index number = other.ids[other_token];
        last_seen_[number][0] = last_seen_[spellings[number].any_case][1] = texts_seen_;
      }
      for (const Index end = token + own.lengths[lane]; token < end; ++token) {
        const Index number = own.ids[token];
        const Index row = own.rows[token];
        own.places[row] = places[token];
        own.flags[kFlags * row] = last_seen_[number][0] == texts_seen_ ? 1 : 0;
        own.flags[kFlags * row + 1] = last_seen_[spellings[number].any_case][1] == texts_seen_ ? 1 : 0;
      }
    }
    own.place_ids.build(own.places);
  }

  std::vector<Index> list_;
  RowIndex all_;
  // For each flag: the last text that had a spelling, or a word in any case.
  std::vector<std::array<Index, kFlags>> last_seen_;
  Index texts_seen_ = 0;
};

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
      (answer ? beyond : not_found).add(question);
      return false;
    }
    ++found;
    return true;
  }

  // If no question can be used, that is a UsageError.
  void report(Split split, Index length, Remarks& remarks) const {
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
      inside_words.report(
          split,
          "with an answer that begins or ends inside a token, which the model cannot mark (for "
          "a script without spaces, set data.tokens = \"char\")",
          own.warnings);
    beyond.report(split,
                  fmt::format("left out, since the answer lies beyond the first {} (train.length)",
                              counted(length, "token")),
                  own.notes);
    if (found == 0 && incomplete.count() + not_found.count() + beyond.count() > 0) {
      own.warnings.insert(own.warnings.end(), own.notes.begin(), own.notes.end());
      throw UsageError(
          "no question can be used. {}. Each answer must be a part of its passage; check the columns{}",
          fmt::join(own.warnings, ". "), training ? ", and train.length" : "");
    }
    std::ranges::copy(own.warnings, std::back_inserter(remarks.warnings));
    std::ranges::copy(own.notes, std::back_inserter(remarks.notes));
  }

  Faults incomplete;
  Faults not_found;
  Faults beyond;
  Faults inside_words;
  Faults misplaced;
  Index found = 0;
};

// Writes one split's examples, and returns their checksum. An evaluation's references are the passage and its
// answers, with a zero byte after each.
inline std::string write_split(const Job& job, std::span<const Passage> passages, Split split,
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
      if (input.empty() || target.size() == kQuestion || question.answers.empty()) {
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
  corpus.check_unknown(split, unknown, tokens);
  faults.report(split, job.train.length, corpus.remarks);
  return checksum;
}

inline std::string write_spellings(const Speller& speller, const Path& token_folder) {
  ArrayWriter<Spelling> out(spellings_file(token_folder));
  out.append(speller.spellings());
  return out.finish();
}

inline std::vector<Passage> passages_of(const DataSpec& data, Split split, Remarks& remarks) {
  std::vector<Passage> passages;
  for (const std::string& file : files_of(data, split)) read_passages(file, data, passages, remarks);
  return passages;
}

// Whole passages, so that validation asks about none that training has read.
inline void hold_out(const DataSpec& data, std::vector<Passage>& train, std::vector<Passage>& valid) {
  const Index total = std::ssize(train);
  const Index held = held_out(data, total, "passage");
  std::vector<Passage> kept;
  for (Index at = 0; at < total; ++at) {
    const bool is_held = data.holdout_rows == HoldoutRows::kLast
                             ? at >= total - held
                             : (at + 1) * held / total > at * held / total;
    (is_held ? valid : kept).push_back(std::move(train[at]));
  }
  train = std::move(kept);
}

// A passage counts once, however many questions it has.
inline TokenCounter count_written_words(std::span<const Passage> passages, TokenKind tokens) {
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

// Completes the lexicon, and returns the checksum of any pretrained vectors.
inline std::string choose_vocabularies(const Job& job, std::span<const Passage> train,
                                       const Path& token_folder, Corpus& corpus) {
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

// As they do in a script without spaces.
inline bool most_answers_lie_inside_words(std::span<const Passage> passages, TokenKind tokens) {
  Index lead = 0;
  for (const Passage& passage : passages.first(std::min<std::size_t>(passages.size(), 1000))) {
    const std::vector<Range> words = words_in(passage.text, tokens);
    for (const Question& question : passage.questions) {
      if (const auto found = find_answer(passage.text, words, question)) lead += found->is_whole ? -1 : 1;
    }
  }
  return lead > 0;
}

// Each word's log-probability to be the answer's first, and its last.
class AnswerEnds {
 public:
  AnswerEnds(std::span<const float> first_scores, std::span<const float> last_scores)
      : first_(log_softmax(first_scores)), last_(log_softmax(last_scores)) {}

  double log_probability(Range words) const { return first_[words.first] + last_[words.end() - 1]; }
  // Of equals, the earliest and then the shortest.
  Range likeliest(Index longest) const {
    Range best{0, 1};
    for (Index first = 0; first < std::ssize(first_); ++first) {
      for (Range words{first, 1}; words.count <= longest && words.end() <= std::ssize(last_); ++words.count)
        best = log_probability(words) > log_probability(best) ? words : best;
    }
    return best;
  }

 private:
  static std::vector<double> log_softmax(std::span<const float> scores) {
    std::vector<double> logs(scores.begin(), scores.end());
    const double highest = std::ranges::max(logs);
    double sum = 0;
    for (const double score : logs) sum += std::exp(score - highest);
    for (double& score : logs) score -= highest + std::log(sum);
    return logs;
  }

  std::vector<double> first_;
  std::vector<double> last_;
};

// The bytes of the passage from the first of those words to the last.
inline Range bytes_of(std::string_view passage, TokenKind tokens, Range chosen) {
  const std::vector<Range> words = words_in(passage, tokens);
  return {words[chosen.first].first, words[chosen.end() - 1].end() - words[chosen.first].first};
}

// Adds one question, with the words that the model has chosen.
inline void tally(Example example, std::string_view reference, TokenKind tokens, const AnswerEnds& ends,
                  Range chosen, Score& score) {
  std::vector<std::string_view> texts;
  for (; !reference.empty(); reference.remove_prefix(texts.back().size() + 1))
    texts.push_back(reference.substr(0, reference.find('\0')));
  const Range bytes = bytes_of(texts.front(), tokens, chosen);
  const AnswerScore own =
      score_answer(texts.front().substr(bytes.first, bytes.count), std::span(texts).subspan(1));
  score += {.tallies = {1, own.exact_match, own.f1}};
  const Index first = example.target[kFirstWord];
  if (first != kUnseen) score += {-ends.log_probability({first, example.target[kLastWord] + 1 - first}), 2};
}

class KindWithoutNetwork : public Kind {
 public:
  KindWithoutNetwork() : Kind(kind_rules()) {}

  std::string suggest(const Chooser& choose) const override {
    Remarks made_again_later;
    const std::vector<Passage> passages = passages_of(choose.job().data, Split::kTrain, made_again_later);
    if (most_answers_lie_inside_words(passages, choose.job().data.tokens))
      choose("data.tokens", "char", "most answers begin or end inside a word");
    const Job given = choose.job();
    ExampleCensus census;
    std::vector<Index> lengths;
    for (const Passage& passage : passages) {
      census.examples += std::ssize(passage.questions);
      lengths.push_back(std::ssize(words_in(passage.text, given.data.tokens)));
    }
    // Whole passages are held out, and of fewer the share could round down to none.
    census.spare = lengths.size() >= 100 ? census.examples : 0;
    std::ranges::sort(lengths);
    choose("data.min_count", 2, "a word that occurs once becomes <unk>");
    choose.vocabulary_with_vectors(given, count_written_words(passages, given.data.tokens).seen.size(),
                                   100'000);
    if (census.spare > 0 || !given.data.valid.empty()) choose_validation(choose, given, census, 2'000);
    choose("model.dropout", census.examples < 20'000 ? 0.3 : 0.15, "raise it if the valid loss rises");
    if (!given.model.vectors.empty())
      choose("model.frozen", "embedding.weight", "so that words of the vectors alone stay comparable");
    const Index batch = std::clamp<Index>(census.examples / 40, 4, 32);
    choose.batch(given, batch);
    choose("train.length", std::clamp<Index>(round_up(lengths[lengths.size() * 199 / 200], 100), 100, 1000));
    choose.schedule(given, epochs_for(1000, batch, census, 3, 20), 0.002);
    choose("train.clip", 5.0);
    return fmt::format("A reader for {} about {}.", counted(census.examples, "question"),
                       counted(std::ssize(passages), "passage"));
  }

  Corpus scan(const Job& job, const Path& token_folder) const override {
    Corpus corpus{.lexicon = starting_lexicon(job, {}), .unit = std::string(job.data.form.unit)};
    std::vector<Passage> train = passages_of(job.data, Split::kTrain, corpus.remarks);
    std::vector<Passage> valid = passages_of(job.data, Split::kValid, corpus.remarks);
    const std::vector<Passage> test = passages_of(job.data, Split::kTest, corpus.remarks);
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

  Corpus encode(const Job& job, const Lexicon& lexicon, const Path& token_folder) const override {
    Corpus corpus{.unit = std::string(job.data.form.unit)};
    Speller speller(job, lexicon);
    write_split(job, passages_of(job.data, Split::kTest, corpus.remarks), Split::kTest, token_folder, speller,
                corpus);
    write_spellings(speller, token_folder);
    return corpus;
  }

  std::optional<std::vector<NamedRequest>> requests_in(const Path& file, const Job& job) const override {
    if (!is_named_as_json(file)) return std::nullopt;
    std::vector<Passage> passages;
    Remarks none;
    read_passages(file, job.data, passages, none);
    std::vector<NamedRequest> requests;
    for (const Passage& passage : passages) {
      for (const Question& question : passage.questions)
        requests.push_back({question.name, passage.text + '\t' + replaced(question.text, '\t', " ")});
    }
    return requests;
  }

  const Vocabulary* rows_of(std::string_view parameter, const Lexicon& lexicon) const override {
    return parameter == "character_embedding.weight" ? &lexicon.characters.value()
                                                     : Kind::rows_of(parameter, lexicon);
  }

  std::vector<Figure> figures(const Job& /*job*/, const Score& score) const override {
    const double percent = 100 / score.tally(kQuestions);
    return {{"exact_match", percent * score.tally(kExactMatches), 2}, {"f1", percent * score.tally(kF1), 2}};
  }
  double quality(const Job& job, const Score& score) const override {
    return figures(job, score).back().value;
  }
};

}  // namespace congru::reader
