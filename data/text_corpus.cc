#include "data/text_corpus.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "base/temporary_folder.h"
#include "base/text_reader.h"
#include "data/batches/windows.h"
#include "data/holdout.h"
#include "data/pretrained.h"
#include "data/tables/column_choice.h"
#include "data/tables/formats.h"
#include "data/tables/table_reader.h"
#include "data/text_rows.h"

namespace congru {
namespace {

// Only in the first pass, where a line's end must differ from the word "<eos>".
constexpr TokenId kLineEnd = std::numeric_limits<TokenId>::max();

constexpr Index kTokensHeld = 1 << 22;

// Writes the id that `number` gives each token, out of `vocabulary`.
template <class Number>
class IdSink final : public TokenSink {
 public:
  IdSink(ArrayWriter<TokenId>& ids, TokenId line_end, const Vocabulary& vocabulary, Number number)
      : ids_(ids), line_end_(line_end), vocabulary_(vocabulary), number_(number) {
    letter_ids_.fill(kUnseen);
  }

  void token(std::string_view text) override {
    constexpr Index kCachedTokens = 1 << 15;
    constexpr std::size_t kMostWaiting = 64;
    if (vocabulary_.size() < kCachedTokens) return ids_.push_back(number_(text));
    vocabulary_.prefetch(text);
    waiting_ends_.push_back((waiting_ += text).size());
    if (waiting_ends_.size() == kMostWaiting) catch_up();
  }
  void letters(std::string_view text) override {
    catch_up();
    for (const char& letter : text) {
      TokenId& id = letter_ids_[static_cast<unsigned char>(letter)];
      if (id == kUnseen) id = number_({&letter, 1});
      ids_.push_back(id);
    }
  }
  void end_line() override {
    catch_up();
    ids_.push_back(line_end_);
    ++lines_;
  }

  // Returns the number of lines.
  Index read(const std::vector<std::string>& files, const Job& job, const Lexicon& lexicon,
             Remarks& remarks) {
    for (const std::string& file : files)
      read_tokens(file, job.data, lexicon.input_rules(job), *this, remarks);
    return lines_;
  }

 private:
  void catch_up() {
    std::size_t start = 0;
    for (const std::size_t end : waiting_ends_) {
      ids_.push_back(number_({&waiting_[start], end - start}));
      start = end;
    }
    waiting_.clear();
    waiting_ends_.clear();
  }

  ArrayWriter<TokenId>& ids_;
  TokenId line_end_;
  const Vocabulary& vocabulary_;
  Number number_;
  Index lines_ = 0;
  std::array<TokenId, 128> letter_ids_{};
  // Tokens whose places in a large vocabulary are on their way into the cache.
  std::string waiting_;
  std::vector<std::size_t> waiting_ends_;
};

// Calls `visit` with consecutive blocks of these tokens of the first pass, which it may change.
template <class Visit>
void in_blocks(const MappedArray<TokenId>& ids, std::span<const Range> stretches, const Visit& visit) {
  constexpr Index kBlockTokens = 1 << 16;
  std::vector<TokenId> block;
  Index held = 0;
  for (const Range tokens : stretches) {
    for (Index done = 0; done < tokens.count; done += kBlockTokens) {
      block.resize(chunk(tokens.count, done, kBlockTokens).count);
      std::ranges::replace_copy(ids.values().subspan(tokens.first + done, block.size()), block.begin(),
                                kLineEnd, kEndOfLine);
      visit(block);
      held += std::ssize(block);
      if (held < kTokensHeld) continue;
      ids.drop_pages();
      held = 0;
    }
  }
}

// Calls `visit` with each line's tokens and its end.
template <class Visit>
void each_line(const MappedArray<TokenId>& ids, TokenId line_end, const Visit& visit) {
  const Tokens all = ids.values();
  for (Index first = 0, dropped = 0; first < std::ssize(all);) {
    const Range line{first, std::ranges::find(all.subspan(first), line_end) - all.begin() + 1 - first};
    visit(line);
    first = line.end();
    if (first - dropped < kTokensHeld) continue;
    ids.drop_pages();
    dropped = first;
  }
}

// Short lines, such as a speaker's name, repeat in any text, and so count as different.
class LineKeys {
 public:
  enum class Short : bool { kLeftOut, kKept };

  LineKeys(const DataSpec& data, const MappedArray<TokenId>& ids, TokenId line_end, Short lines,
           const Path& scratch)
      : folder_(scratch) {
    const Index shortest = data.tokens == TokenKind::kChar ? 40 : 8;
    ArrayWriter<HoldoutKey> keys(folder_.path() / "keys");
    each_line(ids, line_end, [&](Range line) {
      if (line.count > shortest) {
        keys.push_back(
            holdout_key(data, keys.size(), std::as_bytes(ids.values().subspan(line.first, line.count))));
      } else if (lines == Short::kKept) {
        keys.push_back(keys.size());
      }
    });
    keys.finish();
    keys_.emplace(folder_.path() / "keys");
  }

