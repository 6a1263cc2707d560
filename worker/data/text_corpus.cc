#include "worker/data/text_corpus.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "worker/data/tokenizer.h"
#include "worker/data/windows.h"

namespace congru {
namespace {

// Only in the first pass, where a line's end must differ from the word "<eos>".
constexpr TokenId kLineEnd = std::numeric_limits<TokenId>::max();

constexpr Index kTokensHeld = 1 << 22;

// Writes the id that `number` gives each token.
template <class Number>
class IdSink final : public TokenSink {
 public:
  IdSink(ArrayWriter<TokenId>& ids, TokenId line_end, Number number)
      : ids_(ids), line_end_(line_end), number_(number) {}

  void token(std::string_view text) override { ids_.push_back(number_(text)); }
  void end_line() override {
    ids_.push_back(line_end_);
    ++lines_;
  }

  // Returns the number of lines.
  Index read(const std::vector<std::string>& files, const DataSpec& data) {
    for (const std::string& file : files) read_tokens(file, data, *this);
    return lines_;
  }

 private:
  ArrayWriter<TokenId>& ids_;
  TokenId line_end_;
  Number number_;
  Index lines_ = 0;
};

// Calls visit(id, line) for each token of the first pass.
template <class Visit>
void each_token(const Path& path, const Visit& visit) {
  const MappedArray<TokenId> ids(path);
  Index line = 0;
  Index read = 0;
  for (const TokenId id : ids.values()) {
    visit(id == kLineEnd ? kEndOfLine : id, line);
    line += id == kLineEnd ? 1 : 0;
    if (++read % kTokensHeld == 0) ids.drop_pages();
  }
}

void encode(const std::vector<std::string>& files, const DataSpec& data, const Vocabulary& vocabulary,
            ArrayWriter<TokenId>& ids) {
  IdSink(ids, kEndOfLine, [&](std::string_view text) { return vocabulary.find(text); }).read(files, data);
}

// Ids by rank are known only after the last token, so a first pass numbers tokens as they come.
void scan_training_text(const DataSpec& data, const Path& first_pass, Corpus& corpus,
                        ArrayWriter<TokenId>& train, ArrayWriter<TokenId>& valid) {
  Vocabulary seen;
  ArrayWriter<TokenId> unranked(first_pass);
  const Index lines = IdSink(unranked, kLineEnd, [&](std::string_view text) {
                        return seen.find_or_add(text);
                      }).read(data.train, data);
  unranked.finish();
  const Index training_lines = lines - held_out(data, lines, "line");

  std::vector<Index> counts(seen.size());
  each_token(first_pass, [&](TokenId id, Index line) { counts[id] += line < training_lines ? 1 : 0; });
  const Vocabulary& vocabulary = corpus.lexicon.inputs = ranked_or_refused(seen, counts, data);
  corpus.counts.resize(vocabulary.size());
  std::vector<TokenId> ranked(seen.size());
  for (Index id = 0; id < seen.size(); ++id) {
    ranked[id] = vocabulary.find(seen.token(id));
    corpus.counts[ranked[id]] += counts[id];
  }
  each_token(first_pass,
             [&](TokenId id, Index line) { (line < training_lines ? train : valid).push_back(ranked[id]); });
  // Two vocabularies with their growth, the counts, and the part of the first pass that is mapped.
  corpus.scan_bytes = 3 * seen.bytes_held() + 24 * seen.size() + 4 * std::min(kTokensHeld, unranked.size());
  std::filesystem::remove(first_pass);
}

void measure(const Path& token_folder, Split split, Corpus& corpus) {
  const MappedArray<TokenId> file(ids_file(token_folder, split));
  const Index tokens = std::ssize(file.values());
  corpus[split] = {tokens, evaluation_slices(tokens), largest_evaluation_window(tokens)};
  // The first million are enough to tell.
  const auto first = file.values().first(std::min<Index>(tokens, 1'000'000));
  corpus.check_unknown(split, std::ranges::count(first, kUnknown), std::ssize(first));
}

}  // namespace

Path ids_file(const Path& token_folder, Split split) {
  return token_folder / fmt::format("{}.ids", name_of(split));
}

Corpus scan_text(const DataSpec& data, const Path& token_folder) {
  Corpus corpus;
  ArrayWriter<TokenId> train(ids_file(token_folder, Split::kTrain));
  ArrayWriter<TokenId> valid(ids_file(token_folder, Split::kValid));
  ArrayWriter<TokenId> test(ids_file(token_folder, Split::kTest));
  scan_training_text(data, token_folder / "unranked.ids", corpus, train, valid);
  encode(data.valid, data, corpus.lexicon.inputs, valid);
  encode(data.test, data, corpus.lexicon.inputs, test);
  corpus.seal(token_folder, {train.finish(), valid.finish(), test.finish()});
  for (const Split split : {Split::kTrain, Split::kValid, Split::kTest}) measure(token_folder, split, corpus);
  return corpus;
}

Corpus encode_text(const DataSpec& data, const Vocabulary& vocabulary, const Path& token_folder) {
  ArrayWriter<TokenId> ids(ids_file(token_folder, Split::kTest));
  encode(data.test, data, vocabulary, ids);
  ids.finish();
  Corpus corpus;
  measure(token_folder, Split::kTest, corpus);
  return corpus;
}

}  // namespace congru
