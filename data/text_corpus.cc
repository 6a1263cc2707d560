#include "data/text_corpus.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "data/batches/windows.h"
#include "data/pretrained.h"
#include "data/tables/table_reader.h"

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
  Index read(const std::vector<std::string>& files, const Job& job, Corpus& corpus) {
    for (const std::string& file : files)
      read_tokens(file, job.data, corpus.lexicon.input_rules(job), *this, corpus.remarks);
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
void in_blocks(const MappedArray<TokenId>& ids, Range tokens, const Visit& visit) {
  constexpr Index kBlockTokens = 1 << 16;
  std::vector<TokenId> block;
  for (Index done = 0; done < tokens.count; done += kBlockTokens) {
    block.resize(chunk(tokens.count, done, kBlockTokens).count);
    std::ranges::replace_copy(ids.values().subspan(tokens.first + done, block.size()), block.begin(),
                              kLineEnd, kEndOfLine);
    visit(block);
    if (done % kTokensHeld == 0) ids.drop_pages();
  }
}

Index tokens_before_last_lines(const MappedArray<TokenId>& ids, Index lines) {
  const std::span<const TokenId> all = ids.values();
  Index tokens = std::ssize(all);
  for (; tokens > 0 && (all[tokens - 1] != kLineEnd || lines-- > 0); --tokens) {
    if (tokens % kTokensHeld == 0) ids.drop_pages();
  }
  return tokens;
}

void encode(const std::vector<std::string>& files, const Job& job, Corpus& corpus,
            ArrayWriter<TokenId>& ids) {
  const Vocabulary& vocabulary = corpus.lexicon.inputs;
  IdSink(ids, kEndOfLine, vocabulary, [&](std::string_view text) {
    return vocabulary.find(text);
  }).read(files, job, corpus);
}

// Ids by rank are known only after the last token, so a first pass numbers tokens as they come. It returns
// the checksum of any pretrained vectors.
std::string scan_training_text(const Job& job, const Path& token_folder, Corpus& corpus,
                               ArrayWriter<TokenId>& train, ArrayWriter<TokenId>& valid) {
  const DataSpec& data = job.data;
  const Path first_pass = token_folder / "unranked.ids";
  Vocabulary seen;
  ArrayWriter<TokenId> writer(first_pass);
  const Index lines = IdSink(writer, kLineEnd, seen, [&](std::string_view text) {
                        return seen.find_or_add(text);
                      }).read(data.train, job, corpus);
  writer.finish();
  const MappedArray<TokenId> unranked(first_pass);
  const Range training{0, tokens_before_last_lines(unranked, held_out(data, lines, "line"))};

  std::vector<Index> counts(seen.size());
  in_blocks(unranked, training, [&](const std::vector<TokenId>& block) {
    for (const TokenId id : block) ++counts[id];
  });
  Vocabulary& vocabulary = corpus.lexicon.inputs;
  add_training_tokens(vocabulary, seen, counts, data);
  std::string vectors = add_pretrained_vectors(job, seen, counts, token_folder, corpus);
  const std::vector<TokenId> ranked = vocabulary.find_all(seen);
  corpus.counts.resize(vocabulary.size());
  for (Index id = 0; id < seen.size(); ++id) corpus.counts[ranked[id]] += counts[id];
  const auto write = [&](Range tokens, ArrayWriter<TokenId>& out) {
    in_blocks(unranked, tokens, [&](std::vector<TokenId>& block) {
      for (TokenId& id : block) id = ranked[id];
      out.append(block);
    });
  };
  write(training, train);
  write({training.end(), writer.size() - training.end()}, valid);
  // Two vocabularies with their growth, the counts, the ranking, and the part of the first pass that is
  // mapped.
  corpus.scan_bytes += 3 * seen.bytes_held() + 56 * seen.size() + 4 * std::min(kTokensHeld, writer.size());
  std::filesystem::remove(first_pass);
  return vectors;
}

void measure(const Path& token_folder, Split split, Corpus& corpus) {
  const MappedArray<TokenId> file(ids_file(token_folder, split));
  const Index tokens = std::ssize(file.values());
  corpus[split] = {tokens, evaluation_slices(tokens), largest_evaluation_window(tokens)};
  // The first million are enough to tell.
  const auto first = file.values().first(std::min<Index>(tokens, 1'000'000));
  const auto is_unknown = [&](TokenId id) { return corpus.lexicon.is_unknown_input(id); };
  corpus.check_unknown(split, std::ranges::count_if(first, is_unknown), std::ssize(first));
}

}  // namespace

Path ids_file(const Path& token_folder, Split split) {
  return token_folder / fmt::format("{}.ids", name_of(split));
}

bool holds_texts_in_rows(const Path& path, const DataSpec& data) {
  if (data.columns.empty()) return is_named_as_json_lines(path);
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
    TextReader reader = TextReader::open(path, data.encoding);
    for (std::string_view text = reader.next(); !text.empty(); text = reader.next()) tokenizer.feed(text);
    tokenizer.finish();
  }
  if (!tokenizer.saw_text()) throw UsageError("{} is empty; name a file that holds text", path.string());
}

Corpus scan_text(const Job& job, const Path& token_folder) {
  Corpus corpus{starting_lexicon(job, [&](TokenCounter& words, TokenCounter& /*targets*/) {
    Remarks made_again_later;
    for (const std::string& file : job.data.train)
      read_tokens(file, job.data, TextRules::of(job.data), words, made_again_later);
  })};
  ArrayWriter<TokenId> train(ids_file(token_folder, Split::kTrain));
  ArrayWriter<TokenId> valid(ids_file(token_folder, Split::kValid));
  ArrayWriter<TokenId> test(ids_file(token_folder, Split::kTest));
  const std::string vectors = scan_training_text(job, token_folder, corpus, train, valid);
  encode(job.data.valid, job, corpus, valid);
  encode(job.data.test, job, corpus, test);
  corpus.seal(token_folder, {train.finish(), valid.finish(), test.finish(), vectors});
  for (const Split split : {Split::kTrain, Split::kValid, Split::kTest}) measure(token_folder, split, corpus);
  return corpus;
}

Corpus encode_text(const Job& job, const Lexicon& lexicon, const Path& token_folder) {
  Corpus corpus{lexicon};
  ArrayWriter<TokenId> ids(ids_file(token_folder, Split::kTest));
  encode(job.data.test, job, corpus, ids);
  ids.finish();
  measure(token_folder, Split::kTest, corpus);
  return corpus;
}

}  // namespace congru