  HoldoutKeys keys() const { return keys_.value().values(); }

 private:
  TemporaryFolder folder_;
  std::optional<MappedArray<HoldoutKey>> keys_;
};

void check_overlaps_of_lines(const DataSpec& data, const Path& token_folder, Remarks& remarks) {
  if (data.valid.empty() && data.test.empty()) return;
  const auto lines_of = [&](Split split) {
    return LineKeys(data, MappedArray<TokenId>(ids_file(token_folder, split)), kEndOfLine,
                    LineKeys::Short::kLeftOut, token_folder);
  };
  const LineKeys trained = lines_of(Split::kTrain);
  for (const Split split : {Split::kValid, Split::kTest}) {
    if (!files_of(data, split).empty())
      check_overlap(data, trained.keys(), lines_of(split).keys(), split, "long line", remarks);
  }
}

// Ids by rank are known only after the last token, so a first pass numbers tokens as they come.
class FirstText {
 public:
  FirstText(const Job& job, const Lexicon& lexicon, const Path& token_folder, Remarks& remarks)
      : file_(token_folder / "unranked.ids") {
    ArrayWriter<TokenId> writer(file_);
    lines_ = IdSink(writer, kLineEnd, seen, [&](std::string_view text) {
               return seen.find_or_add(text);
             }).read(job.data.train, job, lexicon, remarks);
    writer.finish();
    ids_.emplace(file_);
  }
  FirstText(const FirstText&) = delete;
  ~FirstText() {
    std::error_code ignored;
    std::filesystem::remove(file_, ignored);
  }

  // By line, or empty if none is.
  std::vector<bool> choose_holdout(const DataSpec& data) const {
    const Index wanted = held_out(data, lines_, "line");
    if (wanted == 0) return {};
    const LineKeys lines(data, ids(), kLineEnd, LineKeys::Short::kKept, file_.parent_path());
    return choose_held_out(lines.keys(), wanted, HoldoutRows::kLast);
  }

  // The tokens of the lines that are held out, or of the others.
  std::vector<Range> stretches(const std::vector<bool>& held_lines, bool held) const {
    if (held_lines.empty()) return {{0, held ? 0 : size()}};
    std::vector<Range> all;
    Index number = 0;
    each_line(ids(), kLineEnd, [&](Range line) {
      if (held_lines[number++] != held) return;
      if (all.empty() || all.back().end() != line.first) all.push_back({line.first, 0});
      all.back().count += line.count;
    });
    return all;
  }

  std::vector<Index> count(std::span<const Range> stretches) const {
    std::vector<Index> counts(seen.size());
    in_blocks(ids(), stretches, [&](const std::vector<TokenId>& block) {
      for (const TokenId id : block) ++counts[id];
    });
    return counts;
  }

  const MappedArray<TokenId>& ids() const { return ids_.value(); }
  Index size() const { return std::ssize(ids().values()); }

  Vocabulary seen;

