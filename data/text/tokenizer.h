#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "data/text/subwords.h"
#include "job/job.h"

namespace congru {

// The token for the word "<eos>" in a translator's text. No word ends in a space, so it is none of the
// others.
constexpr std::string_view kLiteralEnd = "<eos> ";

// How a text becomes tokens.
struct TextRules {
  TokenKind tokens = TokenKind::kWord;
  Normalization normalize = Normalization::kNone;
  bool lowercase = false;
  bool turkish = false;
  bool end_is_a_word = false;                // "<eos>" becomes kLiteralEnd, and so ends nothing.
  std::shared_ptr<const Subwords> subwords;  // Until they are learnt, TokenKind::kSubword gives whole words.
  bool is_exact = false;                     // Subwords spell every blank but a line's end.

  static TextRules of(const DataSpec& data) {
    return {data.tokens, data.normalize, data.lowercase, data.turkish};
  }
  // Normalized and lowercased, but not split.
  std::string prepared(std::string_view text) const;
};

class TokenSink {
 public:
  virtual ~TokenSink() = default;
  virtual void token(std::string_view text) = 0;
  // Each of these ASCII characters is a token.
  virtual void letters(std::string_view text) {
    for (const char& letter : text) token({&letter, 1});
  }
  virtual void end_line() = 0;
};

// Splits a stream of UTF-8 into words, as Python's str.split would, and those into tokens. It holds little
// more than a word, so a line may be of any length. A blank line counts only where tokens are characters.
class Tokenizer {
 public:
  static constexpr std::size_t kLongestWord = 1 << 16;

  // `source` names the text in errors.
  Tokenizer(TextRules rules, std::string source, TokenSink& sink);

  // Whole characters. Each "\n" and each "\r" ends a line.
  void feed(std::string_view text);
  // Ends a last line that has no line end.
  void finish();
  // For errors, where the text fed is not a whole file.
  void set_line(Index line) { line_ = line; }
  bool saw_text() const { return saw_text_; }

 private:
  void end_word(std::string_view rest);
  void end_line();
  void split_word(std::string_view word);
  void split_characters(std::string_view word);
  void split_at_punctuation(std::string_view word);

  TextRules rules_;
  bool characters_;
  std::string source_;
  TokenSink& sink_;
  std::string started_word_;
  std::string prepared_;
  Index spaces_ = 0;  // Since the last word.
  Index line_ = 1;
  bool line_has_tokens_ = false;
  bool saw_text_ = false;
};

// Splits single texts, in which a line break is a space.
class Splitter final : private TokenSink {
 public:
  using Visit = std::function<void(std::string_view)>;

  Splitter(TextRules rules, std::string source) : tokenizer_(std::move(rules), std::move(source), *this) {}

  void split(std::string_view text, Index line, const Visit& visit);

 private:
  void token(std::string_view text) override { (*visit_)(text); }
  void end_line() override {}

  Tokenizer tokenizer_;
  const Visit* visit_ = nullptr;
  std::string one_line_;
};

// Counts how often each token occurs.
class TokenCounter final : public TokenSink {
 public:
  void token(std::string_view text) override { add(text, 1); }
  void add(std::string_view text, Index count) {
    const TokenId id = seen.find_or_add(text);
    counts.resize(seen.size());
    counts[id] += count;
  }
  void end_line() override { ++lines; }

  Vocabulary seen;
  std::vector<Index> counts;  // By id.
  Index lines = 0;
};

}  // namespace congru
