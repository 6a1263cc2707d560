#include "data/pretrained.h"

#include "base/error.h"
#include "base/wording.h"
#include "job/vectors_file.h"

namespace congru {
namespace {

// The token that a word of the file stands for, or nothing if no text would give it as one token.
class TokenOfWord {
 public:
  TokenOfWord(const Job& job, const Lexicon& lexicon)
      : is_item_(job.data.form.is(ExampleForm::kSession)),
        splitter_(lexicon.input_rules(job), job.model.vectors) {}

  std::optional<std::string> operator()(std::string_view word) {
    if (is_item_ || word == "<unk>") return std::string(word);
    if (word.size() > Tokenizer::kLongestWord) return std::nullopt;
    std::string token;
    Index tokens = 0;
    splitter_.split(word, 0, [&](std::string_view part) {
      token = part;
      ++tokens;
    });
    return tokens == 1 ? std::optional(token) : std::nullopt;
  }

 private:
  bool is_item_;
  Splitter splitter_;
};

// The tokens that have a vector, in the file's order.
struct Found {
  Vocabulary tokens = Vocabulary::bare();
  std::vector<Index> places;
  std::vector<bool> exact;  // Whether the file spells the word as the token is spelt.
};

void report(const Job& job, const Found& found, const Vocabulary& seen, std::span<const Index> counts,
            Index added, Remarks& remarks) {
  Index distinct = 0;
  Index covered = 0;
  for (Index id = kEndOfLine + 1; id < seen.size(); ++id) {
    if (counts[id] == 0) continue;
    ++distinct;
    covered += found.tokens.find(seen.token(id), kUnseen) != kUnseen ? 1 : 0;
  }
  if (covered == 0)
    throw UsageError(
        "{} has none of the training data's tokens; check its language, data.tokens and data.lowercase",
        job.model.vectors);
  const std::string name = Path(job.model.vectors).filename();
  remarks.notes.push_back(fmt::format("{}: has {} of the training data's {}, and adds {} to the vocabulary",
                                      name, with_separators(covered), counted(distinct, "different token"),
                                      with_separators(added)));
  if (4 * covered < distinct) {
    remarks.warnings.push_back(fmt::format(
        "{} has few of the training data's tokens; check its language, data.tokens and data.lowercase",
        name));
  }
}

}  // namespace

Path vectors_file(const Path& token_folder) { return token_folder / "vectors"; }

std::string add_pretrained_vectors(const Job& job, const Vocabulary& seen, std::span<const Index> counts,
                                   const Path& token_folder, Corpus& corpus) {
  if (job.model.vectors.empty()) return "";
  Vocabulary& vocabulary = corpus.lexicon.inputs;
  const Index before = vocabulary.size();
  const Index most = job.data.max_vocabulary.value_or(std::numeric_limits<Index>::max());
  const auto is_in_training = [&](std::string_view token) {
    const TokenId id = seen.find(token, kUnseen);
    return id != kUnseen && counts[id] > 0;
  };

  VectorsFile file(job.model.vectors);
  ArrayWriter<float> out(vectors_file(token_folder));
  TokenOfWord token_of(job, corpus.lexicon);
  Found found;
  std::vector<float> values(file.width());
  Index room = most - before;
  while (file.next()) {
    const std::optional<std::string> token = token_of(file.word());
    if (!token) continue;
    // Of "The" and "the", a lowercased model takes the second. Otherwise the first word wins.
    const bool exact = *token == file.word();
    if (const TokenId earlier = found.tokens.find(*token, kUnseen); earlier != kUnseen) {
      if (found.exact[earlier] || !exact) continue;
    } else if (vocabulary.find(*token, kUnseen) == kUnseen && !is_in_training(*token) && room-- <= 0) {
      continue;
    }
    const TokenId id = found.tokens.find_or_add(*token);
    found.places.resize(found.tokens.size());
    found.exact.resize(found.tokens.size());
    found.places[id] = out.size() / file.width();
    found.exact[id] = exact;
    file.read(values);
    for (const float value : values) out.push_back(value);
  }

  for (const bool in_training : {true, false}) {
    for (Index id = 0; id < found.tokens.size() && vocabulary.size() < most; ++id) {
      if (is_in_training(found.tokens.token(id)) == in_training)
        vocabulary.find_or_add(found.tokens.token(id));
    }
  }
  for (const TokenId id : found.tokens.find_all(vocabulary, kUnseen))
    corpus.vector_places.push_back(id == kUnseen ? -1 : found.places[id]);
  report(job, found, seen, counts, vocabulary.size() - before, corpus.remarks);
  corpus.scan_bytes += 3 * (found.tokens.bytes_held() + vocabulary.bytes_held()) + 32 * vocabulary.size();
  return out.finish();
}

}  // namespace congru