 private:
  Path file_;
  Index lines_ = 0;
  std::optional<MappedArray<TokenId>> ids_;
};

void encode(const std::vector<std::string>& files, const Job& job, Corpus& corpus,
            ArrayWriter<TokenId>& ids) {
  const Vocabulary& vocabulary = corpus.lexicon.inputs;
  IdSink(ids, kEndOfLine, vocabulary, [&](std::string_view text) {
    return vocabulary.find(text);
  }).read(files, job, corpus.lexicon, corpus.remarks);
}

// It returns the checksum of any pretrained vectors.
std::string scan_training_text(const Job& job, std::optional<std::vector<bool>> held,
                               const Path& token_folder, Corpus& corpus, ArrayWriter<TokenId>& train,
                               ArrayWriter<TokenId>& valid) {
  const DataSpec& data = job.data;
  const FirstText text(job, corpus.lexicon, token_folder, corpus.remarks);
  if (!held) held = text.choose_holdout(data);
  if (!held->empty() && std::ranges::count(*held, true) == 0) {
    constexpr const char* kFinding = "no line can be held out for validation, since each comes too often";
    if (job.train.keep == Keep::kBest || job.train.patience)
      throw UsageError("{}: {}; name a data.valid, or leave out train.keep and train.patience",
                       data.train.front(), kFinding);
    corpus.remarks.notes.emplace_back(kFinding);
  }
  const Vocabulary& seen = text.seen;
  const std::vector<Range> training = text.stretches(*held, false);
  const std::vector<Index> counts = text.count(training);
  Vocabulary& vocabulary = corpus.lexicon.inputs;
  add_training_tokens(vocabulary, seen, counts, data);
  std::string vectors = add_pretrained_vectors(job, seen, counts, token_folder, corpus);
  const std::vector<TokenId> ranked = vocabulary.find_all(seen);
  corpus.counts.resize(vocabulary.size());
  for (Index id = 0; id < seen.size(); ++id) corpus.counts[ranked[id]] += counts[id];
  const auto write = [&](const std::vector<Range>& tokens, ArrayWriter<TokenId>& out) {
    in_blocks(text.ids(), tokens, [&](std::vector<TokenId>& block) {
      for (TokenId& id : block) id = ranked[id];
      out.append(block);
    });
  };
  write(training, train);
  write(text.stretches(*held, true), valid);
  // Two vocabularies with their growth, the counts, the ranking, and the part of the first pass that is
  // mapped.
  corpus.scan_bytes += 3 * seen.bytes_held() + 56 * seen.size() + 4 * std::min(kTokensHeld, text.size());
  return vectors;
}

void measure(const DataSpec& data, const Path& token_folder, Split split, Corpus& corpus) {
  const MappedArray<TokenId> file(ids_file(token_folder, split));
  const Index tokens = std::ssize(file.values());
  corpus[split] = {tokens, evaluation_slices(tokens), largest_evaluation_window(tokens)};
  // The first million are enough to tell.
  const auto first = file.values().first(std::min<Index>(tokens, 1'000'000));
  const auto is_unknown = [&](TokenId id) { return corpus.lexicon.is_unknown_input(id); };
  corpus.check_unknown(data, split, std::ranges::count_if(first, is_unknown), std::ssize(first));
}

}  // namespace

Path ids_file(const Path& token_folder, Split split) {
  return token_folder / fmt::format("{}.ids", name_of(split));
}

bool holds_texts_in_rows(const Path& path, const DataSpec& data) {
  if (data.columns.empty()) return is_named_as_json_lines(path) || is_arrow(path);
  return data.columns.begin()->second != std::vector<Column>{"none"};
}

void read_tokens(const Path& path, const DataSpec& data, const TextRules& rules, TokenSink& sink,
                 Remarks& remarks) {
  Tokenizer tokenizer(rules, path, sink);
  if (holds_texts_in_rows(path, data)) {
    TableReader table(path, data, {text_column()});
    while (table.next()) {
      tokenizer.set_line(table.line());
      tokenizer.feed(table.cell(0));
      tokenizer.finish();
    }
    table.report(remarks);
  } else {
    if (data.columns.empty() && is_table(path)) {
      data.accepted.raise(Doubt::kHeader, fmt::format("{} is a table, and would be read as plain text; name "
                                                      "the text's column with --set data.columns.text=NAME",
                                                      path.string()));
    }
    TextReader reader = TextReader::open(path, data.encoding, data.progress);
    for (std::string_view text = reader.next(); !text.empty(); text = reader.next()) tokenizer.feed(text);
    tokenizer.finish();
  }
  if (!tokenizer.saw_text()) throw UsageError("{} is empty; name a file that holds text", path.string());
}

Corpus scan_text(const Job& job, const Path& token_folder) {
  // Subwords are learnt from whole words, so a pass in whole words decides what is held out.
  std::optional<std::vector<bool>> held;
  const auto count_words = [&](TokenCounter& words, TokenCounter& /*targets*/) {
    Remarks made_again_later;
    FirstText text(job, {}, token_folder, made_again_later);
    words.counts = text.count(text.stretches(held.emplace(text.choose_holdout(job.data)), false));
    words.counts[kEndOfLine] = 0;
    words.seen = std::move(text.seen);
  };
  Corpus corpus{starting_lexicon(job, count_words)};
  // Also where they are learnt already, since a run that resumes must hold out the same lines.
  if (TokenCounter unused; !held && job.input_is_subwords() && job.data.holdout > 0)
    count_words(unused, unused);
  ArrayWriter<TokenId> train(ids_file(token_folder, Split::kTrain));
  ArrayWriter<TokenId> valid(ids_file(token_folder, Split::kValid));
  ArrayWriter<TokenId> test(ids_file(token_folder, Split::kTest));
  const std::string vectors = scan_training_text(job, held, token_folder, corpus, train, valid);
  encode(job.data.valid, job, corpus, valid);
  encode(job.data.test, job, corpus, test);
  corpus.seal(token_folder, {train.finish(), valid.finish(), test.finish(), vectors});
  check_overlaps_of_lines(job.data, token_folder, corpus.remarks);
  for (const Split split : {Split::kTrain, Split::kValid, Split::kTest})
    measure(job.data, token_folder, split, corpus);
  return corpus;
}

Corpus encode_text(const Job& job, const Lexicon& lexicon, const Path& token_folder) {
  Corpus corpus{lexicon};
  ArrayWriter<TokenId> ids(ids_file(token_folder, Split::kTest));
  encode(job.data.test, job, corpus, ids);
  ids.finish();
  measure(job.data, token_folder, Split::kTest, corpus);
  return corpus;
}

}  // namespace congru
