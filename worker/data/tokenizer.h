#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "job/job.h"

namespace congru {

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

// Splits a stream of UTF-8 into words or characters, as Python's str.lower and str.split would. It holds
// little more than a word, so a line may be of any length. In words, a blank line is no line.
class Tokenizer {
 public:
  static constexpr std::size_t kLongestWord = 1 << 16;

  // `source` names the text in errors.
  Tokenizer(const DataSpec& data, std::string source, TokenSink& sink);

  // Whole characters, with "\n" as the only line end.
  void feed(std::string_view text);
  // Ends a last line that has no line end.
  void finish();
  // For errors, where the text fed is not a whole file.
  void set_line(Index line) { line_ = line; }
  bool saw_text() const { return saw_text_; }

 private:
  void end_word(std::string_view rest);
  void end_line();
  std::string_view lowercased(std::string_view word);

  bool characters_;
  bool lowercase_;
  std::string source_;
  TokenSink& sink_;
  std::string started_word_;
  std::string lowered_;
  Index line_ = 1;
  bool line_has_tokens_ = false;
  bool saw_text_ = false;
};

// Splits single texts, in which a line break is a space.
class Splitter final : private TokenSink {
 public:
  using Visit = std::function<void(std::string_view)>;

  Splitter(const DataSpec& data, std::string source) : tokenizer_(data, std::move(source), *this) {}

  void split(std::string_view text, Index line, const Visit& visit);

 private:
  void token(std::string_view text) override { (*visit_)(text); }
  void end_line() override {}

  Tokenizer tokenizer_;
  const Visit* visit_ = nullptr;
  std::string one_line_;
};

// Equal for texts that differ only in case, or in how Unicode spells their letters.
std::string folded(std::string_view text);

// A file with nothing but white space is a UsageError.
void read_tokens(const Path& path, const DataSpec& data, TokenSink& sink);

}  // namespace congru
