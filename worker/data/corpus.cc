#include "worker/data/corpus.h"

#include <algorithm>
#include <limits>

#include "ops/error.h"
#include "worker/data/tokenizer.h"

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

Index held_out_lines(const DataSpec& data, Index lines) {
  if (!data.valid.empty() || data.holdout == 0) return 0;
  const auto held = static_cast<Index>(static_cast<double>(lines) * data.holdout);
  if (held == 0) {
    throw UsageError(
        "{}: data.holdout = {} of {} lines is less than one line; raise it, set it to 0, or name a "
        "data.valid",
        data.train.front(), data.holdout, lines);
  }
  return held;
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
  const Index training_lines = lines - held_out_lines(data, lines);

  std::vector<Index> counts(seen.size());
  each_token(first_pass, [&](TokenId id, Index line) { counts[id] += line < training_lines ? 1 : 0; });
  corpus.vocabulary = Vocabulary::ranked(seen, counts, data);
  if (corpus.vocabulary.size() == kEndOfLine + 1) {
    throw UsageError("{}: no token occurs {} times, so all would be <unk>; lower data.min_count, or add text",
                     data.train.front(), data.min_count);
  }
  corpus.counts.resize(corpus.vocabulary.size());
  std::vector<TokenId> ranked(seen.size());
  for (Index id = 0; id < seen.size(); ++id) {
    ranked[id] = corpus.vocabulary.find(seen.token(id));
    corpus.counts[ranked[id]] += counts[id];
  }
  each_token(first_pass,
             [&](TokenId id, Index line) { (line < training_lines ? train : valid).push_back(ranked[id]); });
  // Two vocabularies with their growth, the counts, and the part of the first pass that is mapped.
  corpus.scan_bytes = 3 * seen.bytes_held() + 24 * seen.size() + 4 * std::min(kTokensHeld, unranked.size());
  std::filesystem::remove(first_pass);
}

}  // namespace

Path ids_file(const Path& token_folder, Split split) {
  return token_folder / fmt::format("{}.ids", name_of(split));
}

Path counts_file(const Path& token_folder) { return token_folder / "counts"; }

Index unknown_percent(const Path& token_folder, Split split) {
  const MappedArray<TokenId> file(ids_file(token_folder, split));
  const auto ids = file.values().first(std::min<std::size_t>(file.values().size(), 1'000'000));
  return 100 * std::ranges::count(ids, kUnknown) / std::max<Index>(1, std::ssize(ids));
}

Corpus scan_corpus(const DataSpec& data, const Path& token_folder) {
  Corpus corpus;
  ArrayWriter<TokenId> train(ids_file(token_folder, Split::kTrain));
  ArrayWriter<TokenId> valid(ids_file(token_folder, Split::kValid));
  ArrayWriter<TokenId> test(ids_file(token_folder, Split::kTest));
  scan_training_text(data, token_folder / "unranked.ids", corpus, train, valid);
  encode(data.valid, data, corpus.vocabulary, valid);
  encode(data.test, data, corpus.vocabulary, test);
  corpus.tokens = {train.size(), valid.size(), test.size()};

  ArrayWriter<Index> counts(counts_file(token_folder));
  for (const Index count : corpus.counts) counts.push_back(count);
  counts.finish();

  Checksum all;
  all.add(train.finish()).add(valid.finish()).add(test.finish());
  for (Index id = 0; id < corpus.vocabulary.size(); ++id) all.add(corpus.vocabulary.token(id)).add("\n");
  corpus.fingerprint = all.digest();
  return corpus;
}

Index encode_split(const std::vector<std::string>& files, const DataSpec& data, const Vocabulary& vocabulary,
                   const Path& token_folder, Split split) {
  ArrayWriter<TokenId> ids(ids_file(token_folder, split));
  encode(files, data, vocabulary, ids);
  ids.finish();
  return ids.size();
}

}  // namespace congru
